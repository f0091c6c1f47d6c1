"""The settings of a run: one typed definition for flags, TOML files and Python. Imports nothing heavy."""

import dataclasses
import difflib
import math
import os
import tomllib
import types
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import tomli_w

from seqirl.data.options import DataOptions
from seqirl.errors import InputError

Method = Literal["anchored", "MLE", "PG_S_exp", "PG_L_exp", "PG_SL_exp", "PG_S", "PG_L", "PG_SL", "iq"]
Settings = TypeVar("Settings")

WHOLE = 0
"""The window that spans the longest sequence."""
FALSE_ALARMS = 0.05
"""The share of real sequences in which repair finds a fault, unless it is told another."""
_METHOD_WINDOWS = {"PG_S": (4,), "PG_L": (WHOLE,), "PG_SL": (4, WHOLE)}
_POLICY = {"steps": 500, "learning_rate": 0.001, "check_every": 10, "min_entropy": 0.6}
_ANCHORED_POLICY = {"steps": 800, "learning_rate": 0.002, "check_every": 200, "min_entropy": 0.2}


@dataclass(frozen=True)
class OracleOptions:
    """The data that an oracle makes, when DATA is `oracle` or an oracle's file."""

    sequences: int = 10_000
    """Training sequences. A tenth as many are drawn for validation, and again for the test."""
    length: int = 20
    """Tokens in each sequence."""
    vocab_size: int = 5_000
    """The built-in oracle's vocabulary."""
    width: int = 32
    """The built-in oracle's embedding and hidden size."""


@dataclass(frozen=True)
class ModelOptions:
    """The generator."""

    embed_dim: int | None = None
    """Unset: 64, or an oracle's own."""
    hidden_dim: int | None = None
    """Unset: 64, or an oracle's own; on an encoder, 32."""
    num_layers: int = 1
    """LSTM layers."""
    dropout: float = 0.2
    """On the embedding and the LSTM's output, in MLE steps only."""
    embedding_dropout: float | None = None
    """If set, it takes the place of `dropout` on the embedding."""
    prior: float = 0.0
    """For MLE, the precision of a Gaussian prior on the LSTM's embedding and output weights. Unlike weight decay, it
    holds rare tokens more than common ones."""
    frequency_bias: bool = True
    """Whether the output bias starts at the tokens' frequencies, and not at random."""
    pretrained: str | None = None
    """A Hugging Face causal language model, by name or folder, to fine-tune in place of the LSTM, by MLE or iq."""
    encoder: str | None = None
    """A BERT-style encoder, by name or folder. In place of the LSTM, two Q-networks learn on its frozen states: by
    online IQ-Learn, or with the method MLE by behavioural cloning. A step is then an episode."""

    @property
    def source(self) -> str | None:
        """The Hugging Face model whose tokenizer reads the data."""
        return self.pretrained or self.encoder


@dataclass(frozen=True)
class Schedule:
    """How one stage is optimised."""

    steps: int | None = None
    """The most updates. Unset: 1,500, or three passes over the data if that is more."""
    learning_rate: float | None = None
    """AdamW's. Unset: 0.01 for the LSTM, 0.0015 on an encoder and 0.0001 for a pretrained model."""
    anneal: bool = True
    """Whether the learning rate falls to 0 over the second half of the steps."""
    weight_decay: float = 0.0
    """AdamW's."""
    check_every: int = 100
    """Steps between checks, each of which validates, logs and saves."""
    patience: int = 4
    """Stop after this many checks without a new best; 0 never stops early."""
    keep: Literal["best", "last"] = "best"
    """Which check's weights the stage keeps, among those above its floor."""


@dataclass(frozen=True)
class MleOptions(Schedule):
    """Pre-training by maximum likelihood. The best check has the lowest validation NLL."""

    weight_decay: float = 0.1
    average: float = 0.0
    """If above 0, the LSTM's weights are a running average that decays by this factor a step, such as 0.998. That takes
    the place of annealing."""


@dataclass(frozen=True)
class IqOptions(MleOptions):
    """IQ-Learn, which takes the place of MLE. The best check has the lowest validation NLL."""

    gamma: float = 0.9
    """The discount γ."""
    alpha: float = 100.0
    """α: the squared reward weighs 1 / 4α, so a large one tends to MLE."""
    agent_share: float = 0.0
    """How many of the generator's own samples join each batch, as a share of its size. 0 is offline."""


