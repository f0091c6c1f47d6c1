"""The policy-gradient stage, and the rule by which it keeps a check."""

import functools
from collections.abc import Sequence

from torch import Tensor
from torch.optim import Optimizer

from seqirl import metrics
from seqirl.config import PolicyOptions
from seqirl.metrics.rows import token_lists
from seqirl.models import Generator, PartialReward
from seqirl.run.evaluation import sample_figures, subset
from seqirl.run.scoring import Scorer, unpadded
from seqirl.training.adversarial import adversarial_step
from seqirl.training.custom import UserReward
from seqirl.training.loop import Check, Stage
from seqirl.training.policy_gradient import policy_gradient_step
from seqirl.training.stages.setting import Setting


def policy_stage(
    setting: Setting,
    generator: Generator,
    learned: Sequence[PartialReward],
    scales: Sequence[float],
    own: Sequence[UserReward],
) -> Stage:
    config, corpus, oracle = setting.config, setting.dataset.corpus, setting.dataset.oracle
    options, length, end_token = config.policy, corpus.length, corpus.tokenizer.end_token
    rewards: list = [*learned, *(reward.bind(corpus.tokenizer, length) for reward in own)]
    scorer = Scorer(rewards, [*scales, *(reward.scale for reward in own)], length, end_token, setting.device)
    natural = subset(corpus.train, 10_000)
    natural_lengths = None if end_token is None else natural.lengths.to(setting.device)
    natural_mean = sum(map(len, token_lists(natural, None))) / len(natural)
    references = token_lists(subset(corpus.validation, 2_000), None)
    steps, adversarial, experts = setting.steps(options), config.adversarial, setting.batches("policy", length)
    opponents = learned if config.is_adversarial else ()
    turns = adversarial.reward_steps if opponents else 0

    def update(optimizer: Optimizer, step: int) -> Tensor:
        loss = policy_gradient_step(
            generator,
            optimizer,
            rewards,
            setting.own_rows,
            length,
            rollouts=options.rollouts,
            scales=scorer.scales,
            entropy_weight=options.entropy_weight_at(step / steps),
            natural_lengths=natural_lengths,
            length_weight=options.length_weight,
            baseline=options.baseline,
        )
        for turn in range(step * turns, (step + 1) * turns):
            adversarial_step(opponents, optimizer, experts[turn], generator, adversarial.l2)
        return loss

    def check() -> Check:
        tokens = generator.sample(config.evaluation.samples // 2, length)
        scores = scorer.each(unpadded(tokens, end_token)).mean(1)
        figures = {"reward": float(scorer.mix(scores)), "entropy": metrics.entropy(generator, tokens)}
        figures |= {f"reward_{r.name}": float(score) for r, score in zip(own, scores[len(learned) :], strict=True)}
        if oracle is not None:  # for the curves alone: `policy_merit` never reads it
            figures["oracle_nll"] = metrics.oracle_nll(oracle, tokens)
        return figures | sample_figures(token_lists(tokens, end_token), references)

    merit = functools.partial(policy_merit, options, natural_mean, moving=bool(turns))
    return Stage("policy", generator, options, steps, update, check, merit, opponents, adversarial.learning_rate)


def policy_merit(
    options: PolicyOptions, natural_length: float, check: Check, mle: Check, moving: bool = False
) -> float | None:
    """The reward, BLEU or step of a check that keeps enough of the MLE model's variety, and the data's mean length.

    A `moving` reward does not compare between checks, so the later check counts as the better.
    """
    drift = abs(check["length"] - natural_length) - abs(mle["length"] - natural_length)
    above_floor = (
        check["entropy"] >= options.min_entropy * mle["entropy"]
        and check["distinct"] >= options.min_distinct * mle["distinct"]
        and drift <= options.max_length_drift * natural_length
    )
    key = {"reward": "step" if moving else "reward", "bleu": "bleu_4", "latest": "step"}[options.select]
    return check[key] if above_floor else None
