"""The poster's agent: two Q-networks over a frozen encoder's states, with the vocabulary as their actions."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqirl import ops
from seqirl.errors import InputError
from seqirl.models import LanguageModel
from seqirl.ops.checks import check_ids
from seqirl.ops.policy import head_bias
from seqirl.pretrained import hub
from seqirl.pretrained.encoder import Encoder, shared_encoder
from seqirl.pretrained.stepwise import sample_stepwise


class QNetwork(nn.Module):
    """A duelling network: Q(s, ·) is the value V(s), plus advantages whose soft maximum is 0."""

    def __init__(self, width: int, hidden_dim: int, vocab_size: int) -> None:
        super().__init__()
        self.trunk, self.head = nn.Linear(width, hidden_dim), nn.Linear(hidden_dim, vocab_size)
        # IQ-Learn moves values far. Done through weights that the policy uses, that would wreck it.
        self.value = nn.Sequential(nn.Linear(width, hidden_dim), nn.GELU(), nn.Linear(hidden_dim, 1))

    def features(self, states: Tensor) -> Tensor:
        return F.gelu(self.trunk(states))


class QAgent(LanguageModel):
    """Its policy is softmax(Q / T), with Q the mean of the two networks. Of the encoder it saves only the name."""

    end_token: int
    mean: Tensor
    whitening: Tensor
    log_temperature: nn.Parameter

    def __init__(
        self,
        encoder: str,
        encoder_sha256: str,
        width: int,
        hidden_dim: int,
        vocab_size: int,
        start_token: int,
        end_token: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self._arguments = {"encoder": encoder, "encoder_sha256": encoder_sha256, "width": width}
        self._arguments |= {"hidden_dim": hidden_dim, "vocab_size": vocab_size, "dropout": dropout}
        self.vocab_size, self.start_token, self.end_token, self.dropout = vocab_size, start_token, end_token, dropout
        self.networks: Any = nn.ModuleList(QNetwork(width, hidden_dim, vocab_size) for _ in range(2))
        self.log_temperature = nn.Parameter(torch.zeros(()))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("whitening", torch.eye(width))

    @classmethod
    def load(cls, name: str, device: torch.device, hidden_dim: int, *arguments: Any) -> "QAgent":
        """With random Q-networks. The other arguments are the constructor's last ones."""
        device = torch.empty(0, device=device).device  # With its index, as the weights will have it.
        encoder = shared_encoder(hub.locate(name), device)
        return cls(hub.locate(name), encoder.sha256, encoder.width, hidden_dim, *arguments).to(device)

    def arguments(self) -> dict[str, Any]:
        return self._arguments | super().arguments()

    @property
    def encoder(self) -> Encoder:
        encoder = shared_encoder(self._arguments["encoder"], self.device)
        if encoder.sha256 != self._arguments["encoder_sha256"]:
            raise InputError(f"{self._arguments['encoder']} no longer holds the weights that this run was trained on")
        return encoder

    @property
    def temperature(self) -> float:
        return float(self.log_temperature.detach().exp())

    @torch.no_grad()
    def calibrate(self, rows: Iterable[Sequence[int]]) -> None:
        """Whiten states like these rows'. [CLS] vectors differ little, and least where they tell most."""
        states = self._encode(row[:t] for row in rows for t in range(len(row))).double()
        variances, axes = torch.linalg.eigh(states.t().cov(correction=0))
        self.mean.copy_(states.mean(0))
        self.whitening.copy_(axes / (variances.clamp(min=0) + 0.01 * variances.mean() + 1e-12).sqrt())

    def states(self, prefixes: Iterable[Sequence[int]]) -> Tensor:
        """[prefixes, width]"""
        return (self._encode(prefixes) - self.mean) @ self.whitening

    def each_value(self, states: Tensor) -> Tensor:
        """V(s), [networks, states]. It needs no pass over the actions."""
        return torch.stack([network.value(states)[:, 0] for network in self.networks])

    def each_q_and_value(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Q(s, a) and V(s) = T logsumexp(Q(s, ·) / T), each [networks, transitions]."""
        temperature, advantages = self.temperature, []
        for network in self.networks:
            hidden = F.dropout(network.features(states), self.dropout, self.training)
            stats = ops.token_stats(hidden, network.head, actions, temperature, excluded_token=self.excluded_token)
            advantages.append(temperature * stats.log_prob)
        values = self.each_value(states)
        return torch.stack(advantages) + values, values

    def q_and_value(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        mask = self.mask(tokens)
        both = torch.stack(self.each_q_and_value(self._states_before(tokens), tokens[mask])).mean(1)
        q, value = both.new_zeros(2, *mask.shape).masked_scatter(mask, both)
        return q, value

    @property
    def output_layer(self) -> Any:
        weights, biases = zip(*((network.head.weight, network.head.bias) for network in self.networks), strict=True)
        return self.Layer(torch.cat(weights, 1), torch.stack(biases).mean(0) / self.temperature)

    def features(self, states: Tensor) -> Tensor:
        """What `output_layer` turns into Q / T."""
        return torch.cat([network.features(states) for network in self.networks], 1) / (2 * self.temperature)

    def hidden(self, tokens: Tensor) -> Tensor:
        features, mask = self.features(self._states_before(tokens)), self.mask(tokens)
        return features.new_zeros(*mask.shape, features.shape[1]).masked_scatter(mask[..., None], features)

    @torch.no_grad()
    def sample(self, n: int, length: int, temperature: float = 1.0, prefix: Any = None, ends: bool = True) -> Tensor:
        head = self.output_layer
        bias = head_bias(head, self.excluded_token)

        def step(tokens: Tensor, kept: Tensor | None) -> Tensor:
            return F.linear(self.features(self.states(tokens.tolist())), head.weight, bias)

        rows = torch.full((n, length), self.end_token, device=self.device)
        return sample_stepwise(lambda: step, rows, temperature, prefix, self.end_token, ends)

    def _states_before(self, tokens: Tensor) -> Tensor:
        check_ids(tokens, self.vocab_size)
        rows = zip(tokens.tolist(), self.mask(tokens).sum(1).tolist(), strict=True)
        return self.states(row[:t] for row, length in rows for t in range(length))

    def _encode(self, prefixes: Iterable[Sequence[int]]) -> Tensor:
        return self.encoder([(self.start_token, *prefix, self.end_token) for prefix in prefixes])
