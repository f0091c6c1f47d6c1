import os
import subprocess
import sys
from pathlib import Path

import pytest

from seqirl import ops

LOWER = [name for name in ops.info()["simd_available"] if name != ops.info()["simd"]]


def run(simd, *arguments):
    environment = os.environ | {"SEQIRL_SIMD": simd, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("simd", LOWER)
def test_every_other_instruction_set_passes_the_ops_tests(simd):
    assert run(simd, "-c", "from seqirl import _C; print(_C.simd)").stdout.strip() == simd
    selection = ["-m", "not compiles", "-k", "not reference and not instruction_set"]
    result = run(simd, "-m", "pytest", "-q", *selection, str(Path(__file__).parent))
    assert result.returncode == 0, result.stdout


def test_an_unknown_instruction_set_is_named():
    assert "SEQIRL_SIMD is mmx, but this machine runs only: baseline" in run("mmx", "-c", "import seqirl.ops").stderr
