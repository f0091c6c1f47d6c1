import shutil
from pathlib import Path

import pytest

from seqirl.cli import main

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("name", ["reproduction", "iq-learn", "frontier-tables"])
def test_a_page_s_tables_are_those_of_its_results(tmp_path, name):
    page = Path(shutil.copy(DOCS / f"{name}.md", tmp_path))
    assert main(["report", str(DOCS / "results" / name), "--out", str(page)]) == 0
    assert page.read_bytes() == (DOCS / page.name).read_bytes()
