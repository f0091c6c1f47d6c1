import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from seqirl.data import DataOptions, load_corpus
from seqirl.errors import InputError

SHARED = Path(__file__).parents[3] / "shared/data"


def texts(corpus, *splits):
    splits = splits or (corpus.train, corpus.validation)
    return [corpus.tokenizer.decode(row) for split in splits for row in split.padded()]


@pytest.mark.parametrize("seed", range(20))
def test_the_split_loses_nothing_and_shares_nothing(seed):
    rng = random.Random(seed)
    lines = ["a b", "b a"] + [" ".join(rng.choices("abc", k=rng.randint(1, 4))) for _ in range(seed**2)]
    corpus = load_corpus(lines, DataOptions(tokenizer="word", held_out=rng.uniform(0.01, 0.99)), seed)
    train, validation = texts(corpus, corpus.train), texts(corpus, corpus.validation)
    assert train and validation and not set(train) & set(validation)
    assert Counter(train + validation) == Counter(lines)
    summary = json.loads(json.dumps(corpus.summary()))
    assert summary["sequences"] == len(lines)
    assert summary["tokens"] == sum(len(line.split()) for line in lines)
    assert summary["duplicates"] == len(lines) - len(set(lines))


def test_the_seed_chooses_the_split_and_a_dominant_line_stays_in_training():
    lines = [f"line {i}" for i in range(50)] + ["the same"] * 50
    held = [texts(corpus, corpus.validation) for corpus in (load_corpus(lines, seed=seed) for seed in (0, 0, 1))]
    assert held[0] == held[1] != held[2]
    assert [len(rows) for rows in held] == [10, 10, 10]


def test_padding_and_counts():
    corpus = load_corpus(["a a b", "a", "b a", "c c c c"], seed=0)
    split, end = corpus.train, corpus.tokenizer.end_token
    rows = [[*corpus.tokenizer.encode(text), end] for text in texts(corpus, split)]
    assert corpus.length == 5 and corpus.test is None
    assert split.lengths.tolist() == [len(row) for row in rows]
    assert split.padded(torch.tensor([2, 0]), 7).tolist() == [(rows[i] + [end] * 7)[:7] for i in (2, 0)]
    assert split.padded(torch.tensor([1]), 1).tolist() == [rows[1][:1]]
    assert split.padded([], 3).shape == (0, 3) and split.padded().dtype == torch.int64
    counts = Counter(token for row in rows for token in row)
    assert split.token_counts().tolist() == [counts[i] for i in range(corpus.tokenizer.vocab_size)]


def test_fixed_length_ids_are_kept_as_they_are(tmp_path):
    ids = np.random.default_rng(0).permutation(60).reshape(20, 3)
    np.save(tmp_path / "ids.npy", ids.astype(np.uint8))
    np.savetxt(tmp_path / "ids.txt", ids, fmt="%d")
    (tmp_path / "ids.jsonl").write_text("\n".join(json.dumps({"input_ids": row}) for row in ids.tolist()))
    for source in (ids, torch.tensor(ids), ids.tolist(), list(ids), *tmp_path.iterdir()):
        corpus = load_corpus(source)
        assert (corpus.tokenizer.vocab_size, corpus.tokenizer.start_token, corpus.tokenizer.end_token) == (60, 0, None)
        assert sorted(corpus.train.tolist() + corpus.validation.tolist()) == sorted(ids.tolist())
    with pytest.raises(InputError, match="cannot be padded"):
        corpus.train.padded(length=4)


def test_ragged_ids_get_new_start_and_end_tokens():
    corpus = load_corpus([[0, 4], [2]])
    assert (corpus.tokenizer.vocab_size, corpus.tokenizer.start_token) == (7, 5)
    assert sorted(corpus.train.tolist() + corpus.validation.tolist()) == [[0, 4, 6], [2, 6]]


