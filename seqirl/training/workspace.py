"""Prepare a run directory for training: new, resumed, overwritten, or with stages from an earlier run."""

import contextlib
import dataclasses
import json
import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from seqirl.config import Config, read_toml
from seqirl.errors import InputError
from seqirl.run import directory as run
from seqirl.run.dataset import Dataset
from seqirl.run.files import PARTIAL, write_atomically, write_json
from seqirl.run.weights import StageFile
from seqirl.training.custom import UserReward
from seqirl.training.stages.rewards import reward_name

_INHERITED = ("seed", "data_seed", "batch_size", "data", "oracle", "model", "mle", "replay", "reward")
# Settings that stored recipes may lack. A recipe names them only where they are used, so that those still compare.
_OPTIONAL = {
    "model": ("embedding_dropout", "prior"),
    "mle": ("average",),
    "iq": ("average",),
    "adversarial": ("edited_share",),
    "policy": ("discount", "final_edit_rate"),
}


def saved_config(directory: Path) -> Config:
    run.read_manifest(directory)
    if not (directory / run.CONFIG).exists():
        raise InputError(f"{directory / run.CONFIG} is missing")
    return Config().updated(read_toml(directory / run.CONFIG))


def starting_config(out: Path, resume: bool, reuse: Path | None) -> Config:
    """The settings that the user's own go on top of: the resumed run's, those of reused stages, or the defaults."""
    if resume and (out / run.CONFIG).exists():
        return saved_config(out)
    if reuse is not None:
        earlier = saved_config(reuse)
        inherited = Config(**{name: getattr(earlier, name) for name in _INHERITED})
        of_the_method = dict.fromkeys(("windows", "scales", "taus"))
        return inherited.updated({"reward": of_the_method, "evaluation": {"samples": earlier.evaluation.samples}})
    return Config()


def recipes(config: Config, fingerprint: str, own: Sequence[UserReward]) -> dict[str, Any]:
    """For each stage in turn, all that decides its weights besides the seed."""
    settings, defaults = dataclasses.asdict(config), dataclasses.asdict(Config())
    for section, names in _OPTIONAL.items():
        for name in names:
            if settings[section][name] == defaults[section][name]:
                del settings[section][name]
    shared = {"data": fingerprint, "batch_size": config.batch_size, "samples": config.evaluation.samples}
    model = shared | {"model": settings["model"]} | ({"replay": settings["replay"]} if config.model.encoder else {})
    stages = {"iq": model | settings["iq"]} if config.method == "iq" else {"mle": model | {"mle": settings["mle"]}}
    common = {key: value for key, value in settings["reward"].items() if key not in ("windows", "scales", "taus")}
    against = {"against": stages["mle"], "l2": config.adversarial.l2} if config.is_adversarial else {}
    if against and config.adversarial.edited_share:
        against["edited_share"] = config.adversarial.edited_share
    for window, _, tau in config.learned_rewards():
        stages[reward_name(window)] = shared | {"reward": common, "window": window, "tau": tau} | against
    if config.has_policy_gradient:
        rewards = [*config.learned_rewards(), *(_described(reward) for reward in own)]
        stages["policy"] = {"from": dict(stages), "policy": settings["policy"], "rewards": rewards}
        if config.is_adversarial or config.policy.final_edit_rate:
            stages["policy"]["adversarial"] = settings["adversarial"]
        if config.method == "anchored":
            stages["policy"]["anchor"] = settings["anchor"]
    return json.loads(json.dumps(stages))


def refuse_to_overwrite(out: Path, resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise InputError("--resume and --overwrite exclude each other: to continue a run, drop --overwrite")
    manifest = out / run.MANIFEST
    if resume and manifest.exists():
        run.read_manifest(out)
    elif manifest.exists() and b'"tokenizer_sha256"' in manifest.read_bytes():  # Other tools write a run.json too.
        if not overwrite:
            raise InputError(f"{out} already holds a run: add --resume to continue it, or --overwrite to replace it")
    elif out.exists() and (not out.is_dir() or any(path.suffix != PARTIAL for path in out.iterdir())):
        raise InputError(f"{out} exists and is not a run: choose a new or empty directory")


@contextlib.contextmanager
def exclusive(out: Path) -> Iterator[None]:
    """Create the directory, and keep other training out of it. The lock ends with the process, however that ends."""
    out.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(out, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another process is training in {out}") from None
            except OSError:
                pass  # Some network file systems have no locks.
        yield


def clear(out: Path) -> None:
    """Remove a run's own files and no others. The manifest goes last, so that a half-cleared run is still a run."""
    names = (run.RESULTS, run.REPORT, run.METRICS, run.CONFIG, run.TOKENIZER)
    stages = ["policy", *(path.stem for path in out.glob("reward-*.safetensors")), "mle", "iq", "data", "oracle"]
    shutil.rmtree(out / run.TENSORBOARD, ignore_errors=True)
    for path in (
        *(run.stage_path(out, stage) for stage in stages),
        *(out / name for name in names),
        out / run.MANIFEST,
    ):
        path.unlink(missing_ok=True)


def create(out: Path, source: str, dataset: Dataset, config: Config, own: Sequence[UserReward]) -> None:
    """Write whichever of a run's first files are missing, after checking that those present describe this run."""
    tokenizer = dataset.corpus.tokenizer.to_json()
    manifest = {
        "format": run.FORMAT,
        "method": config.method,
        "source": source,
        "fingerprint": dataset.fingerprint,
        "tokenizer_sha256": run.text_checksum(tokenizer),
        "length": dataset.corpus.length,
        "generators": {"iq": "iq"}
        if config.method == "iq"
        else {"MLE": "mle"} | ({config.method: "policy"} if config.has_policy_gradient else {}),
        "rewards": {reward_name(window): scale for window, scale, _ in config.learned_rewards()},
        "user_rewards": [_described(reward) for reward in own],
    }
    if (out / run.CONFIG).exists() or run.stage_path(out, "data").exists():
        before = saved_config(out).flat()
        for name, value in Config().updated(dataclasses.asdict(config)).flat().items():
            if value != before[name]:
                change = f"{out} was started with {name} = {before[name]}, not {value}"
                raise InputError(f"{change}: to change a setting, train a new run with --reuse {out}")
        saved = run.read_manifest(out)
        for key, words in (("fingerprint", "other data"), ("user_rewards", "other rewards of your own")):
            if saved.get(key) != manifest[key]:
                raise InputError(f"{out} was started with {words}, so it cannot be resumed with these")
    else:
        write_json(out / run.MANIFEST, manifest)
        write_atomically(out / run.CONFIG, config.to_toml())
    if not run.stage_path(out, "data").exists():
        write_atomically(out / run.TOKENIZER, tokenizer)
        dataset.write(out)


def copy_stages(earlier: Path, out: Path, wanted: dict[str, Any], seed: int) -> list[str]:
    """Copy the finished stages that this run would only train again. Returns their names."""
    copied = []
    for name, recipe in wanted.items():
        source, target = run.stage_path(earlier, name), run.stage_path(out, name)
        if source.exists() and not target.exists():
            stage = StageFile.read(source)
            if stage.finished and stage.recipe == recipe and stage.seed == seed:
                stage.write(target)
                copied.append(name)
    return copied


def _described(reward: UserReward) -> dict[str, Any]:
    return {"name": reward.name, "input": reward.input, "window": reward.window, "scale": reward.scale}
