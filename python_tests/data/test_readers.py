import json
import random
import subprocess
import sys
import unicodedata
import zipfile

import numpy as np
import pytest

from seqirl.data import DataOptions, read_texts
from seqirl.data.sentences import sentences
from seqirl.errors import InputError

LINES = ["A café costs £3, or so.", 'She said "naïve" twice', "Zoë’s plan; it failed"]
CLEAN = "\n".join(LINES) + "\n"
QUOTED = ['"' + line.replace('"', '""') + '"' for line in LINES]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_texts(tmp_path / name, DataOptions(**options))

    return read


FORMS = {
    "bom.txt": CLEAN.encode("utf-8-sig"),
    "utf16.txt": CLEAN.encode("utf-16"),
    "utf16be.txt": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "windows.txt": CLEAN.encode("cp1252"),
    "crlf.txt": CLEAN.replace("\n", "\r\n"),
    "cr.txt": CLEAN.replace("\n", "\r"),
    "blank.txt": CLEAN.replace("\n", " \t\n\n"),
    "nbsp.txt": CLEAN.replace(" ", "\xa0").replace("\n", "\xa0\n"),
    "decomposed.txt": unicodedata.normalize("NFD", CLEAN),
    "coloured.txt": CLEAN.replace("so.", "\x1b[32mso\x1b[0m."),
    "one.csv": "text\n" + "\n".join(QUOTED),
    "unquoted.csv": "text\n" + CLEAN,
    "comma.csv": "id,text\n" + "".join(f"1,{cell}\n" for cell in QUOTED),
    "semicolon.CSV": " TEXT ;score\n" + "".join(f"{cell};1,5\n;\n" for cell in QUOTED),
    "titled.csv": "Export of May\n\nid,text,,\n" + "".join(f"1,{cell},,\nid,text\n" for cell in QUOTED),
    "other.csv": "id,utterance\n" + "".join(f"1,{cell}\n" for cell in QUOTED),
    "tab.tsv": "note\ttext\n" + "".join(f'"open\t{line}\n' for line in LINES),
    "objects.jsonl": "\n\n".join(json.dumps({"id": 1, "Text": line}) for line in LINES),
    "strings.jsonl": "\n".join(map(json.dumps, LINES)),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_like_the_clean_file(read, name):
    assert read(name, FORMS[name]).texts == LINES


def test_short_odd_text_is_never_taken_for_another_encoding(read):
    rng = random.Random(0)
    for _ in range(100):
        text = "£" + "".join(rng.choices("aZ1[]=#(.é€ß’", k=rng.randrange(12)))
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
            assert read("a.txt", text.encode(encoding)).texts == [text]


def test_line_numbers_and_blank_counts(read):
    texts = read("a.txt", "a\n\n \nb\n")
    assert list(texts) == [(1, "a"), (4, "b")]
    assert texts.skipped == {"skipped_blank": 2}
    assert list(read("a.csv", 'x,y\n"a\nb",c\n,d\ne,f', column="X")) == [(2, "a b"), (5, "e")]


def test_a_zip_reads_like_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "d.zip", "w") as archive:
        archive.writestr("d/b.txt", "It cost £5. So it goes.".encode("cp1252"))
        archive.writestr("d/a.txt", "Title\n\nA wrapped\nline.")
        archive.writestr("d/logo.png", b"\x89PNG\0")
        archive.writestr("__MACOSX/d/._a.txt", b"\0\5")
        archive.extractall(tmp_path / "folder")
    for name in ("d.zip", "folder"):
        texts = read_texts(tmp_path / name)
        assert list(texts) == [(1, "Title"), (3, "A wrapped line."), (1, "It cost £5."), (1, "So it goes.")]
        assert texts.skipped["skipped_files"] == 2


@pytest.mark.parametrize(
    "expected",
    [
        ["Mr. Smith paid $1.5bn.", "Dr. J. K. Lee of the U.S. Army did not."],
        ['"Why?" he asked.', '"It is over."', "(Nobody left.)", "Really!"],
        ["See No. 5 on bbc.co.uk first.", "He said no.", "Acme Inc. shares fell."],
        ["all lower case.", "still two."],
        ["你好。", "再见。"],
    ],
)
def test_sentences(expected):
    assert [sentence.strip() for _, sentence in sentences(" ".join(expected))] == expected


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.txt", "", {}, "empty"),
        ("a.txt", " \n\n", {}, "empty"),
        ("a.csv", "text\n", {}, "empty"),
        ("a.csv", ",,\n", {}, "empty"),
        ("a.txt", bytes(range(256)), {}, "binary"),
        ("a.txt", b"ab\0cd", {}, "binary"),
        ("a.zip", "no zip", {}, "cannot read"),
        ("a.npy", "no array", {}, "npy"),
        ("a.txt", "a b", {"column": "x"}, "no columns"),
        ("a.csv", "q,a\nwhy,so\n", {}, "'q', 'a': choose one with --data.column"),
        ("a.csv", "text,smiles\nwater,O\n", {}, "--data.column"),
        ("a.csv", "q,a\nwhy,so\n", {"column": "z"}, "no column 'z'"),
        ("a.csv", "id,text\n1,a, b\n", {}, "line 2 has 3 cells"),
        ("a.csv", 'id,text\n1,a\n2,"b\n3,c\n', {}, "line 3.*quotes"),
        ("a.jsonl", '"a"\n{oops\n', {}, "line 2"),
        ("a.jsonl", '{"text": {"a": 1}}', {}, "line 1: expected text"),
    ],
)
def test_bad_files_get_one_clear_line(read, name, content, options, message):
    with pytest.raises(InputError, match=message) as error:
        read(name, content, **options)
    assert name in str(error.value) and "\n" not in str(error.value)


def test_bad_paths(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_texts(tmp_path / "missing.txt")
    with pytest.raises(InputError, match="no files"):
        read_texts(tmp_path)
    np.save(tmp_path / "objects.npy", np.array([[1], [2, 3]], dtype=object))
    with pytest.raises(InputError, match="pickled"):
        read_texts(tmp_path / "objects.npy")
    for name in ("train.txt", "test.txt"):
        (tmp_path / name).write_text("a b")
    with pytest.raises(InputError, match="ready-made splits"):
        read_texts(tmp_path)


def test_options_import_nothing_heavy():
    code = "import sys; from seqirl.data import DataOptions; assert not {'torch', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_markdown_fence_is_not_data(tmp_path):
    (tmp_path / "a.csv").write_text("```csv\nsmiles\nCCO\nC#N\n```\n")
    texts = read_texts(tmp_path / "a.csv")
    assert (texts.texts, texts.skipped["skipped_header_rows"]) == (["CCO", "C#N"], 2)


def test_stray_quotes_in_a_tsv_swallow_no_rows(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tn\n"so he said\t1\nno\t2\nit was 5"\t3\n')
    assert read_texts(tmp_path / "a.tsv").texts == ['"so he said', "no", 'it was 5"']


def test_half_an_emoji_goes(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "fine \\ud83d"}\n')
    assert read_texts(tmp_path / "a.jsonl").texts == ["fine"]
