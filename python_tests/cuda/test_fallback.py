"""Where the CUDA kernels cannot be built or run, seqirl goes on without them and says why."""

import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from seqirl import _C
from seqirl.ops import backend

ROOT = Path(__file__).parents[2]


def test_a_device_without_kernels_takes_the_reference_and_says_so_once(monkeypatch):
    monkeypatch.setattr(backend, "_cuda_verdicts", {})
    monkeypatch.setattr(backend, "_cuda_obstacle", lambda index: "the driver is too old")
    with FakeTensorMode():
        tensor = torch.empty(1, device="cuda:0")
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert not backend.fused(tensor)
        assert not backend.fused(tensor)
    assert len(seen) == 1
    assert "cuda:0" in str(seen[0].message)
    assert "the driver is too old" in str(seen[0].message)


def test_choosing_a_path_does_not_break_a_compiled_graph(monkeypatch):
    monkeypatch.setattr(backend, "_cuda_verdicts", {})
    monkeypatch.setattr(backend, "_cuda_obstacle", lambda index: os.getpid() and "")  # Cannot be traced.
    choose = torch.compile(lambda x: x + backend._kernels_run_on(0), fullgraph=True, backend="eager")
    assert choose(torch.zeros(())) == 1


def test_the_module_says_why_it_cannot_use_a_device():
    assert ("CUDA error" if _C.cuda_architectures else _C.cuda_build) in _C.cuda_obstacle(10_000)


def configure(tmp_path, nvcc, mode):
    """Run cmake/cuda.cmake in a project of its own, with this script as nvcc."""
    (tmp_path / "nvcc").write_text(f"#!/bin/sh\n{nvcc}\n")
    (tmp_path / "nvcc").chmod(0o755)
    lines = ["cmake_minimum_required(VERSION 3.24)", "project(test NONE)", f'include("{ROOT}/cmake/cuda.cmake")']
    (tmp_path / "CMakeLists.txt").write_text("\n".join(lines))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    cmake = shutil.which("cmake", path=path) or pytest.skip("needs CMake")
    environment = {"PATH": path, "CUDACXX": str(tmp_path / "nvcc"), "SEQIRL_CUDA": mode}
    command = [cmake, "-GNinja", "-S", tmp_path, "-B", tmp_path / "build"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("nvcc", "mode", "reason"),
    [
        ("exit 1", "off", "SEQIRL_CUDA was OFF"),
        ("exit 1", "", "nvcc did not give its version"),
        ("echo release 11.5", "AUTO", "nvcc 11.5 is older than 12.0"),
        ("echo release 12.4; exit 1", "AUTO", "nvcc could not build a test program"),
    ],
)
def test_the_build_goes_on_without_a_usable_nvcc(tmp_path, nvcc, mode, reason):
    run = configure(tmp_path, nvcc, mode)
    assert run.returncode == 0, run.stderr
    assert f"seqirl CUDA: no kernels: {reason}" in run.stdout


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_reason_names_the_compilers_error(tmp_path):
    (tmp_path / "refuse.h").write_text("#error -- unsupported GNU version")
    run = configure(tmp_path, f'exec nvcc -include {tmp_path}/refuse.h "$@"', "AUTO")
    assert "no kernels: nvcc could not build a test program: unsupported GNU version" in run.stdout


@pytest.mark.parametrize(("mode", "error"), [("ON", "SEQIRL_CUDA is ON, but nvcc 11.5"), ("yes", "must be AUTO, ON")])
def test_the_build_stops_when_it_cannot_do_as_asked(tmp_path, mode, error):
    run = configure(tmp_path, "echo release 11.5", mode)
    assert run.returncode != 0
    assert error in run.stderr
