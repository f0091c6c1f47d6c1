"""The stages of a run: each builds its model, and says how to update it and how to judge it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from seqirl import metrics, ops
from seqirl.config import WHOLE, Config, PolicyOptions, Schedule
from seqirl.data import Sequences
from seqirl.metrics.rows import token_lists
from seqirl.models import PAPER_FILTERS, Generator, PartialReward
from seqirl.run.dataset import Dataset
from seqirl.run.evaluation import sample_figures, subset
from seqirl.run.scoring import Scorer, unpadded
from seqirl.run.seeding import seeded
from seqirl.training.adversarial import adversarial_step, generated
from seqirl.training.batches import Batches
from seqirl.training.custom import UserReward
from seqirl.training.distributed import world_size
from seqirl.training.loop import Check, Stage
from seqirl.training.mle import mle_step
from seqirl.training.policy_gradient import policy_gradient_step
from seqirl.training.reward import Fakes, edited_experts, reward_step


def reward_name(window: int) -> str:
    return f"reward-{window or 'whole'}"


@dataclass(frozen=True)
class Stages:
    dataset: Dataset
    config: Config
    device: torch.device

    def new_generator(self) -> Generator:
        """Small random weights, and by default an output bias that starts at the tokens' frequencies."""
        options, tokenizer, oracle = self.config.model, self.dataset.corpus.tokenizer, self.dataset.oracle
        embed_dim = options.embed_dim or (oracle.embedding.embedding_dim if oracle else 64)
        hidden_dim = options.hidden_dim or (oracle.lstm.hidden_size if oracle else 64)
        ends = tokenizer.start_token, tokenizer.end_token
        with seeded(self.config.seed, "generator"), torch.no_grad():
            generator = Generator(
                tokenizer.vocab_size, embed_dim, hidden_dim, options.num_layers, *ends, options.dropout
            )
            for weight in generator.parameters():
                weight.normal_(std=0.1)
            if options.frequency_bias:
                generator.head.bias.copy_(self._frequencies.log() - self._frequencies.log().mean())
        return generator.to(self.device).eval()

    def new_reward(self, window: int) -> PartialReward:
        """A window longer than the data shrinks to fit it."""
        corpus = self.dataset.corpus
        width = corpus.length if window == WHOLE else min(window, corpus.length)
        share = self.config.reward.filters
        filters = {taps: max(1, round(share * count)) for taps, count in PAPER_FILTERS.items() if taps <= width}
        with seeded(self.config.seed, reward_name(window)):
            reward = PartialReward(corpus.tokenizer.vocab_size, width, filters=filters)
            nn.init.normal_(reward.embedding.weight, std=0.1)
        return reward.to(self.device).eval()

    def mle(self, generator: Generator) -> Stage:
        batches = self._batches("mle")
        return Stage(
            "mle",
            generator,
            self.config.mle,
            self._steps(self.config.mle),
            update=lambda optimizer, step: mle_step(generator, optimizer, batches[step]),
            check=lambda: {"validation_nll": metrics.nll(generator, self._validation)},
            merit=lambda check, first: -check["validation_nll"],
        )

    def reward(self, reward: PartialReward, name: str, tau: float, generator: Generator) -> Stage:
        options, corpus = self.config.reward, self.dataset.corpus
        end_token = corpus.tokenizer.end_token
        if self.config.is_adversarial:  # A sample may be longer than any expert in its batch.
            fakes, margin, l2 = generated(generator), corpus.length, self.config.adversarial.l2
        else:
            fakes, margin, l2 = self._edited_experts(), reward.window, 0.0
        batches = self._batches(name, margin, by_length=not self.config.is_adversarial)

        def check() -> Check:
            losses = []
            for rows in self._validation.lengths.argsort(stable=True).tensor_split(4):
                if len(rows):
                    width = min(corpus.length, int(self._validation.lengths[rows].max()) + margin)
                    expert = self._validation.padded(rows, width).to(self.device)
                    fake = fakes(expert)
                    masks = ops.sequence_mask(expert, end_token), ops.sequence_mask(fake, end_token)
                    logits = reward.score(expert).logit(1e-7), reward.score(fake).logit(1e-7)
                    losses.append(ops.hamming_bce(*logits, expert, fake, tau, masks))
            return {"validation_loss": torch.stack(losses).mean().item()}

        return Stage(
            name,
            reward,
            options,
            self._steps(options),
            update=lambda optimizer, step: reward_step(reward, optimizer, batches[step], fakes, tau, end_token, l2),
            check=check,
            merit=lambda check, first: -check["validation_loss"],
        )

    def policy(
        self, generator: Generator, learned: Sequence[PartialReward], scales: Sequence[float], own: Sequence[UserReward]
    ) -> Stage:
        options, corpus, oracle = self.config.policy, self.dataset.corpus, self.dataset.oracle
        length, end_token = corpus.length, corpus.tokenizer.end_token
        rewards: list = [*learned, *(reward.bind(corpus.tokenizer, length) for reward in own)]
        scorer = Scorer(rewards, [*scales, *(reward.scale for reward in own)], length, end_token, self.device)
        natural = subset(corpus.train, 10_000)
        natural_lengths = None if end_token is None else natural.lengths.to(self.device)
        natural_mean = sum(map(len, token_lists(natural, None))) / len(natural)
        references = token_lists(subset(corpus.validation, 2_000), None)
        steps, adversarial, experts = self._steps(options), self.config.adversarial, self._batches("policy", length)
        opponents = learned if self.config.is_adversarial else ()
        turns = adversarial.reward_steps if opponents else 0

        def update(optimizer: Optimizer, step: int) -> Tensor:
            loss = policy_gradient_step(
                generator,
                optimizer,
                rewards,
                self._batch_size // world_size(),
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
            tokens = generator.sample(self.config.evaluation.samples // 2, length)
            scores = scorer.each(unpadded(tokens, end_token)).mean(1)
            figures = {"reward": float(scorer.mix(scores)), "entropy": metrics.entropy(generator, tokens)}
            figures |= {f"reward_{r.name}": float(score) for r, score in zip(own, scores[len(learned) :], strict=True)}
            if oracle is not None:  # for the curves alone: `policy_merit` never reads it
                figures["oracle_nll"] = metrics.oracle_nll(oracle, tokens)
            return figures | sample_figures(token_lists(tokens, end_token), references)

        merit = functools.partial(policy_merit, options, natural_mean, moving=bool(turns))
        return Stage("policy", generator, options, steps, update, check, merit, opponents, adversarial.learning_rate)

    def _edited_experts(self) -> Fakes:
        options, tokenizer, synthetic = self.config.reward, self.dataset.corpus.tokenizer, bool(self.dataset.oracle)
        uniform = options.edits == "uniform" or (options.edits == "auto" and synthetic)
        frequencies = None if uniform else self._frequencies.to(self.device)
        rate = options.edit_rate or (0.25 if synthetic else 0.15)
        return edited_experts(tokenizer.vocab_size, rate, frequencies, tokenizer.end_token)

    @functools.cached_property
    def _frequencies(self) -> Tensor:
        # Smoothed, as a token may occur only outside the training split.
        return self.dataset.corpus.train.token_counts().double() + 0.5

    @functools.cached_property
    def _validation(self) -> Sequences:
        return subset(self.dataset.corpus.validation, self.config.evaluation.samples // 2)

    @property
    def _batch_size(self) -> int:
        """Rounded up, to give every process as many rows."""
        return -(-self.config.batch_size // world_size()) * world_size()

    def _batches(self, name: str, margin: int = 0, by_length: bool = False) -> Batches:
        corpus, key = self.dataset.corpus, (self.config.seed, name)
        return Batches(corpus.train, self._batch_size, corpus.length, self.device, key, margin, by_length)

    def _steps(self, schedule: Schedule) -> int:
        if schedule.steps is not None:
            return schedule.steps
        return max(1_500, 3 * len(self.dataset.corpus.train) // self.config.batch_size)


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
