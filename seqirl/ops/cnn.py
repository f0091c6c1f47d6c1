"""The sliding-window CNN reward as the ops see it."""

from collections.abc import Sequence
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

    @staticmethod
    def of(window: int, tensors: Sequence[Tensor]) -> "Cnn":
        """The reverse of `tensors`."""
        middle = (len(tensors) - 3) // 2
        return Cnn(window, tensors[0], list(tensors[1:middle]), list(tensors[middle:-4]), *tensors[-4:])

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

    def fields(self, tokens: Tensor, mask: Tensor | None, tails: Tensor | None = None) -> dict[str, Any]:
        """The inputs among the fields of the kernels' ScoreArgs."""
        return self._asdict() | {
            "vocab": self.embedding.shape[0],
            "width": self.embedding.shape[1],
            "banks": [(w, b, w.shape[0], w.shape[2]) for w, b in zip(self.filters, self.biases, strict=True)],
            "tokens": tokens,
            "batch": tokens.shape[0],
            "length": tokens.shape[1],
            "mask": mask,
            "tails": tails,
            "rollouts": 0 if tails is None else tails.shape[2],
            "steps": 0 if tails is None else tails.shape[3],
        }


CNN_SCHEMA = (
    "int window, Tensor embedding, Tensor[] filters, Tensor[] biases, Tensor highway_weight, Tensor highway_bias,"
    " Tensor out_weight, Tensor out_bias"
)
