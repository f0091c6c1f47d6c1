import pytest

from seqirl import InputError
from seqirl.data import DataOptions, load_corpus
from seqirl.data.bbc import passages


def words(first, last):
    return " ".join(f"w{i}" for i in range(first, last))


def test_short_sentences_are_filled_and_long_ones_cut():
    article = f"Title.\n\nIt cost $1.5bn, or 1,000 each. {words(0, 30)}.\n\n{words(30, 55)}. Too short."
    assert list(passages(article)) == [(3, f"it cost $1 . 5bn , or 1 ,000 each . {words(0, 9)}"), (5, words(30, 50))]


def test_only_business_and_tech_are_read_and_rows_have_no_end(tmp_path):
    for i, topic in enumerate(["business", "tech", "sport"]):
        (tmp_path / "bbc" / topic).mkdir(parents=True)
        (tmp_path / "bbc" / topic / "001.txt").write_text(f"Title\n\n{words(10 * i, 10 * i + 25)}.\n")
    corpus = load_corpus(tmp_path, DataOptions(format="bbc"))
    assert (corpus.summary()["sequences"], corpus.length, corpus.tokenizer.vocab_size) == (2, 20, 30)
    assert corpus.tokenizer.end_token is None
    assert corpus.summary()["examples"] == [words(0, 20), words(10, 30)]
    with pytest.raises(InputError, match="is not the BBC corpus"):
        load_corpus(tmp_path / "bbc" / "sport", DataOptions(format="bbc"))
