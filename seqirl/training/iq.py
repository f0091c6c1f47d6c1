"""IQ-Learn on whole rows: for the LSTM, for a causal language model, and inside Hugging Face's Trainer."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from seqirl.models import LanguageModel
from seqirl.ops.iq import ALPHA, GAMMA, iq_loss, iq_objective, next_values
from seqirl.training.distributed import descend, gather


def iq_step(
    generator: LanguageModel,
    optimizer: Optimizer,
    tokens: Tensor,
    gamma: float = GAMMA,
    alpha: float = ALPHA,
    agent_rows: int = 0,
) -> Tensor:
    """One update on the expert's rows, and on `agent_rows` new samples. A row without an end token counts as cut."""
    experts = len(tokens)
    if agent_rows:
        tokens = torch.cat([tokens, generator.eval().sample(agent_rows, tokens.shape[1])])
    q, value = map(gather, generator.train().q_and_value(tokens))
    generator.eval()
    expert = both = gather(generator.mask(tokens))
    if agent_rows:
        expert = both & gather(torch.arange(len(tokens), device=tokens.device) < experts)[:, None]
    y, known = next_values(value, both, gather(generator.ends(tokens)), gamma)
    return descend(optimizer, iq_objective(q, value, y, known, expert, both, alpha))


def trainer_loss(end_token: int, gamma: float = GAMMA, alpha: float = ALPHA) -> Callable[..., Tensor]:
    """A `compute_loss_func` for a causal language model. Labels of -100 are left out, and the logits are centred."""

    def compute_loss(outputs: Any, labels: Tensor, num_items_in_batch: Any = None) -> Tensor:
        tokens = labels[:, 1:].to(outputs["logits"].device)
        mask = tokens != -100
        loss = iq_loss(outputs["logits"][:, :-1], tokens, tokens == end_token, mask, gamma, alpha, centre=True)
        # The Trainer adds up the losses of the batches that it accumulates.
        return loss if num_items_in_batch is None else loss * mask.sum() / num_items_in_batch

    return compute_loss
