import json
import random

import pytest

from seqirl.data import DataOptions, Tokenizer, load_corpus
from seqirl.errors import InputError

PROSE = [
    'Mr. Lee said "it\'s $1.5bn (up 3%)", and left...',
    "The U.S. high-speed line costs 1,200 euros: why?",
    "नमस्ते दुनिया and/or café",
]
AWKWARD = ["<s> </s> <unk> <script> a . b . 1 , 2 : 3 ' s 's @-@ @ - < > / \ufffd İ ſ \u0301 & _", "x y"]


def fit(texts, **options):
    return load_corpus(texts, DataOptions(**options)).tokenizer


def test_words():
    tokenizer = fit(PROSE)
    assert "|".join(tokenizer.split(PROSE[0])) == 'mr|.|lee|said|"|it\'s|$|1.5bn|(|up|3|%|)|"|,|and|left|...'
    assert tokenizer.split(PROSE[2])[:2] == ["नमस्ते", "दुनिया"]
    assert [tokenizer.decode(tokenizer.encode(text)) for text in PROSE] == [text.lower() for text in PROSE]
    cased = fit(PROSE, lowercase=False)
    assert [cased.decode(cased.encode(text)) for text in PROSE] == PROSE


def test_smiles():
    assert fit(["C", "O"], tokenizer="smiles").split("Cl[C@@H]%12=cBr") == ["Cl", "[C@@H]", "%12", "=", "c", "Br"]


@pytest.mark.parametrize("cap", [12, 1000])
@pytest.mark.parametrize(
    ("kind", "texts"),
    [("word", PROSE + AWKWARD), ("character", PROSE[:2] + AWKWARD[1:]), ("smiles", ["Cl[nH]c1=O", "BrC(N)#%10B"])],
)
def test_any_sample_encodes_back_to_its_ids_after_saving(kind, texts, cap):
    original = fit(texts, tokenizer=kind, max_vocabulary=cap)
    tokenizer = Tokenizer.from_json(original.to_json())
    assert tokenizer.vocab_size == original.vocab_size <= cap
    emitted = sorted(set(range(tokenizer.vocab_size)) - {tokenizer.start_token, tokenizer.end_token})
    rng = random.Random(0)
    for _ in range(2000):
        ids = rng.choices(emitted, k=rng.randrange(8))
        assert tokenizer.encode(original.decode([*ids, tokenizer.end_token, 0])) == ids


def test_text_never_spells_a_control_token():
    tokenizer = fit(AWKWARD)
    ids = tokenizer.encode("<s> </s> <unk>", strict=True)
    assert not {tokenizer.start_token, tokenizer.end_token, tokenizer.unknown_token} & set(ids)
    assert tokenizer.pieces([*ids, *tokenizer.encode("zebra")]) == ["<s>", "</s>", "<unk>", "<unk2>"]


def test_errors():
    tokenizer = fit(PROSE)
    with pytest.raises(InputError, match="'zebra' is not in the vocabulary"):
        tokenizer.encode("the Zebra", strict=True)
    with pytest.raises(InputError, match="outside the vocabulary"):
        tokenizer.decode([-1])
    with pytest.raises(InputError, match="'5' is not"):
        Tokenizer.for_ids(5).encode("4 5")
    for damaged in ("", "[]", tokenizer.to_json()[:-9], json.dumps({"kind": "word"})):
        with pytest.raises(InputError, match="damaged"):
            Tokenizer.from_json(damaged)


def test_hugging_face_tokenizer_is_saved_whole(tmp_path):
    pytest.importorskip("tokenizers")
    vocabulary = ["[UNK]", "the", "cat", "dog", "##s", "ran", ",", ".", "unused"]
    definition = {
        "version": "1.0",
        "truncation": {"max_length": 2, "stride": 0, "strategy": "LongestFirst", "direction": "Right"},
        "added_tokens": [],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {piece: i for i, piece in enumerate(vocabulary)},
        },
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(definition))
    texts = ["the cats, the dog.", "the zebra ran"]
    corpus = load_corpus(texts, DataOptions(tokenizer=str(tmp_path)))
    assert corpus.summary()["unknown_tokens"] == 1
    (tmp_path / "tokenizer.json").unlink()
    tokenizer = Tokenizer.from_json(corpus.tokenizer.to_json())
    assert tokenizer.pieces(tokenizer.encode(texts[0])) == ["the", "cat", "##s", ",", "the", "dog", "."]
    assert [tokenizer.decode(tokenizer.encode(text)) for text in texts] == [texts[0], "the [UNK] ran"]
    assert tokenizer.encode("unused") == [tokenizer.unknown_token]
    with pytest.raises(InputError, match="did not load"):
        fit(texts, tokenizer=str(tmp_path))


@pytest.mark.parametrize(
    ("kind", "text", "position", "piece", "wanted"),
    [
        ("word", 'Mr. Lee  said "No", and left.', 3, "left", 'Mr. Lee  left "No", and left.'),
        ("word", "Lee left.", 2, "and", "Lee left and"),
        ("space", "a  b a", 2, "b", "a  b b"),
        ("character", "abca", 1, "c", "acca"),
        ("smiles", "CCl[NH]", 1, "[NH]", "C[NH][NH]"),
        ("smiles", "CBCr", 2, "r", "CBCr"),  # That would spell bromine.
        ("ids", "[11, 1, 2]", 1, "2", "[11, 2, 2]"),
    ],
)
def test_one_token_is_replaced_in_place(kind, text, position, piece, wanted):
    tokenizer = fit([text, f"{piece} {piece}"], tokenizer=kind)
    assert tokenizer.replace(text, position, tokenizer.encode(piece)[0]) == wanted


def test_one_byte_of_a_character_is_not_replaced(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    made = tokenizers.ByteLevelBPETokenizer()
    made.train_from_iterator(["the cat sees a dog"] * 9, show_progress=False)
    made.save(str(tmp_path / "tokenizer.json"))
    text = "the cat sees 犬"
    tokenizer = fit([text, "a dog"], tokenizer=str(tmp_path / "tokenizer.json"))
    dog = tokenizer.encode("a dog")[1]
    assert tokenizer.replace(text, 1, dog) == "the dog sees 犬"
    assert tokenizer.replace(text, len(tokenizer.encode(text)) - 1, dog) == text
