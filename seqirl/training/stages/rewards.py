"""A stage for each learned reward."""

import torch
from torch import nn

from seqirl import ops
from seqirl.config import WHOLE
from seqirl.models import PAPER_FILTERS, Generator, PartialReward
from seqirl.run.seeding import seeded
from seqirl.training.adversarial import generated, mixed
from seqirl.training.loop import Check, Stage
from seqirl.training.reward import Fakes, edited_experts, reward_step
from seqirl.training.stages.setting import Setting


def reward_name(window: int) -> str:
    return f"reward-{window or 'whole'}"


def new_reward(setting: Setting, window: int) -> PartialReward:
    """A window longer than the data shrinks to fit it."""
    corpus = setting.dataset.corpus
    width = corpus.length if window == WHOLE else min(window, corpus.length)
    share = setting.config.reward.filters
    filters = {taps: max(1, round(share * count)) for taps, count in PAPER_FILTERS.items() if taps <= width}
    with seeded(setting.config.seed, reward_name(window)):
        reward = PartialReward(corpus.tokenizer.vocab_size, width, filters=filters)
        nn.init.normal_(reward.embedding.weight, std=0.1)
    return reward.to(setting.device).eval()


def reward_stage(setting: Setting, reward: PartialReward, name: str, tau: float, generator: Generator) -> Stage:
    config, corpus, validation = setting.config, setting.dataset.corpus, setting.validation
    end_token = corpus.tokenizer.end_token
    if config.is_adversarial:  # A sample may be longer than any expert in its batch.
        fakes, margin, l2 = adversarial_fakes(setting, generator), corpus.length, config.adversarial.l2
    else:
        fakes, margin, l2 = edits(setting), reward.window, 0.0
    batches = setting.batches(name, margin, by_length=not config.is_adversarial)

    def check() -> Check:
        losses = []
        for rows in validation.lengths.argsort(stable=True).tensor_split(4):
            if len(rows):
                width = min(corpus.length, int(validation.lengths[rows].max()) + margin)
                expert = validation.padded(rows, width).to(setting.device)
                fake = fakes(expert)
                masks = ops.sequence_mask(expert, end_token), ops.sequence_mask(fake, end_token)
                logits = reward.score(expert).logit(1e-7), reward.score(fake).logit(1e-7)
                losses.append(ops.hamming_bce(*logits, expert, fake, tau, masks))
        return {"validation_loss": torch.stack(losses).mean().item()}

    return Stage(
        name,
        reward,
        config.reward,
        setting.steps(config.reward),
        update=lambda optimizer, step: reward_step(reward, optimizer, batches[step], fakes, tau, end_token, l2),
        check=check,
        merit=lambda check, first: -check["validation_loss"],
    )


def adversarial_fakes(setting: Setting, generator: Generator) -> Fakes:
    return mixed(generated(generator), edits(setting), setting.config.adversarial.edited_share)


def edit_rate(setting: Setting) -> float:
    return setting.config.reward.edit_rate or (0.25 if setting.dataset.oracle else 0.15)


def edits(setting: Setting, rate: float | None = None) -> Fakes:
    kind, tokenizer = setting.config.reward.edits, setting.dataset.corpus.tokenizer
    uniform = kind == "uniform" or (kind == "auto" and setting.dataset.oracle is not None)
    frequencies = None if uniform else setting.device_frequencies
    return edited_experts(tokenizer.vocab_size, rate or edit_rate(setting), frequencies, tokenizer.end_token)
