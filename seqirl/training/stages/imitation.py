"""A run's first stage, which trains a new generator on the data alone: by MLE or by IQ-Learn."""

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from seqirl import metrics
from seqirl.errors import InputError
from seqirl.models import Generator, LanguageModel
from seqirl.pretrained import CausalModel, QAgent, load_tokenizer
from seqirl.pretrained.hub import check_positions
from seqirl.run.evaluation import subset
from seqirl.run.seeding import permutation, seeded
from seqirl.training.iq import iq_step
from seqirl.training.loop import Stage
from seqirl.training.mle import mle_step
from seqirl.training.replay import Online, cloning_step, online_iq_step, recall
from seqirl.training.stages.setting import Setting

Update = Callable[[Optimizer, int], Tensor]

_LEARNING_RATES = {Generator: 0.01, QAgent: 0.0015, CausalModel: 1e-4}


def new_generator(setting: Setting) -> LanguageModel:
    options, tokenizer = setting.config.model, setting.dataset.corpus.tokenizer
    if options.source and tokenizer.vocabulary != load_tokenizer(options.source).vocabulary:
        raise InputError(f"the corpus is not in the ids of {options.source}")
    generator: LanguageModel
    with seeded(setting.config.seed, "generator"), torch.no_grad():
        if options.pretrained:
            assert tokenizer.end_token is not None
            generator = CausalModel.load(
                options.pretrained, tokenizer.vocab_size, tokenizer.start_token, tokenizer.end_token
            )
            # The recovered reward of a cut row's last token needs one state more.
            check_positions(generator.model.config, setting.dataset.corpus.length + (setting.config.method == "iq"))
        else:
            generator = _new_agent(setting) if options.encoder else _new_lstm(setting)
    return generator.to(setting.device).eval()


def imitation_stage(setting: Setting, generator: LanguageModel) -> Stage:
    config = setting.config
    name, schedule = ("iq", config.iq) if config.method == "iq" else ("mle", config.mle)
    if schedule.learning_rate is None:
        schedule = dataclasses.replace(schedule, learning_rate=_LEARNING_RATES[type(generator)])
    steps = setting.steps(schedule)
    extras: dict[str, Any] = {}
    if isinstance(generator, QAgent):
        update, companions = _on_replay(setting, generator, steps)
        extras = {"companions": companions, "epsilon": config.replay.epsilon}
    elif schedule.average:
        learner = copy.deepcopy(generator)
        update = _averaged(_on_rows(setting, learner), learner, generator, schedule.average)
        extras = {"companions": [learner], "companions_learning_rate": schedule.learning_rate}
    else:
        update = _on_rows(setting, generator)
    return Stage(
        name,
        generator,
        schedule,
        steps,
        update,
        check=lambda: {"validation_nll": metrics.nll(generator, setting.validation)},
        merit=lambda check, first: -check["validation_nll"],
        **extras,
    )


def _on_rows(setting: Setting, generator: LanguageModel) -> Update:
    config = setting.config
    batches = setting.batches("mle", by_length=isinstance(generator, CausalModel))  # The same for both methods.
    if config.method != "iq":
        l2 = config.model.prior / int(setting.dataset.corpus.train.lengths.sum())
        return lambda optimizer, step: mle_step(generator, optimizer, batches[step], l2)
    gamma, alpha, agent_rows = config.iq.gamma, config.iq.alpha, math.ceil(config.iq.agent_share * setting.own_rows)
    return lambda optimizer, step: iq_step(generator, optimizer, batches[step], gamma, alpha, agent_rows)


def _averaged(update: Update, learner: nn.Module, average: nn.Module, decay: float) -> Update:
    def follow(optimizer: Optimizer, step: int) -> Tensor:
        loss = update(optimizer, step)
        for mean, weight in zip(average.parameters(), learner.parameters(), strict=True):
            mean.detach().lerp_(weight.detach(), max(1 - decay, 9 / (step + 9)))  # Early on, it forgets faster.
        return loss

    return follow


def _on_replay(setting: Setting, agent: QAgent, episodes: int) -> tuple[Update, Sequence[nn.Module]]:
    """A step is an episode: it adds one expert row and one of the agent's to the buffers, and then updates."""
    config, options, corpus = setting.config, setting.config.replay, setting.dataset.corpus
    order = permutation(len(corpus.train), config.seed, "experts")[torch.arange(episodes) % len(corpus.train)]
    experts = corpus.train.padded(order).to(setting.device)
    online = Online(agent, episodes, corpus.length) if config.method == "iq" else None

    def learn(optimizer: Optimizer, seen: int) -> Tensor:
        expert = recall(experts[:seen], agent.end_token, options.memory, options.transitions)
        if online is None:
            return cloning_step(agent, optimizer, expert)
        own = recall(online.episodes[:seen], agent.end_token, options.memory, options.transitions)
        gamma, alpha = config.iq.gamma, config.iq.alpha
        loss = online_iq_step(agent, online.target, optimizer, expert, own, gamma, alpha, options.target_entropy)
        online.follow(agent, options.target_rate)
        return loss

    def update(optimizer: Optimizer, step: int) -> Tensor:
        if online is not None and step % config.batch_size == 0:
            coming = online.episodes[step : step + config.batch_size]
            coming.copy_(agent.sample(*coming.shape))
        return torch.stack([learn(optimizer, step + 1) for _ in range(options.updates)]).mean()

    return update, [] if online is None else [online]


def _new_lstm(setting: Setting) -> Generator:
    options, tokenizer, oracle = setting.config.model, setting.dataset.corpus.tokenizer, setting.dataset.oracle
    embed_dim = options.embed_dim or (oracle.embedding.embedding_dim if oracle else 64)
    hidden_dim = options.hidden_dim or (oracle.lstm.hidden_size if oracle else 64)
    ends = tokenizer.start_token, tokenizer.end_token
    dropouts = options.dropout, options.embedding_dropout
    generator = Generator(tokenizer.vocab_size, embed_dim, hidden_dim, options.num_layers, *ends, *dropouts)
    for weight in generator.parameters():
        weight.normal_(std=0.1)
    if options.frequency_bias:
        generator.head.bias.copy_(_frequency_logits(setting))
    return generator


def _new_agent(setting: Setting) -> QAgent:
    options, corpus, temperature = setting.config.model, setting.dataset.corpus, setting.config.replay.temperature
    assert options.encoder
    ids = corpus.tokenizer.vocab_size, corpus.tokenizer.start_token, corpus.tokenizer.end_token
    agent = QAgent.load(options.encoder, setting.device, options.hidden_dim or 32, *ids, options.dropout)
    check_positions(agent.encoder.model.config, corpus.length + 2)
    agent.calibrate(subset(corpus.train, min(200, setting.config.evaluation.samples)).tolist())
    agent.log_temperature.fill_(math.log(temperature))
    for network in agent.networks:
        network.head.weight.zero_()
        if options.frequency_bias:
            network.head.bias.copy_(temperature * _frequency_logits(setting))
    return agent


def _frequency_logits(setting: Setting) -> Tensor:
    return setting.frequencies.log() - setting.frequencies.log().mean()
