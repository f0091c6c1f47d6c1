"""The reward's logits, differentiable: what reward training calls."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from seqirl.ops import backend
from seqirl.ops.checks import as_tokens, check_finite, check_ids
from seqirl.ops.cnn import Cnn


def window_logits(cnn: Cnn, tokens: Any, dropout: float = 0.0) -> Tensor:
    """The logit of every window, [batch, length - window + 1], with dropout before the output layer."""
    tokens = as_tokens(tokens, cnn.embedding.device)
    cnn.check(tokens.shape[1])
    backend.fused(tokens, *cnn.tensors())
    return window_logits_reference(cnn, tokens, dropout)


def window_logits_reference(cnn: Cnn, tokens: Tensor, dropout: float = 0.0) -> Tensor:
    check_ids(tokens, len(cnn.embedding))
    embedded = F.embedding(tokens, cnn.embedding).transpose(1, 2)
    pooled = [
        F.max_pool1d(F.conv1d(embedded, bank, bias), cnn.window - bank.shape[2] + 1, 1)
        for bank, bias in zip(cnn.filters, cnn.biases, strict=True)
    ]
    features = torch.cat(pooled, 1).transpose(1, 2).relu()
    gate, transform = F.linear(features, cnn.highway_weight, cnn.highway_bias).chunk(2, -1)
    mixed = torch.lerp(features, transform.relu(), gate.sigmoid())
    logits = F.linear(F.dropout(mixed, dropout, dropout > 0), cnn.out_weight, cnn.out_bias)[..., 0]
    check_finite("the reward's weights", logits)
    return logits
