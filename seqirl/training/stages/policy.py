"""The policy-gradient stage, and the rule by which it keeps a check."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from seqirl import metrics
from seqirl.config import PolicyOptions
from seqirl.counts import WindowCounts
from seqirl.metrics.rows import token_lists
from seqirl.models import Generator, PartialReward
from seqirl.run.evaluation import sample_figures, subset
from seqirl.run.scoring import Scorer, unpadded
from seqirl.run.seeding import seeded
from seqirl.training.adversarial import adversarial_step
from seqirl.training.anchored import anchored_step
from seqirl.training.crowd import Crowd
from seqirl.training.custom import UserReward
from seqirl.training.loop import Check, Stage
from seqirl.training.policy_gradient import batch_values, policy_gradient_step
from seqirl.training.reward import reward_step
from seqirl.training.stages.rewards import adversarial_fakes, edit_rate, edits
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
    steps, moving = setting.steps(options), config.is_adversarial or bool(options.final_edit_rate)
    opponents = learned if moving and config.adversarial.reward_steps else ()
    rewards_turn = _rewards_turn(setting, generator, opponents, steps)
    companions: list[nn.Module] = [*opponents]
    anchored, note = config.method == "anchored", ""
    if anchored:
        options = dataclasses.replace(options, anneal=True)
        anchor, experts = copy.deepcopy(generator).requires_grad_(False), setting.batches("anchored")
        with seeded(config.seed, "crowd", device=setting.device):
            crowd = Crowd(WindowCounts(corpus.train, setting.device), generator, length)
        companions.append(crowd)
        if not crowd.data.informative:
            note = f"only {crowd.data.recurring:.1%} of the windows recur, so support, crowding and imitation are off"
    steering = slice(len(learned) if anchored else 0, None)  # Beside the counts, learned rewards add nothing.
    used = rewards[steering]
    judging: dict[str, Any] = {
        "scales": scorer.scales[steering],
        "rollouts": options.rollouts,
        "discount": options.discount,
        "natural_lengths": natural_lengths,
        "length_weight": options.length_weight,
    }

    def update(optimizer: Optimizer, step: int) -> Tensor:
        terms: dict[str, Any] = {
            "entropy_weight": options.entropy_weight_at(step / steps),
            "baseline": options.baseline,
        }
        if anchored:
            values = functools.partial(batch_values, generator, used, **judging)
            loss = anchored_step(generator, optimizer, anchor, crowd, experts[step], config.anchor, values, **terms)
        else:
            loss = policy_gradient_step(generator, optimizer, used, setting.own_rows, length, **judging, **terms)
        rewards_turn(optimizer, step)
        return loss

    def check() -> Check:
        tokens = generator.sample(config.evaluation.samples // 2, length)
        scores = scorer.each(unpadded(tokens, end_token)).mean(1)
        figures = {"reward": float(scorer.mix(scores))} if rewards else {}
        figures["entropy"] = metrics.entropy(generator, tokens)
        figures |= {f"reward_{r.name}": float(score) for r, score in zip(own, scores[len(learned) :], strict=True)}
        if oracle is not None:  # for the curves alone: `policy_merit` never reads it
            figures["oracle_nll"] = metrics.oracle_nll(oracle, tokens)
        return figures | sample_figures(token_lists(tokens, end_token), references)

    merit = functools.partial(policy_merit, options, natural_mean, moving=anchored or bool(opponents))
    rate = config.adversarial.learning_rate
    return Stage("policy", generator, options, steps, update, check, merit, companions, rate, note=note)


def _rewards_turn(
    setting: Setting, generator: Generator, rewards: Sequence[PartialReward], steps: int
) -> Callable[[Optimizer, int], None]:
    """What follows each update of the generator: rewards that move learn from its samples, or from ever fewer edits."""
    config, experts = setting.config, setting.batches("policy", setting.dataset.corpus.length)
    turns, last_rate = config.adversarial.reward_steps if rewards else 0, config.policy.final_edit_rate

    def take(optimizer: Optimizer, step: int) -> None:
        for turn in range(step * turns, (step + 1) * turns):
            if last_rate is None:
                fakes = adversarial_fakes(setting, generator)
                adversarial_step(rewards, optimizer, experts[turn], generator, config.adversarial.l2, fakes)
            else:
                fakes = edits(setting, last_rate + (edit_rate(setting) - last_rate) * (1 - (step + 1) / steps))
                for reward, (_, _, tau) in zip(rewards, config.learned_rewards(), strict=True):
                    reward_step(reward, optimizer, experts[turn], fakes, tau, generator.end_token)

    return take


def policy_merit(
    options: PolicyOptions, natural_length: float, check: Check, mle: Check, moving: bool = False
) -> float | None:
    """The reward, BLEU or step of a check that keeps enough of the MLE model's variety, and the data's mean length.

    A `moving` reward does not compare between checks, so the later check counts as the better.
    """
    assert options.min_entropy is not None
    drift = abs(check["length"] - natural_length) - abs(mle["length"] - natural_length)
    above_floor = (
        check["entropy"] >= options.min_entropy * mle["entropy"]
        and check["distinct"] >= options.min_distinct * mle["distinct"]
        and drift <= options.max_length_drift * natural_length
    )
    key = {"reward": "step" if moving else "reward", "bleu": "bleu_4", "latest": "step"}[options.select]
    return check[key] if above_floor else None
