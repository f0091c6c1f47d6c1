import re
import tomllib

import pytest

from seqirl import Config, InputError
from seqirl.config import QUICK, read_toml


def test_toml_round_trip():
    config = Config().updated(QUICK).updated({"reward": {"windows": [2, 0], "taus": [0, 1]}, "data": {"column": 'é"'}})
    assert Config().updated(tomllib.loads(config.to_toml())) == config
    assert config.learned_rewards() == [(2, 1.0, 0.0), (0, 1.0, 1.0)]


def test_methods_name_their_windows():
    rewards = {m: Config(method=m).learned_rewards() for m in ("MLE", "PG_S_exp", "PG_L_exp", "PG_SL_exp")}
    short, long = (4, 1.0, 0.001), (0, 1.0, 1.5)
    assert rewards == {"MLE": [], "PG_S_exp": [short], "PG_L_exp": [long], "PG_SL_exp": [short, long]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"policy": {"rolouts": 2}}, "unknown setting policy.rolouts; did you mean policy.rollouts?"),
        ({"policy": 3}, "policy must be a table"),
        ({"seed": "1"}, "seed must be a whole number"),
        ({"seed": True}, "seed must be a whole number"),
        ({"method": "GAN"}, "method must be one of anchored, MLE, "),
        ({"reward": {"windows": 4}}, "reward.windows must be a list"),
        ({"reward": {"windows": [4, 4]}}, "must differ"),
        ({"reward": {"scales": [1, 2]}}, "one scale and one tau each"),
        ({"mle": {"learning_rate": float("nan")}}, "mle.learning_rate must be finite"),
        ({"mle": {"steps": -1}}, "mle.steps must be finite and at least 0"),
        ({"model": {"dropout": 1}}, "model.dropout must be from 0 to 0.99"),
        ({"evaluation": {"temperatures": [1, 0]}}, "evaluation.temperatures must be from"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        Config().updated(changes).check()


def test_bad_files_are_named(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        read_toml(tmp_path / "none.toml")
    (tmp_path / "bad.toml").write_text("seed =")
    with pytest.raises(InputError, match="not valid TOML"):
        read_toml(tmp_path / "bad.toml")
