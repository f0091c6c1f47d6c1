"""The generator and the partial reward, as modules over the fused ops."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqirl import ops
from seqirl.ops.checks import as_tokens, check_count, check_ids

# Table 6 of the paper: how many filters have each number of taps.
PAPER_FILTERS = {1: 100, 2: 200, 3: 200, 4: 200, 5: 200, 6: 100, 7: 100, 8: 100, 9: 100, 10: 100, 15: 160, 20: 160}


class LanguageModel(nn.Module):
    """What every generator shares. Each kind gives `sample`, `hidden` and `output_layer`."""

    start_token: int
    end_token: int | None

    class Layer(NamedTuple):
        """Stands in for an nn.Linear."""

        weight: Tensor
        bias: Tensor

    def sample(self, n: int, length: int, temperature: float = 1.0, prefix: Any = None) -> Tensor:
        """Draw int64 tokens [n, length]. They begin with `prefix`: one for all rows, or [n, prefix length]."""
        raise NotImplementedError

    def hidden(self, tokens: Tensor) -> Tensor:
        """The states [batch, length, width] from which the output layer predicts each token."""
        raise NotImplementedError

    @property
    def output_layer(self) -> Any:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def excluded_token(self) -> int | None:
        """The token that is never sampled, if any."""
        return None if self.end_token in (None, self.start_token) else self.start_token

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments that build this model again, as JSON values."""
        return {"start_token": self.start_token, "end_token": self.end_token}

    def mask(self, tokens: Any) -> Tensor:
        """True up to and including each row's first end token."""
        return ops.sequence_mask(as_tokens(tokens, self.device), self.end_token)

    def ends(self, tokens: Tensor) -> Tensor:
        """True at end tokens."""
        return tokens == (-1 if self.end_token is None else self.end_token)

    def token_stats(
        self, tokens: Any, temperature: float = 1.0, entropy: bool = False, frozen: "LanguageModel | None" = None
    ) -> ops.TokenStats:
        """Each position's log-probability and logsumexp, and on request its entropy and its KL to `frozen`."""
        tokens = as_tokens(tokens, self.device)
        if frozen is not None and frozen.excluded_token != self.excluded_token:
            raise ValueError("the frozen generator must have the same start and end tokens")
        other = None if frozen is None else (frozen.hidden(tokens), frozen.output_layer)
        return self.stats_from(self.hidden(tokens), tokens, temperature, entropy=entropy, frozen=other)

    def stats_from(self, hidden: Tensor, tokens: Tensor, temperature: float = 1.0, **options: Any) -> ops.TokenStats:
        """`ops.token_stats` of these states."""
        mask = None if self.end_token is None else self.mask(tokens)
        return ops.token_stats(
            hidden, self.output_layer, tokens, temperature, mask=mask, excluded_token=self.excluded_token, **options
        )

    def log_prob(self, tokens: Any, temperature: float = 1.0) -> Tensor:
        """Each token's log-probability [batch, length], 0 after the end token; differentiable."""
        return self.token_stats(tokens, temperature).log_prob

    def forward(self, tokens: Any, temperature: float = 1.0) -> Tensor:
        return self.log_prob(tokens, temperature)

    def q_and_value(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """For IQ-Learn: each token's logit and its state's logsumexp, 0 after the end token."""
        stats = self.token_stats(tokens)
        return stats.log_prob + stats.logsumexp, stats.logsumexp


class Generator(LanguageModel):
    """An LSTM language model that starts from a zero state and `start_token`.

    By default every id can be sampled. With `end_token` set, rows are padded with it, and `start_token` is left out
    of the softmax. `dropout` acts on the embedding and the LSTM's output in training mode, and never in sampling.
    `embedding_dropout`, if given, takes its place on the embedding.
    """

    policy: ops.Policy
    embedding_dropout: float | None = None

    def __init__(
        self,
        vocab_size: int,
        embed_dim: int,
        hidden_dim: int,
        num_layers: int = 1,
        start_token: int = 0,
        end_token: int | None = None,
        dropout: float = 0.0,
        embedding_dropout: float | None = None,
    ) -> None:
        super().__init__()
        check_count("vocab_size", vocab_size, 1)
        check_count("embed_dim", embed_dim, 1)
        self.start_token, self.end_token, self.dropout = start_token, end_token, dropout
        self.embedding_dropout = embedding_dropout
        self.embedding = nn.Embedding(vocab_size, embed_dim)
        self.lstm = nn.LSTM(embed_dim, hidden_dim, num_layers, batch_first=True)
        self.head = nn.Linear(hidden_dim, vocab_size)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("embedding", "lstm", "head", "start_token", "end_token") and hasattr(self, "head"):
            self.policy = ops.Policy(self.embedding, self.lstm, self.head, self.start_token, self.end_token)

    def sample(self, n: int, length: int, temperature: float = 1.0, prefix: Any = None) -> Tensor:
        return ops.sample(self.policy, n, length, temperature, prefix)

    def hidden(self, tokens: Any) -> Tensor:
        tokens = as_tokens(tokens, self.device)
        check_ids(tokens, self.embedding.num_embeddings)
        rate = self.dropout if self.embedding_dropout is None else self.embedding_dropout
        embedded = F.dropout(self.embedding(self.policy.inputs(tokens)[:, :-1]), rate, self.training)
        return F.dropout(self.policy.hidden(embedded, self.training), self.dropout, self.training)

    @property
    def output_layer(self) -> nn.Linear:
        return self.head

    @property
    def device(self) -> torch.device:
        return self.policy.device

    @property
    def excluded_token(self) -> int | None:
        return self.policy.excluded_token

    def arguments(self) -> dict[str, Any]:
        vocab_size, embed_dim = self.embedding.weight.shape
        lstm = {"hidden_dim": self.lstm.hidden_size, "num_layers": self.lstm.num_layers}
        dropout = {"dropout": self.dropout}
        if self.embedding_dropout is not None:
            dropout["embedding_dropout"] = self.embedding_dropout
        return {"vocab_size": vocab_size, "embed_dim": embed_dim} | dropout | lstm | super().arguments()


class PartialReward(nn.Module):
    """A CNN that judges every run of `window` tokens. `filters` maps a number of taps to a number of filters."""

    def __init__(
        self,
        vocab_size: int,
        window: int,
        embed_dim: int = 64,
        filters: Mapping[int, int] | None = None,
        dropout: float = 0.25,
    ) -> None:
        super().__init__()
        check_count("vocab_size", vocab_size, 1)
        check_count("window", window, 1)
        check_count("embed_dim", embed_dim, 1)
        if filters is None:
            filters = {taps: count for taps, count in PAPER_FILTERS.items() if taps <= window}
        if not filters or not all(1 <= taps <= window and count > 0 for taps, count in filters.items()):
            raise ValueError(f"filters must map taps from 1 to the window of {window} to counts above 0, got {filters}")
        features = sum(filters.values())
        self.window, self.dropout = window, dropout
        self.embedding = nn.Embedding(vocab_size, embed_dim)
        self.convs = nn.ModuleList(nn.Conv1d(embed_dim, count, taps) for taps, count in filters.items())
        self.highway = nn.Linear(features, 2 * features)
        self.out = nn.Linear(features, 1)

    @property
    def cnn(self) -> ops.Cnn:
        """The current weights, as the ops take them."""
        convs: list[Any] = list(self.convs)
        filters, biases = [conv.weight for conv in convs], [conv.bias for conv in convs]
        top = (self.highway.weight, self.highway.bias, self.out.weight, self.out.bias)
        return ops.Cnn(self.window, self.embedding.weight, filters, biases, *top)

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments that build this model again, as JSON values: `filters` is a list of pairs."""
        vocab_size, embed_dim = self.embedding.weight.shape
        filters = [[bank.shape[2], len(bank)] for bank in self.cnn.filters]
        sizes = {"vocab_size": vocab_size, "embed_dim": embed_dim}
        return sizes | {"dropout": self.dropout, "window": self.window, "filters": filters}

    def forward(self, tokens: Any, mask: Tensor | None = None) -> Tensor:
        """The logit of every window, [batch, length - window + 1]; differentiable. It is 0 where `mask` is false."""
        return ops.window_logits(self.cnn, tokens, self.dropout if self.training else 0.0, mask)

    def score(self, tokens: Any) -> Tensor:
        """The sigmoids of those logits: fused, no gradient, no dropout."""
        return ops.window_scores(self.cnn, tokens)


class RecoveredReward:
    """The reward that IQ-Learn implies, r = Q(s, a) - γ V(s'). It has no bounds, and its window is one token."""

    window = 1

    def __init__(self, generator: LanguageModel, gamma: float) -> None:
        self.generator, self.gamma = generator, gamma

    @torch.no_grad()
    def score(self, tokens: Any) -> Tensor:
        """[batch, length], 0 after the end token."""
        tokens = as_tokens(tokens, self.generator.device)
        # One token more gives an unfinished row its last state.
        longer, rewards = F.pad(tokens, (0, 1), value=self.generator.end_token or 0), []
        for rows in longer.split(max(1, 4_096 // longer.shape[1])):
            q, value = self.generator.q_and_value(rows)
            rewards.append(q[:, :-1] - self.gamma * value[:, 1:])
        return torch.cat(rewards)


Reward = PartialReward | ops.CustomReward | Callable[[Tensor], Any]


def action_values(
    generator: Generator | ops.Policy,
    rewards: Sequence[Reward],
    tokens: Any,
    rollouts: int = 10,
    scales: Sequence[float] | None = None,
    temperature: float = 1.0,
    discount: float | None = None,
) -> Tensor:
    """Q [batch, length] of Eq. 5, summed over the rewards with their scales, and 0 after the end token.

    Beside PartialRewards, any function or module is a reward: it is called as `ops.CustomReward` describes, through
    its `score` method and with its `window` attribute if it has them. With a `discount` it is Eq. 4.
    """
    policy = generator if isinstance(generator, ops.Policy) else generator.policy
    judges = [_for_ops(reward) for reward in rewards]
    return ops.action_values(policy, judges, tokens, rollouts, scales, temperature, discount)


def _for_ops(reward: Any) -> ops.Cnn | ops.CustomReward:
    if isinstance(reward, PartialReward) and type(reward).score is PartialReward.score:
        return reward.cnn
    return ops.CustomReward(getattr(reward, "score", reward), getattr(reward, "window", None))