@pytest.mark.parametrize(
    ("content", "kind"),
    [("SMILES\nCCl\nCO", "smiles"), ("text\nanna\nbob", "character"), ("text\n0123\n456", "character")],
)
def test_automatic_tokenizer(tmp_path, content, kind):
    (tmp_path / "a.csv").write_text(content)
    summary = load_corpus(tmp_path / "a.csv").summary()
    assert (summary["tokenizer"], summary["examples"]) == (kind, content.split()[1:])


def test_the_vocabulary_cap_keeps_the_commonest():
    corpus = load_corpus(["a a b", "a b c", "a b d", "a c"], DataOptions(max_vocabulary=5))
    assert sorted(texts(corpus)) == ["a <unk>", "a a b", "a b <unk>", "a b <unk>"]
    assert (
        corpus.summary().items() >= {"vocabulary": 5, "unknown_tokens": 3, "unknown_types": 2, "duplicates": 1}.items()
    )


def test_long_sequences():
    lines = ["a b", "b a", "a b c d e"]
    with pytest.raises(InputError, match=r"line 3 has 6 tokens.*limit of 3"):
        load_corpus(lines, DataOptions(max_length=3))
    skipped = load_corpus(lines, DataOptions(max_length=3, overlong="skip"))
    assert sorted(texts(skipped)) == lines[:2] and skipped.summary()["skipped_too_long"] == 1
    cut = load_corpus(lines, DataOptions(max_length=3, overlong="cut"))
    end = cut.tokenizer.end_token
    assert sorted(cut.train.tolist() + cut.validation.tolist()) == [[0, 1, 2], [0, 1, end], [1, 0, end]]
    assert cut.summary().items() >= {"cut_sequences": 1, "cut_tokens": 2}.items()
    documents = load_corpus(["One here. Two here. " + "Long " * 64], DataOptions(format="documents"))
    assert documents.summary().items() >= {"sequences": 2, "skipped_too_long": 1, "max_length": 64}.items()


def test_own_splits_are_kept_and_add_no_vocabulary(tmp_path):
    (tmp_path / "v.txt").write_text("ab\nax\n")
    (tmp_path / "t.txt").write_text("bbbb\n")
    corpus = load_corpus(["ab"], DataOptions(validation=str(tmp_path / "v.txt"), test=str(tmp_path / "t.txt")))
    assert texts(corpus, corpus.train, corpus.validation, corpus.test) == ["ab", "ab", "a\ufffd", "bbbb"]
    expected = {"length": 5, "unknown_tokens": 1, "validation_also_in_train": 1, "test_also_in_train": 0}
    assert corpus.summary().items() >= expected.items()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ([], {}, "empty"),
        (["a b", "A  b"], {}, "too small to split"),
        ([[1, -2], [3, 4]], {}, "'-2'"),
        ([[1, 10**12], [3, 4]], {}, "limit of 65536"),
        (np.ones((3, 2)), {}, "integer ids"),
        (np.arange(5), {}, "row of integer ids"),
        (None, {}, "must be a path"),
        (["a b", "c"], {"tokenizer": "ids"}, "whole numbers"),
        (["a b c", "c d e"], {"max_length": 2, "overlong": "skip"}, "no sequence"),
        (["a", "b"], {"held_out": 1}, "held_out"),
        (["a", "b"], {"format": "xml"}, "format must be"),
    ],
)
def test_bad_data(source, options, message):
    with pytest.raises(InputError, match=message):
        load_corpus(source, DataOptions(**options))


@pytest.mark.skipif(not SHARED.exists(), reason="needs the real data")
def test_real_data():
    molecules = load_corpus(SHARED / "smiles/qm9_5k.csv")
    assert sorted(texts(molecules)) == sorted((SHARED / "smiles/qm9_5k.csv").read_text().split()[1:])
    news = load_corpus(SHARED / "bbc.zip")
    assert "timewarner said fourth quarter sales rose 2% to $11.1bn from $10.9bn." in news.summary()["examples"]
    for row in news.validation.tolist():
        assert news.tokenizer.encode(news.tokenizer.decode(row)) == row[:-1]
