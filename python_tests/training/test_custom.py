import pytest
import torch
import toy

import seqirl
from seqirl import InputError, UserReward
from seqirl.config import CustomOptions
from seqirl.data import Tokenizer
from seqirl.data.splitters import Splitter

LETTERS = Tokenizer(Splitter(), "abc")  # 3 is the start token and 4 the end
TOKENS = torch.tensor([[0, 1, 0, 4], [2, 4, 4, 4], [0, 1, 0, 4]])


def count_in_text(texts):
    assert len(set(texts)) == len(texts)
    return [text.count("a") for text in texts]


@pytest.mark.parametrize(("function", "input"), [(count_in_text, "text"), (lambda rows: (rows == 0).sum(1), "tokens")])
@pytest.mark.parametrize(("window", "row"), [(None, [2]), (2, [1, 1, 1]), (9, [2])])
def test_text_or_tokens_by_sequence_or_window(function, input, window, row):
    assert UserReward(function, input, window).bind(LETTERS, 4).score(TOKENS).tolist() == [row, [0] * len(row), row]


def test_it_mixes_with_a_learned_reward_in_action_values():
    generator, learned = seqirl.Generator(5, 4, 4, start_token=3, end_token=4), seqirl.PartialReward(5, 1)
    own = UserReward(count_in_text, window=1).bind(LETTERS, 4)
    values = seqirl.action_values(generator, [learned, own], TOKENS, scales=[1, 3])
    torch.testing.assert_close(values, (learned.score(TOKENS) + 3 * (TOKENS == 0)) * generator.mask(TOKENS))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda texts: 1.0, "one number for each"),
        (lambda texts: [None] * len(texts), "one number for each"),
        (lambda texts: [float("nan")] * len(texts), "returned NaN or infinity for"),
    ],
)
def test_a_faulty_reward_fails_before_any_training(tmp_path, function, message):
    with pytest.raises(InputError, match=message):
        toy.train(tmp_path / "run", rewards=[function])
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["math", "math:nothing", "no_such_module:f", "no_such_file.py:f", ".relative:f"])
def test_a_bad_name_is_an_input_error(name):
    with pytest.raises(InputError):
        UserReward.from_options(CustomOptions(name))


def test_training_follows_a_named_function_that_loading_never_imports(tmp_path):
    (tmp_path / "mine.py").write_text("def cats(texts):\n    return [float('cat' in text) for text in texts]\n")
    changes = {"custom": {"function": f"{tmp_path}/mine.py:cats", "scale": 2}, "reward": {"windows": []}}
    toy.train(tmp_path / "run", changes, base=toy.LEARNS, reuse=toy.learned_run().directory)
    (tmp_path / "mine.py").unlink()
    history = seqirl.load(tmp_path / "run").stages["policy"].history
    assert history[-1]["reward_cats"] > history[0]["reward_cats"] + 0.3
