"""Pre-training by maximum likelihood."""

from torch import Tensor
from torch.optim import Optimizer

from seqirl.models import LanguageModel
from seqirl.training.distributed import descend, gather


def mle_step(generator: LanguageModel, optimizer: Optimizer, tokens: Tensor) -> Tensor:
    """One update on the NLL per token, which it returns. Dropout acts here, and the generator is left in eval mode."""
    log_prob = generator.train().log_prob(tokens)
    generator.eval()
    return descend(optimizer, -gather(log_prob).sum() / gather(generator.mask(tokens)).sum())
