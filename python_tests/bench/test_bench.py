import json

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from seqirl import ops
from seqirl.bench import measure, present, suites
from seqirl.bench.ways import Way
from seqirl.bench.work import Size, Workshop
from seqirl.cli import main

CPU = torch.device("cpu")


def test_the_command_prints_tables_and_writes_json_and_a_plot(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(measure, "keep_freed_memory", lambda: None)
    assert main(["bench", "--quick", "--device", "cpu", "--out", str(tmp_path)]) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert {row["work"] for row in results["paper"]} == set(suites.WORK)
    for row in results["paper"]:
        assert row["ratio"] == row["seconds"]["eager"] / row["seconds"]["fused"]
    assert f"MLE: {present.headline(results):.1f}x" in capfd.readouterr().out
    assert (tmp_path / "ratios.png").read_bytes().startswith(b"\x89PNG")


def test_peak_memory_is_the_most_held_at_once():
    def call():
        first = torch.empty(1000)
        for _ in range(3):
            torch.empty(500)
        return first

    assert measure.peak_bytes(Way(call), CPU) == 6000


@pytest.mark.parametrize(
    "name", ["Sampling", "Action values, window 4", "Action values, window 20", "Scoring, window 4"]
)
def test_the_floors_count_the_references_products(name):
    work = suites.WORK[name](Workshop(Size(20_000, 8, batch=2, rollouts=3, sequences=50), CPU))
    with ops.reference(), FlopCounterMode(display=False) as counter:
        work.call()
    assert work.flops == pytest.approx(counter.get_total_flops(), rel=0.06)


def test_ten_times_the_rollouts_needs_under_twice_the_memory():
    shops = [Workshop(Size(2_000, 32, batch=8, rollouts=rollouts), CPU) for rollouts in (10, 100)]
    few, many = (measure.peak_bytes(Way(shop.action_values(4).call), CPU) for shop in shops)
    assert many < 2 * few
