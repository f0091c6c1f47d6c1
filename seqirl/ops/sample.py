"""Batched LSTM sampling and rollouts."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from seqirl.ops import backend
from seqirl.ops.checks import as_tokens, can_read, check_count, check_finite, check_ids, check_temperature
from seqirl.ops.policy import Policy, head_bias


@torch.no_grad()
def sample(policy: Policy, n: int, length: int, temperature: float = 1.0, prefix: Any = None) -> Tensor:
    """Draw int64 tokens [n, length]. They begin with `prefix`: one for all rows, or [n, prefix length]."""
    check_count("n", n)
    check_count("length", length)
    check_temperature(temperature)
    if prefix is None:
        prefix = torch.empty(0, dtype=torch.int64, device=policy.device)
    prefix = torch.atleast_2d(as_tokens(prefix, policy.device, "prefix", dims=(1, 2)))
    if len(prefix) not in (1, n) or prefix.shape[1] > length:
        raise ValueError(f"a prefix of shape {list(prefix.shape)} does not fit samples of shape {[n, length]}")
    each, steps = n if len(prefix) == 1 else 1, length - prefix.shape[1]

    model = _Model(policy, prefix, temperature)
    states = model.states(policy.inputs(prefix), keep=1)[:, 0]
    limits = prefix.new_full((len(prefix),), steps)
    if policy.end_token is not None and prefix.shape[1]:
        prefix = prefix.masked_fill(~policy.mask(prefix), policy.end_token)
        limits = limits * (prefix[:, -1] != policy.end_token)
    tokens = model.continuations(states, limits, each, steps).flatten(0, 1)
    return torch.cat([prefix.expand(n, -1), tokens], 1) if prefix.shape[1] else tokens


@torch.no_grad()
def rollouts(
    policy: Policy,
    tokens: Any,
    n: int,
    steps: int,
    temperature: float = 1.0,
    *,
    seed: Tensor | None = None,
    first_row: int = 0,
    first_rollout: int = 0,
) -> Tensor:
    """Continue each prefix tokens[b, :t + 1] `n` times: int64 [batch, length, n, steps].

    A rollout stops at the end token or where its row would pass `length`, and is padded with the end token (or 0).
    Calls that share `seed` and give their offsets draw the same rollouts, on the kernels, as one large call.
    """
    tokens = as_tokens(tokens, policy.device)
    check_count("n", n)
    check_count("steps", steps)
    check_temperature(temperature)
    batch, length = tokens.shape
    model = _Model(policy, tokens, temperature)
    states = model.states(policy.inputs(tokens), keep=length)
    limits = torch.arange(length - 1, -1, -1, device=tokens.device).clamp(max=steps).expand(batch, length)
    if policy.end_token is not None:
        limits = limits * ((tokens == policy.end_token).cumsum(1) == 0)
    if model.fused:
        first = (first_row * length, first_rollout)
        tails = model.continuations(states.flatten(0, 1), limits.flatten(), n, steps, seed, first)
        return tails.view(batch, length, n, steps)
    # The reference goes position by position, so that it knows the number of steps without reading `limits`.
    tails = tokens.new_full((batch, length, n, steps), policy.end_token or 0)
    for t in range(length):
        reach = min(steps, length - 1 - t)
        tails[:, t, :, :reach] = model.continuations(states[:, t], limits[:, t], n, reach)
    return tails


class _Model:
    """One call's weights, with the two steps of sampling on either path. A state is [layers, 2 (h, c), hidden]."""

    def __init__(self, policy: Policy, tokens: Tensor, temperature: float) -> None:
        self.embedding, self.lstm = policy.embedding.weight, policy.lstm_weights()
        self.weight, self.bias = policy.head.weight, head_bias(policy.head, policy.excluded_token)
        self.temperature, self.end_token = temperature, policy.end_token
        self.fused = backend.fused(self.embedding, *self.lstm, self.weight, self.bias, tokens)

    def states(self, inputs: Tensor, keep: int) -> Tensor:
        """The states after each of the last `keep` inputs."""
        return (_states if self.fused else states_reference)(inputs, self.embedding, self.lstm, keep)

    def continuations(
        self,
        states: Tensor,
        limits: Tensor,
        n: int,
        steps: int,
        seed: Tensor | None = None,
        first: tuple[int, int] = (0, 0),
    ) -> Tensor:
        """`n` continuations of each state, [states, n, steps], padded from limits[state] on."""
        arguments = (states, limits, self.embedding, self.lstm, self.weight, self.bias, n, steps)
        if not self.fused:
            return continuations_reference(*arguments, self.temperature, self.end_token)
        seed = backend.draw_seed(states.device) if seed is None else seed
        return _continuations(*arguments, self.temperature, self.end_token, seed, *first)


# The reference.


def _step(token: Tensor, state: list[Any], embedding: Tensor, lstm: list[Tensor]) -> list[Any]:
    below, result = F.embedding(token, embedding), []
    for layer, pair in enumerate(state):
        result.append(torch.lstm_cell(below, pair, *lstm[4 * layer : 4 * layer + 4]))
        below = result[-1][0]
    return result


