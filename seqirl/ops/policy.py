"""An LSTM language model as the ops see it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqirl.ops.checks import check_shape, check_token
from seqirl.ops.recurrence import lstm_outputs


class Policy:
    """A live view of an embedding, an LSTM and an output layer: make it once, and it follows their weights.

    Sequences start from a zero state and `start_token`. With `end_token` set, rows are padded with it, and
    `start_token` (unless it is the same token) is left out of the softmax.
    """

    def __init__(
        self,
        embedding: nn.Embedding,
        lstm: nn.LSTM,
        head: nn.Linear,
        start_token: int = 0,
        end_token: int | None = None,
    ) -> None:
        if not isinstance(lstm, nn.LSTM) or lstm.bidirectional or lstm.proj_size:
            raise ValueError("lstm must be a one-directional nn.LSTM without projections")
        if embedding.max_norm is not None:
            raise ValueError("an embedding with max_norm is not supported")
        check_token("start_token", start_token, embedding.num_embeddings)
        check_token("end_token", end_token, head.out_features)
        self.embedding, self.lstm, self.head = embedding, lstm, head
        self.start_token, self.end_token = start_token, end_token
        # torch.compile refuses to touch an nn.LSTM, so traced code reads these instead.
        self.num_layers, self.hidden_size, self._dropout = lstm.num_layers, lstm.hidden_size, lstm.dropout
        self._parameters, self._has_bias = lstm._parameters, lstm.bias

    @property
    def device(self) -> torch.device:
        return self.head.weight.device

    @property
    def excluded_token(self) -> int | None:
        """The token that is never sampled, if any."""
        ends = self.end_token is not None and self.end_token != self.start_token
        return self.start_token if ends and self.start_token < self.head.out_features else None

    def lstm_weights(self) -> list[Tensor]:
        """weight_ih, weight_hh, bias_ih and bias_hh of each layer in turn, checked against the other two modules."""
        (inputs, width), hidden, vocab = self.embedding.weight.shape, self.hidden_size, self.head.weight.shape[0]
        check_shape("head.weight", self.head.weight, vocab, hidden)
        check_shape("head.bias", self.head.bias, vocab)
        if not 0 < vocab <= inputs:
            raise ValueError(f"the head has {vocab} tokens, but the embedding has {inputs}")
        weights = []
        for layer in range(self.num_layers):
            weights.append(self._weight(f"weight_ih_l{layer}", 4 * hidden, hidden if layer else width))
            weights.append(self._weight(f"weight_hh_l{layer}", 4 * hidden, hidden))
            for name in (f"bias_ih_l{layer}", f"bias_hh_l{layer}"):
                weights.append(self._weight(name, 4 * hidden) if self._has_bias else weights[0].new_zeros(4 * hidden))
        return weights

    def _weight(self, name: str, *shape: int) -> Tensor:
        weight = self._parameters.get(name)
        if weight is None:  # A parametrisation computes it.
            weight = getattr(self.lstm, name)
        check_shape(f"lstm.{name}", weight, *shape)
        return weight

    def inputs(self, tokens: Tensor) -> Tensor:
        """The start token, then `tokens`."""
        return F.pad(tokens, (1, 0), value=self.start_token)

    def mask(self, tokens: Tensor) -> Tensor:
        """True up to and including each row's first end token."""
        return sequence_mask(tokens, self.end_token)

    def hidden(self, embedded: Tensor, training: bool = False) -> Tensor:
        """The top layer's output at each position of `embedded` [batch, length, width]; differentiable."""
        return lstm_outputs(embedded, self.lstm_weights(), self._dropout, training)


def sequence_mask(tokens: Tensor, end_token: int | None) -> Tensor:
    """True up to and including each row's first end token."""
    if end_token is None:
        return torch.ones_like(tokens, dtype=torch.bool)
    ends = tokens == end_token
    return ends.cumsum(-1) == ends


def head_bias(head: nn.Linear, excluded_token: int | None) -> Tensor:
    """The output layer's bias, with minus infinity for a token that is left out of the softmax."""
    bias = head.weight.new_zeros(len(head.weight)) if head.bias is None else head.bias
    if excluded_token is None:
        return bias
    check_token("the excluded token", excluded_token, len(bias))
    return bias.masked_fill(torch.arange(len(bias), device=bias.device) == excluded_token, -torch.inf)
