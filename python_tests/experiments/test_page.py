import json

import pytest

from seqirl import InputError
from seqirl.experiments.page import write_page
from seqirl.experiments.study import find_studies
from seqirl.experiments.tables import tables


def write_results(directory, seed, mle, trained, published=True, steps=1):
    rows = {
        "MLE": {"oracle_nll": mle, "entropy": 6.0, "settings": {}},
        "PG_S_exp": {"oracle_nll": trained, "entropy": 3.0, "settings": {"policy.steps": steps}},
    }
    rows = {name: row | {"temperature": 1} for name, row in rows.items()}
    rows["MLE"]["sweep"] = [{"temperature": 0.5, "oracle_nll": 5.0, "entropy": 2.0}, dict(rows["MLE"])]
    results = {
        "experiment": "oracle",
        "seed": seed,
        "quick": False,
        "rows": rows,
        "cpu_seconds": dict.fromkeys(rows, 1),
        "machine": {"device": "cpu", "threads": 1},
        "data": {"fingerprint": str(published), "published": published}
        | dict.fromkeys(("train", "validation", "test", "vocabulary"), 9),
        "real": {"oracle_nll": 5.7, "entropy": 5.7},
    }
    directory.mkdir()
    (directory / "results.json").write_text(json.dumps(results))


def test_seeds_give_a_mean_a_spread_a_verdict_and_the_rival(tmp_path):
    write_results(tmp_path / "a", 0, mle=8.6, trained=5.8)
    write_results(tmp_path / "b", 1, mle=9.0, trained=6.2)
    write_results(tmp_path / "c", 0, mle=9.03, trained=1.0, published=False)
    published, seeded = (tables(study)[0].lines for study in find_studies([tmp_path, tmp_path / "a"]))
    assert published[1][:6] == ["MLE", "2", "9.03", "8.80 ± 0.28", "missed", "–"]
    assert published[2][:6] == ["PG_S_exp", "2", "6.01", "6.00 ± 0.28", "met", "5.95 ± 0.07"]
    assert seeded[2][:5] == ["PG_S_exp", "1", "6.01", "1.00", "–"]


@pytest.mark.parametrize(
    ("seed", "steps", "message"), [(0, 1, "repeats seed 0"), (1, 2, "other settings for PG_S_exp")]
)
def test_unlike_results_are_not_averaged(tmp_path, seed, steps, message):
    write_results(tmp_path / "a", 0, 9.0, 6.0)
    write_results(tmp_path / "b", seed, 9.0, 6.0, steps=steps)
    with pytest.raises(InputError, match=message):
        find_studies([tmp_path])


def test_a_page_keeps_its_own_text_and_says_what_was_not_run(tmp_path):
    write_results(tmp_path / "a", 0, 9.0, 6.0)
    page, studies = tmp_path / "page.md", find_studies([tmp_path])
    page.write_text("Mine.\n")
    with pytest.raises(InputError, match="is not a seqirl report"):
        write_page(studies, page)
    assert page.read_text() == "Mine.\n"
    page.unlink()
    write_page(studies, page)
    text = page.read_text(encoding="utf-8")
    assert "Not run: PG_L, PG_S, " in text
    page.write_text(f"Before.\n{text.replace('6.00', 'stale')}After.\n", encoding="utf-8")
    write_page(studies, page)
    assert page.read_text(encoding="utf-8") == f"Before.\n{text}After.\n"
