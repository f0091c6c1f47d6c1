"""How often the data holds each short window, each row, and each way of repeating a token."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from seqirl.data import Sequences
from seqirl.ops import sequence_mask

_LONGEST = 4
_MOST_ROWS = 100_000  # Of more, an evenly spread subset is counted.
# A window that occurs once says little about new data, so most of one occurrence is taken off. Then this many
# give half the full support.
_DISCOUNT, _HALF = 0.8, 4.0
_RECURRING = 0.1
SHAPES = 2 ** (_LONGEST - 1)


def window_keys(tokens: Tensor) -> Tensor:
    """[rows, length, 3]: hashes of the windows of 2, 3 and 4 tokens that end at each position."""
    return (_backwards(tokens) * _multipliers(_LONGEST, tokens.device)).cumsum(2)[..., 1:].contiguous()


def row_keys(tokens: Tensor, mask: Tensor) -> Tensor:
    """A hash of each row, whatever its padding."""
    return ((tokens + 1) * mask * _multipliers(tokens.shape[1], tokens.device)).sum(1)


def shapes(tokens: Tensor) -> Tensor:
    """[rows, length]: which of the three tokens before it each token repeats, as a number below SHAPES."""
    windows = _backwards(tokens)
    return ((windows[..., 1:] == windows[..., :1]).long() << torch.arange(_LONGEST - 1, device=tokens.device)).sum(2)


def shape_counts(tokens: Tensor, mask: Tensor) -> Tensor:
    return (F.one_hot(shapes(tokens), SHAPES) * mask[..., None]).sum((0, 1))


class WindowCounts:
    """The windows, rows and shapes of some sequences."""

    def __init__(self, data: Sequences, device: torch.device) -> None:
        windows, triples, rows, repeats = [], [], [], []
        spread = torch.linspace(0, len(data) - 1, min(len(data), _MOST_ROWS), dtype=torch.float64).round().long()
        for chunk in spread.split(256):
            tokens = data.padded(chunk)
            mask = sequence_mask(tokens, data.end_token)
            keys = window_keys(tokens)
            windows.append(keys[mask])
            triples.append(keys[:, 2:, 1][mask[:, 2:]])
            rows.append(row_keys(tokens, mask))
            repeats.append(shape_counts(tokens, mask))
        keys, counts = torch.cat(windows), torch.cat(triples).unique(return_counts=True)[1]
        self.tokens = len(keys)
        self.shape_shares = (torch.stack(repeats).sum(0) / self.tokens).to(device)
        self.recurring = int(counts[counts > 1].sum()) / max(1, int(counts.sum()))
        """The share of its windows of three that occur more than once."""
        self._windows, self._rows = (part.sort().values.to(device) for part in (keys.flatten(), torch.cat(rows)))

    @property
    def informative(self) -> bool:
        """Whether enough windows recur for their counts to be more than noise."""
        return self.recurring >= _RECURRING

    def support(self, keys: Tensor) -> Tensor:
        """From 0, for a window that the data lacks, toward 1 for a common one."""
        count = (_count(self._windows, keys) - _DISCOUNT).clamp(min=0)
        return count / (count + _HALF)

    def holds(self, keys: Tensor) -> Tensor:
        """Whether the data has the rows with these keys."""
        return _count(self._rows, keys) > 0


def _count(ordered: Tensor, keys: Tensor) -> Tensor:
    return torch.searchsorted(ordered, keys, right=True) - torch.searchsorted(ordered, keys)


def _backwards(tokens: Tensor) -> Tensor:
    """Each token and those before it, latest first. None is 0, and -1 stands before the row's start."""
    return F.pad(tokens + 1, (_LONGEST - 1, 0), value=-1).unfold(1, _LONGEST, 1).flip(2)


@functools.cache
def _multipliers(count: int, device: torch.device) -> Tensor:
    """Fixed odd numbers, whose products wrap round. A longer list begins with a shorter one."""
    return (torch.randint(2**62, (count,), generator=torch.Generator().manual_seed(0)) * 2 + 1).to(device)
