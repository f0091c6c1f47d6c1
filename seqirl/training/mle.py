"""Pre-training by maximum likelihood."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from seqirl.models import Generator, LanguageModel
from seqirl.training.distributed import descend, gather


def batch_nll(generator: LanguageModel, tokens: Tensor) -> Tensor:
    """The NLL per token of all processes' rows, given this one's."""
    return -gather(generator.log_prob(tokens)).sum() / gather(generator.mask(tokens)).sum()


def mle_step(generator: LanguageModel, optimizer: Optimizer, tokens: Tensor, l2: float = 0.0) -> Tensor:
    """One update on the NLL per token, which it returns. Dropout acts here, and the generator is left in eval mode.

    `l2` adds that much of half the squared norm of an LSTM generator's embedding and output weights.
    """
    loss = batch_nll(generator.train(), tokens)
    generator.eval()
    if l2:
        assert isinstance(generator, Generator)
        weights = generator.embedding.weight.flatten(), generator.head.weight.flatten()
        squares = torch.stack([weight @ weight for weight in weights]).sum(0, keepdim=True)
        loss = loss + l2 / 2 * gather(squares).mean()  # Gathered, so that the processes count it once between them.
    return descend(optimizer, loss)
