"""From data to a finished run."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from seqirl.config import Config
from seqirl.data import Corpus
from seqirl.data.readers import Source
from seqirl.errors import InputError
from seqirl.models import Generator
from seqirl.run.dataset import Dataset
from seqirl.run.devices import choose_device
from seqirl.run.directory import MANIFEST, REPORT, RESULTS, Run, read_dataset, read_manifest, stage_path
from seqirl.run.evaluation import evaluate
from seqirl.run.files import write_atomically, write_json
from seqirl.run.report import render
from seqirl.run.tables import describe_data
from seqirl.training import workspace
from seqirl.training.custom import UserReward
from seqirl.training.distributed import from_leader, process_group, rank
from seqirl.training.loop import Stage, fit
from seqirl.training.monitor import Monitor, tensorboard_writer
from seqirl.training.stages.imitation import imitation_stage, new_generator
from seqirl.training.stages.policy import policy_stage
from seqirl.training.stages.rewards import new_reward, reward_name, reward_stage
from seqirl.training.stages.setting import Setting


def train(
    data: Source | Corpus,
    out: str | os.PathLike[str],
    config: Config | Mapping[str, Any] | None = None,
    *,
    rewards: Sequence[UserReward | Callable[[list[str]], Any]] = (),
    resume: bool = False,
    overwrite: bool = False,
    reuse: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    device: str | torch.device = "auto",
    tensorboard: bool = False,
    progress: bool = True,
) -> Run:
    """Train by MLE, then the rewards, then policy gradient, into the directory `out`, and return the run.

    `data` is "oracle", an oracle's file, a Corpus or whatever load_corpus reads. `config` is a Config, or
    nested changes to the defaults. `rewards` are your own; a bare function scores whole texts. `reuse` is an earlier
    run, or several, whose finished stages are taken over where the settings agree.
    """
    out = Path(out).expanduser()
    earlier = [Path(path).expanduser() for path in ([reuse] if isinstance(reuse, str | os.PathLike) else reuse or ())]
    if not isinstance(config, Config):
        config = workspace.starting_config(out, resume, earlier[0] if earlier else None).updated(config or {})
    config.check()
    config = config.completed()
    own = _own_rewards(config, rewards)
    device = choose_device(device)
    if tensorboard:
        tensorboard_writer()  # Fails now if it is going to.

    def prepare() -> None:
        workspace.refuse_to_overwrite(out, resume, overwrite)
        if any(path.resolve() == out.resolve() for path in earlier):
            raise InputError("--reuse names an earlier run: give --out a new directory")
        name = os.fspath(data) if isinstance(data, str | os.PathLike) else "data from Python"
        dataset = _dataset(data, config, out if resume else None, earlier)
        for reward in own:  # A fault in one should not wait for the earlier stages.
            reward.bind(dataset.corpus.tokenizer, dataset.corpus.length).score(
                dataset.corpus.train.padded(slice(8), dataset.corpus.length).to(device)
            )
        if config.model.source:  # A model that does not suit should leave no run behind.
            new_generator(Setting(dataset, config, device))
        stack.enter_context(workspace.exclusive(out))
        if overwrite:
            workspace.clear(out)
        workspace.create(out, name, dataset, config, own)
        monitor.note(describe_data(dataset.corpus.summary()))
        wanted = workspace.recipes(config, dataset.fingerprint, own)
        if own:  # A name says too little about a function to trust what it trained.
            del wanted["policy"]
        for path in earlier:
            if copied := workspace.copy_stages(path, out, wanted, config.seed):
                monitor.note(f"Reused from {path}: {', '.join(copied)}")
        if earlier and "mle" in wanted and not stage_path(out, "mle").exists():
            monitor.note("The MLE stage is not reused, as no finished one has these settings")

    with process_group(device), contextlib.ExitStack() as stack:
        monitor = Monitor(out, progress and rank() == 0, tensorboard)
        from_leader(prepare)
        _train_stages(Setting(read_dataset(out).to(device), config, device), out, own, monitor)
        from_leader(_finish, out, config, device, monitor)
    return Run(out, device)


def _train_stages(setting: Setting, out: Path, own: Sequence[UserReward], monitor: Monitor) -> None:
    config = setting.config
    recipes = workspace.recipes(config, setting.dataset.fingerprint, own)

    def run(stage: Stage) -> None:
        fit(stage, out, recipes[stage.name], config.seed, monitor)

    generator = new_generator(setting)
    run(imitation_stage(setting, generator))
    if not config.has_policy_gradient:
        return
    assert isinstance(generator, Generator)
    rewards, scales = [], []
    for window, scale, tau in config.learned_rewards():
        rewards.append(new_reward(setting, window))
        scales.append(scale)
        run(reward_stage(setting, rewards[-1], reward_name(window), tau, generator))
    run(policy_stage(setting, generator, rewards, scales, own))


def _finish(out: Path, config: Config, device: torch.device, monitor: Monitor) -> None:
    run = Run(out, device)
    if "policy" in run.stages and run.stages["policy"].kept_step == 0:
        monitor.note(
            "No policy-gradient check above the diversity floor beat the MLE model, so the run keeps that one."
        )
    if not (out / RESULTS).exists():
        monitor.note("Evaluating")
        temperatures = sorted({1.0, *config.evaluation.temperatures})
        write_json(out / RESULTS, {"rows": evaluate(run, config.evaluation.samples, temperatures, config.seed)})
    write_atomically(out / REPORT, render([run]))


def _own_rewards(config: Config, rewards: Sequence[Any]) -> list[UserReward]:
    own = [reward if isinstance(reward, UserReward) else UserReward(reward) for reward in rewards]
    if config.custom.function is not None:
        own.append(UserReward.from_options(config.custom))
    if own and not config.has_policy_gradient:
        raise InputError(f"the method {config.method} uses no reward: choose one such as PG_S_exp to train on your own")
    if config.method.startswith("PG_") and not own and not config.learned_rewards():
        raise InputError("policy gradient needs a reward: give reward.windows, or one of your own")
    if config.policy.discount and config.method == "anchored" and not own:
        raise InputError("policy.discount needs a reward with rollouts: your own, or a method such as PG_S_exp")
    return own


def _dataset(data: Source | Corpus, config: Config, resumed: Path | None, earlier: Sequence[Path]) -> Dataset:
    """From the source; or from an existing run's copy, if that is of the same data or its file has since moved."""
    holders = [path for path in (resumed, *earlier) if path and (path / MANIFEST).exists()]
    holder = next((path for path in holders if stage_path(path, "data").exists()), None)
    if holder is None:
        return Dataset.from_source(data, config)
    manifest = read_manifest(holder)
    name = os.fspath(data) if isinstance(data, str | os.PathLike) else ""
    if name == manifest["source"] and name != "oracle" and not Path(name).expanduser().exists():
        before = workspace.saved_config(holder)
        if (before.data, before.oracle, before.data_seed) == (config.data, config.oracle, config.data_seed):
            return read_dataset(holder)
    dataset = Dataset.from_source(data, config)
    if dataset.fingerprint == manifest["fingerprint"]:
        return read_dataset(holder)
    if holder in earlier:
        raise InputError(f"{holder} was trained on other data, so its stages cannot be reused")
    return dataset