@dataclass(frozen=True)
class ReplayOptions:
    """Training on an encoder's states. The agent draws `batch_size` episodes at a time."""

    memory: int = 50_000
    """Transitions in the expert's replay buffer, and in the agent's."""
    transitions: int = 64
    """How many an update draws from each buffer, in each process."""
    updates: int = 1
    """Updates after each episode."""
    temperature: float = 1.0
    """T of the policy softmax(Q / T)."""
    target_entropy: float | None = None
    """If set, IQ-Learn moves T toward this entropy per token."""
    target_rate: float = 0.05
    """How far the target copy moves toward the Q-networks after each update."""
    epsilon: float = 0.001
    """AdamW's. With the usual 1e-8, it pushes down at full speed every action that the buffer lacks."""


@dataclass(frozen=True)
class RewardOptions(Schedule):
    """Reward training before policy gradient. The best check has the lowest validation loss."""

    learning_rate: float = 0.003
    """AdamW's."""
    windows: tuple[int, ...] | None = None
    """One reward for each; 0 is the whole sequence. Unset: the method's, S being 4 and L being 0."""
    scales: tuple[float, ...] | None = None
    """Each reward's weight α. Unset: 1."""
    taus: tuple[float, ...] | None = None
    """Each reward's τ. Unset: 0.001 for windows of 1 to 9, else 1.5. Adversarial rewards have none."""
    edit_rate: float | None = None
    """The share of tokens changed in a fake. Unset: 0.15, or 0.25 for an oracle."""
    edits: Literal["auto", "uniform", "frequency"] = "auto"
    """How replacements are drawn. auto is frequency, or uniform for an oracle."""
    filters: float = 0.25
    """The number of filters, as a multiple of the paper's."""


@dataclass(frozen=True)
class AdversarialOptions:
    """PG_S, PG_L and PG_SL: rewards are pre-trained against the MLE model, then updated in turn with the generator."""

    l2: float = 0.01
    """λ, which weighs half the squared norm of each reward's output layer, as in SeqGAN."""
    reward_steps: int = 1
    """Updates of each reward after each update of the generator."""
    learning_rate: float = 0.0001
    """AdamW's, for those updates."""
    edited_share: float = 0.0
    """The share of the fakes that are edited experts, and not the generator's samples."""


@dataclass(frozen=True)
class AnchorOptions:
    """The weights in the objective of the method `anchored`. Learned rewards are no part of it."""

    kl: float = 0.1
    """The cost of each state's KL divergence from the MLE model."""
    sharpness: float = 0.5
    """The cost of entropy, as a share of `kl`. Alone, it tempers whole sequences at 1 - sharpness."""
    support: float = 1.0
    """The reward for windows that are common in the data."""
    crowding: float = 0.85
    """The cost of windows that are common in recent samples. It is the dial between quality and variety."""
    imitation: float = 0.15
    """The weight of the data's log-likelihood, which keeps rare patterns alive."""
    stutter: float = 0.2
    """The cost of repeating nearby tokens more than the data does."""
    copying: float = 2.0
    """The cost of repeating whole rows, of the data or of recent samples, more than the MLE model does."""


@dataclass(frozen=True)
class PolicyOptions(Schedule):
    """Policy gradient. The best check has the highest reward, or BLEU, above the diversity floor."""

    steps: int | None = None
    """The most updates. Unset: 800 for anchored, else 500."""
    learning_rate: float | None = None
    """AdamW's. Unset: 0.002 for anchored, else 0.001."""
    anneal: bool = False
    """Whether the learning rate falls to 0 over the second half of the steps. For anchored it always does."""
    check_every: int | None = None  # type: ignore[assignment]
    """Steps between checks. Unset: 200 for anchored, else 10."""
    patience: int = 6
    rollouts: int = 4
    """Continuations of each prefix."""
    discount: float | None = None
    """γ of Eq. 4, in which all later windows count. Unset: Eq. 5, with those alone that hold the token."""
    final_edit_rate: float | None = None
    """If set, expert-based rewards go on learning in turn with the generator, as their edit rate falls to this."""
    entropy_weight: float = 0.0
    """β of the entropy term. It spreads probability over all tokens, good or bad."""
    late_entropy_weight: float | None = None
    """β in the second half of the steps. Unset: it stays the same."""
    baseline: bool = True
    """Whether the other samples' mean action value is subtracted, which lowers the gradient's variance."""
    length_weight: float = 1.0
    """The weight of the term that holds sample lengths to the data's."""
    select: Literal["reward", "bleu", "latest"] = "reward"
    """What the best check has most of: the mean reward, BLEU-4 on the validation split, or steps. Where the reward
    moves, as it does for anchored and adversarial methods, `reward` means `latest`."""
    min_entropy: float | None = None
    """The floor on entropy per token, as a share of the MLE model's. Unset: 0.2 for anchored, else 0.6."""
    min_distinct: float = 0.95
    """The floor on distinct samples, as a share of the MLE model's."""
    max_length_drift: float = 0.1
    """How much further than the MLE model's the mean length may lie from the data's, as a share of the data's."""

    def entropy_weight_at(self, progress: float) -> float:
        """β after this share of the steps."""
        return self.entropy_weight if self.late_entropy_weight is None or progress < 0.5 else self.late_entropy_weight


