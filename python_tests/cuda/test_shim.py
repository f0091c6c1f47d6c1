"""The shim's tests fail when a bug is planted in a copy of the kernels. SEQIRL_PLANT_BUGS=1 runs these."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
pytestmark = pytest.mark.skipif(not os.environ.get("SEQIRL_PLANT_BUGS"), reason="rebuilds the shim for each bug")


@pytest.fixture(scope="module")
def workshop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    shutil.copytree(HERE.parents[1] / "csrc", folder / "csrc")
    return folder


@pytest.mark.parametrize(
    ("source", "right", "wrong", "tests", "symptom"),
    [
        ("edit.cu", "inside = position < a.length", "inside = position <= a.length", "edits", "heap-buffer-overflow"),
        ("states.cu", "if (thread() < kRows)", "if (thread() <= kRows)", "test_states", "heap-buffer-overflow"),
        ("score.cu", "__syncthreads();  // They are pooled", "//", "test_window_scores", "AssertionError"),
        ("states.cu", "__syncthreads();", "if (warp()) __syncthreads();", "test_states", "threads diverge"),
    ],
    ids=["global index", "shared index", "removed barrier", "divergent barrier"],
)
def test_a_planted_bug_is_caught(workshop, source, right, wrong, tests, symptom):
    path = workshop / "csrc" / "cuda" / source
    original = path.read_text()
    assert original.count(right) == 1
    path.write_text(original.replace(right, wrong))
    command = [HERE / "shim" / "run", workshop / "build", HERE / "test_kernels.py", "-x", "-k", tests]
    environment = os.environ | {"CSRC": str(workshop / "csrc")}
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    path.write_text(original)
    assert run.returncode != 0
    assert symptom in run.stdout + run.stderr
