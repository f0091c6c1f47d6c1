"""The sliding-window CNN reward as the ops see it."""

from typing import Any, NamedTuple

from torch import Tensor

from seqirl.ops.checks import check_shape


class Cnn(NamedTuple):
    """A reward's weights: embedding, convolutions, maximum over the window, ReLU, one highway layer, one logit."""

    window: int
    embedding: Tensor  # [vocabulary, width]
    filters: list[Tensor]  # [count, width, taps] for each bank, as nn.Conv1d holds them
    biases: list[Tensor]  # [count]; the counts add up to the number of features
    highway_weight: Tensor  # [2 * features, features]: the gate, then the transform
    highway_bias: Tensor  # [2 * features]
    out_weight: Tensor  # [1, features]
    out_bias: Tensor  # [1]

    def tensors(self) -> list[Tensor]:
        top = [self.highway_weight, self.highway_bias, self.out_weight, self.out_bias]
        return [self.embedding, *self.filters, *self.biases, *top]

    def check(self, length: int) -> None:
        """Raise unless the weights fit each other, and the window fits rows of this length."""
        if length < self.window:
            raise ValueError(f"tokens of length {length} are shorter than the reward's window of {self.window}")
        features = 0
        for bank, bias in zip(self.filters, self.biases, strict=True):
            count, _, taps = bank.shape
            if not (1 <= taps <= self.window and count):
                raise ValueError(f"{count} filters of {taps} taps do not fit a window of {self.window}")
            check_shape("a bank of filters", bank, count, self.embedding.shape[1], taps)
            check_shape("a bank's bias", bias, count)
            features += count
        check_shape("the highway weight", self.highway_weight, 2 * features, features)
        check_shape("the highway bias", self.highway_bias, 2 * features)
        check_shape("the output weight", self.out_weight, 1, features)
        check_shape("the output bias", self.out_bias, 1)


def convolution_fields(window: int, embedding: Tensor, filters: list[Tensor], biases: list[Tensor]) -> dict[str, Any]:
    """The fields of the kernels' Convolution struct."""
    return {
        "window": window,
        "embedding": embedding,
        "vocab": embedding.shape[0],
        "width": embedding.shape[1],
        "banks": [(bank, bias, len(bank), bank.shape[2]) for bank, bias in zip(filters, biases, strict=True)],
    }