@dataclass(frozen=True)
class CustomOptions:
    """Your own reward, mixed with the learned ones."""

    function: str | None = None
    """module:function or file.py:function. It takes a batch and returns one score for each item."""
    input: Literal["text", "tokens"] = "text"
    """Whether it takes a list of strings or an int64 tensor of padded rows."""
    window: int | None = None
    """Unset: the items are whole sequences. Otherwise they are runs of this many tokens."""
    scale: float = 1.0
    """Its weight beside the learned rewards, which score from 0 to 1."""


@dataclass(frozen=True)
class EvaluationOptions:
    """The figures at each policy-gradient check and at the end."""

    samples: int = 1_000
    """Samples behind each final figure. Checks draw half as many."""
    temperatures: tuple[float, ...] = (0.5, 0.75, 1.25)
    """The quality-diversity sweep, besides 1."""


@dataclass(frozen=True)
class Config:
    """Everything that decides a run's result, besides its data."""

    method: Method = "anchored"
    """MLE alone, or then policy gradient (PG): anchored to the MLE model, or on a short (S) or long (L) reward, or on
    both. With _exp the rewards are expert-based, and without it adversarial: PG_L is SeqGAN. iq is IQ-Learn."""
    seed: int = 0
    """Seeds the weights, batches and samples."""
    data_seed: int = 0
    """Seeds the held-out split, or the oracle and its sequences."""
    batch_size: int = 40
    """Sequences in each update, over all processes."""
    data: DataOptions = field(default_factory=DataOptions)
    oracle: OracleOptions = field(default_factory=OracleOptions)
    model: ModelOptions = field(default_factory=ModelOptions)
    mle: MleOptions = field(default_factory=MleOptions)
    iq: IqOptions = field(default_factory=IqOptions)
    replay: ReplayOptions = field(default_factory=ReplayOptions)
    reward: RewardOptions = field(default_factory=RewardOptions)
    adversarial: AdversarialOptions = field(default_factory=AdversarialOptions)
    policy: PolicyOptions = field(default_factory=PolicyOptions)
    anchor: AnchorOptions = field(default_factory=AnchorOptions)
    custom: CustomOptions = field(default_factory=CustomOptions)
    evaluation: EvaluationOptions = field(default_factory=EvaluationOptions)

    def updated(self, changes: Mapping[str, Any]) -> "Config":
        """A copy with nested changes, such as {"policy": {"steps": 50}}. An unknown key or wrong type is an error."""
        return _updated(self, changes, "")

    def completed(self) -> "Config":
        """A copy in which the unset values of `policy` are the method's."""
        defaults = _ANCHORED_POLICY if self.method == "anchored" else _POLICY
        unset = {name: value for name, value in defaults.items() if getattr(self.policy, name) is None}
        return self.updated({"policy": unset})

    def flat(self) -> dict[str, Any]:
        """Every setting under its dotted name."""
        return _flatten(dataclasses.asdict(self))

    def to_toml(self) -> str:
        """TOML has no null, so unset values are left out."""
        return tomli_w.dumps(dataclasses.asdict(self, dict_factory=lambda kv: {k: v for k, v in kv if v is not None}))

    @property
    def is_adversarial(self) -> bool:
        return self.method in _METHOD_WINDOWS

    @property
    def has_policy_gradient(self) -> bool:
        return self.method not in ("MLE", "iq")

    def learned_rewards(self) -> list[tuple[int, float, float]]:
        """The window, scale and τ of each reward to train."""
        if not self.has_policy_gradient:
            return []
        options = self.reward
        usual = _METHOD_WINDOWS["PG_S" if self.method == "anchored" else self.method.removesuffix("_exp")]
        windows = usual if options.windows is None else options.windows
        scales = options.scales or [1.0] * len(windows)
        taus = options.taus or [0.001 if 0 < window < 10 else 1.5 for window in windows]
        if self.is_adversarial:
            taus = [0.0] * len(windows)  # Eq. 8 is then plain cross-entropy.
        if not len(set(windows)) == len(windows) == len(scales) == len(taus):
            raise InputError(f"reward.windows {list(windows)} must differ, and have one scale and one tau each")
        return list(zip(windows, scales, taus, strict=True))

    def check(self) -> None:
        """Raise InputError for the first value of the wrong type or out of range."""
        Config().updated(dataclasses.asdict(self))
        for name, setting in self.flat().items():
            least, most = _RANGES.get(name) or _RANGES.get(name.rpartition(".")[2], (0, math.inf))
            for value in setting if isinstance(setting, tuple | list) else [setting]:
                if isinstance(value, int | float) and not (least <= value <= most and math.isfinite(value)):
                    allowed = f"from {least:g} to {most:g}" if most < math.inf else f"finite and at least {least:g}"
                    raise InputError(f"{name} must be {allowed}, not {value}")
        self.learned_rewards()
        if self.model.pretrained and self.model.encoder:
            raise InputError("model.pretrained and model.encoder exclude each other")
        if self.model.source and self.method not in ("MLE", "iq"):
            raise InputError(f"{self.method} needs the LSTM generator: for {self.model.source}, set --method iq or MLE")
        if self.model.prior and (self.model.source or self.method == "iq"):
            raise InputError("model.prior is for training the LSTM generator by MLE")
        averaged = (self.iq if self.method == "iq" else self.mle).average
        if self.model.source and (averaged or self.model.embedding_dropout is not None):
            raise InputError("averaged weights and model.embedding_dropout are for the LSTM generator")
        if self.policy.final_edit_rate and not (self.method.endswith("_exp") and self.adversarial.reward_steps):
            raise InputError("policy.final_edit_rate needs a method such as PG_S_exp, and adversarial.reward_steps")
        if self.adversarial.edited_share and not self.is_adversarial:
            raise InputError("adversarial.edited_share is for the methods PG_S, PG_L and PG_SL")
        if self.model.source and self.data.tokenizer != "auto":
            raise InputError(f"{self.model.source} brings its own tokenizer: leave data.tokenizer unset")