def _draw(hidden: Tensor, weight: Tensor, bias: Tensor, n: int, temperature: float) -> Tensor:
    """Inverse-CDF draws in cache-sized blocks, which on a CPU is several times faster than torch.multinomial."""
    blocks = hidden.split(256 if hidden.device.type == "cpu" else 32768)
    tokens, totals = zip(*(_draw_block(block, weight, bias, n, temperature) for block in blocks), strict=True)
    check_finite("the generator's weights", torch.cat(totals))
    return torch.cat(tokens).flatten()


def _draw_block(hidden: Tensor, weight: Tensor, bias: Tensor, n: int, temperature: float) -> tuple[Tensor, Tensor]:
    logits = F.linear(hidden, weight, bias)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    cdf = (logits if temperature == 1.0 else logits / temperature).softmax(-1).cumsum_(-1)
    total = cdf[:, -1:].clone()
    # In (0, total], so that a token of probability 0 is never found.
    mass = (1 - torch.rand(len(hidden), n, dtype=cdf.dtype, device=cdf.device)) * total
    return torch.searchsorted(cdf, mass).clamp_(max=len(weight) - 1), total


def states_reference(inputs: Tensor, embedding: Tensor, lstm: list[Tensor], keep: int) -> Tensor:
    check_ids(inputs, len(embedding))
    states = _empty_states(inputs, embedding, lstm, keep)
    state = [(embedding.new_zeros(len(inputs), states.shape[-1]),) * 2] * states.shape[2]
    for t, token in enumerate(inputs.unbind(1), start=keep - inputs.shape[1]):
        state = _step(token, state, embedding, lstm)
        if t >= 0:
            states[:, t] = torch.stack([part for pair in state for part in pair], 1).view_as(states[:, t])
    return states


def continuations_reference(
    states: Tensor,
    limits: Tensor,
    embedding: Tensor,
    lstm: list[Tensor],
    weight: Tensor,
    bias: Tensor,
    n: int,
    steps: int,
    temperature: float,
    end_token: int | None,
) -> Tensor:
    tokens = limits.new_full((len(states) * n, steps), end_token or 0)
    if tokens.numel():
        token = _draw(states[:, -1, 0], weight, bias, n, temperature)
        state = [layer.repeat_interleave(n, 0).unbind(1) for layer in states.unbind(1)]
        ended = (limits == 0).repeat_interleave(n)
        for step in range(steps):
            if step:
                state = _step(token, state, embedding, lstm)
                token = _draw(state[-1][0], weight, bias, 1, temperature)
            if end_token is not None:
                token = token.masked_fill(ended, end_token)
                ended = token == end_token
                if can_read(ended) and ended.all():
                    break
            tokens[:, step] = token
    return tokens.view(len(states), n, steps)


# The kernels.


def _lstm_fields(embedding: Tensor, lstm: list[Tensor]) -> dict[str, Any]:
    return {
        "embedding": embedding,
        "inputs": embedding.shape[0],
        "width": embedding.shape[1],
        "hidden": lstm[1].shape[1],
        "layers": [lstm[start : start + 4] for start in range(0, len(lstm), 4)],
    }


def _empty_states(inputs: Tensor, embedding: Tensor, lstm: list[Tensor], keep: int) -> Tensor:
    return embedding.new_empty(inputs.shape[0], keep, len(lstm) // 4, 2, lstm[1].shape[1])


@backend.define("_states(Tensor inputs, Tensor embedding, Tensor[] lstm, SymInt keep) -> Tensor", _empty_states)
def _states(inputs: Tensor, embedding: Tensor, lstm: list[Tensor], keep: int) -> Tensor:
    states = _empty_states(inputs, embedding, lstm, keep)
    backend.launch(
        "states",
        states.device,
        **_lstm_fields(embedding, lstm),
        tokens=inputs,
        batch=inputs.shape[0],
        length=inputs.shape[1],
        keep=keep,
        states=states,
    )
    return states


def _empty_continuations(states: Tensor, limits: Tensor, *others: Any) -> Tensor:
    n, steps = others[4:6]
    return limits.new_empty(states.shape[0], n, steps)


@backend.define(
    "_continuations(Tensor states, Tensor limits, Tensor embedding, Tensor[] lstm, Tensor weight, Tensor bias,"
    " SymInt n, SymInt steps, float temperature, int? end_token, Tensor seed, SymInt first_state,"
    " SymInt first_rollout) -> Tensor",
    _empty_continuations,
)
def _continuations(
    states: Tensor,
    limits: Tensor,
    embedding: Tensor,
    lstm: list[Tensor],
    weight: Tensor,
    bias: Tensor,
    n: int,
    steps: int,
    temperature: float,
    end_token: int | None,
    seed: Tensor,
    first_state: int,
    first_rollout: int,
) -> Tensor:
    tokens = limits.new_empty(len(states), n, steps)
    backend.launch(
        "sample",
        tokens.device,
        **_lstm_fields(embedding, lstm),
        weight=weight,
        bias=bias,
        vocab=len(weight),
        states=states,
        limits=limits,
        count=len(states),
        rollouts=n,
        steps=steps,
        temperature=temperature,
        end_token=-1 if end_token is None else end_token,
        seed=seed,
        first_state=first_state,
        first_rollout=first_rollout,
        tokens=tokens,
    )
    return tokens
