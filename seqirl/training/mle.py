"""Pre-training by maximum likelihood."""

from torch import Tensor
from torch.optim import Optimizer

from seqirl.models import Generator, LanguageModel
from seqirl.training.distributed import descend, gather


def mle_step(generator: LanguageModel, optimizer: Optimizer, tokens: Tensor, l2: float = 0.0) -> Tensor:
    """One update on the NLL per token, which it returns. Dropout acts here, and the generator is left in eval mode.

    `l2` adds that much of half the squared norm of an LSTM generator's embedding and output weights.
    """
    log_prob = generator.train().log_prob(tokens)
    generator.eval()
    loss = -gather(log_prob).sum() / gather(generator.mask(tokens)).sum()
    if l2:
        assert isinstance(generator, Generator)
        squares = sum(
            layer.weight.flatten() @ layer.weight.flatten() for layer in (generator.embedding, generator.head)
        )
        loss = loss + l2 / 2 * gather(squares[None]).mean()  # Gathered, so that the processes count it once.
    return descend(optimizer, loss)