# By full or last name. Other numbers are at least 0.
_RANGES = {
    **dict.fromkeys(("seed", "data_seed", "scale", "scales"), (-math.inf, math.inf)),
    **dict.fromkeys(("length", "width", "embed_dim", "hidden_dim", "num_layers"), (1, math.inf)),
    **dict.fromkeys(("check_every", "rollouts", "window", "memory", "transitions", "updates"), (1, math.inf)),
    **dict.fromkeys(("batch_size", "sequences", "vocab_size"), (2, math.inf)),
    **dict.fromkeys(("min_entropy", "min_distinct", "gamma", "target_rate", "edited_share"), (0, 1)),
    **dict.fromkeys(("alpha", "epsilon"), (1e-12, math.inf)),
    "temperature": (0.05, 20),
    **dict.fromkeys(("dropout", "embedding_dropout", "sharpness"), (0, 0.99)),
    "average": (0, 0.99999),
    **dict.fromkeys(("edit_rate", "final_edit_rate", "discount"), (0.001, 1)),
    "filters": (0.01, 100),
    "samples": (4, math.inf),
    "temperatures": (0.001, 1000),
}

QUICK: dict[str, Any] = {
    "oracle": {"sequences": 1_000, "vocab_size": 200},
    "model": {"embed_dim": 16, "hidden_dim": 16},
    "mle": {"steps": 60, "check_every": 30},
    "iq": {"steps": 60, "check_every": 30},
    "reward": {"steps": 40, "check_every": 20, "filters": 0.1},
    "policy": {"steps": 6, "check_every": 3, "rollouts": 2},
    "evaluation": {"samples": 100, "temperatures": [0.5]},
}
"""What --quick changes: enough to try every stage in seconds, and too little to learn much."""


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A file's settings, for Config.updated."""
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= _flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def _updated(settings: Settings, changes: Any, prefix: str) -> Settings:
    if not isinstance(changes, Mapping):
        raise InputError(f"{prefix[:-1]} must be a table of settings, not {changes!r}")
    hints, values = get_type_hints(type(settings)), {}
    for spelling, value in changes.items():
        key = spelling.replace("-", "_")
        if key not in hints:
            close = difflib.get_close_matches(prefix + key, [*Config().flat(), *get_type_hints(Config)], 1)
            raise InputError(f"unknown setting {prefix}{spelling}" + (f"; did you mean {close[0]}?" if close else ""))
        if dataclasses.is_dataclass(hints[key]):
            values[key] = _updated(getattr(settings, key), value, f"{prefix}{key}.")
        else:
            values[key] = _typed(value, hints[key], prefix + key)
    return dataclasses.replace(settings, **values)  # type: ignore[type-var]


def _typed(value: Any, hint: Any, name: str) -> Any:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is types.UnionType:  # always X | None
        return None if value is None else _typed(value, arguments[0], name)
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(_typed(item, arguments[0], name) for item in value)
    if hint is float and isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    if type(value) is hint or (origin is Literal and value in arguments):
        return value
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "a string", tuple: "a list"}
    wanted = f"one of {', '.join(arguments)}" if origin is Literal else words[origin or hint]
    raise InputError(f"{name} must be {wanted}, not {value!r}")
