"""Action values (Eq. 4 and 5): rollouts, scored by every reward."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from seqirl.ops import backend
from seqirl.ops.checks import as_tokens, check_count, check_finite
from seqirl.ops.cnn import Cnn
from seqirl.ops.policy import Policy
from seqirl.ops.sample import rollouts as draw_rollouts
from seqirl.ops.score import rollout_scores, rollout_scores_reference, window_scores

# How many rollout tokens, and how many floats of LSTM state, are held at once.
_TOKEN_BUDGET = {"cpu": 2**19, "other": 2**24}
_STATE_BUDGET = 2**25


class CustomReward(NamedTuple):
    """Any function of int64 tokens [rows, span] that returns a tensor, an array or a list.

    Without a window it sees whole sequences, padded with the end token, and gives one score a row. With a window it
    sees spans of at least that many tokens, and gives [rows, span - window + 1].
    """

    score: Callable[[Tensor], Any]
    window: int | None = None


@torch.no_grad()
def action_values(
    policy: Policy,
    rewards: Sequence[Cnn | CustomReward],
    tokens: Any,
    rollouts: int = 10,
    scales: Sequence[float] | None = None,
    temperature: float = 1.0,
    discount: float | None = None,
) -> Tensor:
    """Q [batch, length]: the mean score of the windows that hold each token, over rollouts that keep the row up to
    it, times the reward's scale, summed over the rewards. It is 0 after the end token.

    With a `discount` γ, rollouts run to the end and the later windows count too, each γ times the one before (Eq. 4).
    The mean is by those weights, so that a constant reward favours no length.
    """
    tokens = as_tokens(tokens, policy.device)
    batch, length = tokens.shape
    scales = [1.0] * len(rewards) if scales is None else scales
    check_count("the number of rewards", len(rewards), 1)
    check_count("rollouts", rollouts, 1)
    if len(scales) != len(rewards) or not all(-math.inf < scale < math.inf for scale in scales):
        raise ValueError(f"scales must hold one finite number for each of the {len(rewards)} rewards, got {scales}")
    if discount is not None and not 0 < discount <= 1:
        raise ValueError(f"discount must be above 0 and at most 1, got {discount}")
    values = policy.head.weight.new_zeros(batch, length)
    if not values.numel():
        return values
    windows = [length if reward.window is None else reward.window for reward in rewards]
    if not all(1 <= window <= length for window in windows):
        raise ValueError(f"each reward's window must be from 1 to the tokens' length of {length}, got {windows}")

    steps = (max(windows) if discount is None else length) - 1
    budget = _TOKEN_BUDGET.get(tokens.device.type, _TOKEN_BUDGET["other"]) // (length * max(steps, 1))
    state_size = 2 * length * policy.num_layers * policy.hidden_size
    rows = max(1, min(batch, budget, _STATE_BUDGET // state_size))
    group = max(1, budget // rows)
    seed, masks = backend.draw_seed(tokens.device), policy.mask(tokens)
    for row in range(0, batch, rows):
        block, mask = tokens[row : row + rows], masks[row : row + rows]
        for first in range(0, rollouts, group):
            n = min(group, rollouts - first)
            tails = draw_rollouts(policy, block, n, steps, temperature, seed=seed, first_row=row, first_rollout=first)
            for reward, window, scale in zip(rewards, windows, scales, strict=True):
                score = partial(window_scores, reward) if isinstance(reward, Cnn) else _checked(reward.score, window)
                if discount is not None:
                    scores = _discounted_scores(score, window, discount, policy, block, tails)
                elif isinstance(reward, Cnn):
                    scores = rollout_scores(reward, block, tails, mask)
                else:
                    scores = rollout_scores_reference(score, window, block, tails, mask)
                values[row : row + rows] += scores.sum(2) * (scale / rollouts)
    return values


def _discounted_scores(
    score: Callable[[Tensor], Tensor], window: int, discount: float, policy: Policy, tokens: Tensor, tails: Tensor
) -> Tensor:
    """[batch, length, rollouts] of Eq. 4, over the windows that start before the end of their rollout."""
    batch, length, n, _ = tails.shape
    scores, alive = policy.head.weight.new_zeros(batch, length, n), policy.mask(tokens)
    for t in range(length):
        # Off the CPU, leaving out the rows that have ended would wait for the device.
        rows = alive[:, t] if tokens.device.type == "cpu" else slice(None)
        head = tokens[rows, max(0, t + 1 - window) : t + 1][:, None].expand(-1, n, -1)
        if len(head):
            spans = torch.cat([head, tails[rows, t, :, : length - 1 - t]], 2).flatten(0, 1)
            starts = torch.arange(spans.shape[1] - window + 1, device=tokens.device)
            weights = discount**starts * policy.mask(spans)[:, : len(starts)]
            scores[rows, t] = ((score(spans) * weights).sum(1) / weights.sum(1)).view(-1, n).to(scores)
    return scores * alive[..., None]


def _checked(score: Callable[[Tensor], Any], window: int) -> Callable[[Tensor], Tensor]:
    def checked(spans: Tensor) -> Tensor:
        shape = (len(spans), spans.shape[1] - window + 1)
        scores = torch.as_tensor(score(spans), device=spans.device)
        scores = scores[:, None] if scores.dim() == 1 else scores
        if scores.shape != shape:
            raise ValueError(f"a reward gave shape {list(scores.shape)} for {shape[0]} rows of {shape[1]} window(s)")
        check_finite("a reward's scores", scores)
        return scores.to(torch.promote_types(scores.dtype, torch.float32))

    return checked
