"""The benchmark's parts. Each yields rows: a piece of work at a size, with each path's seconds."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from seqirl import metrics
from seqirl.bench.measure import median_seconds, peak_bytes
from seqirl.bench.ways import Way, ways_to_run
from seqirl.bench.work import Size, Work, Workshop

Row = dict[str, Any]

WORK: dict[str, Callable[[Workshop], Work]] = {
    "Sampling": Workshop.sample,
    "Action values, window 4": lambda shop: shop.action_values(4),
    "Action values, window 20": lambda shop: shop.action_values(20),
    "Scoring, window 4": lambda shop: shop.score(4),
    "Scoring, window 20": lambda shop: shop.score(20),
    "MLE step": Workshop.mle_step,
    "IQ-Learn step": Workshop.iq_step,
    "Reward step, window 4": lambda shop: shop.reward_step(4),
    "Reward step, window 20": lambda shop: shop.reward_step(20),
    "Weighted BCE": lambda shop: shop.bce(4),
    "Edit sampler": Workshop.edit,
}

PAPER = {"oracle": Size(5_000, 32, sequences=1_000), "text": Size(18_004, 200, sequences=1_000)}

_MIDDLE = Size(2_000, 64, batch=16, rollouts=4)
SWEEP = {
    "middle": _MIDDLE,
    "vocabulary 30": replace(_MIDDLE, vocab=30),
    "vocabulary 50,000": replace(_MIDDLE, vocab=50_000),
    "width 16": replace(_MIDDLE, width=16),
    "width 256": replace(_MIDDLE, width=256),
    "width 1,024": replace(_MIDDLE, width=1_024),
    "2 layers": replace(_MIDDLE, layers=2),
    "3 layers": replace(_MIDDLE, layers=3),
    "length 8": replace(_MIDDLE, length=8),
    "length 200": replace(_MIDDLE, length=200, batch=2),
    "batch 1": replace(_MIDDLE, batch=1),
    "batch 1,024": replace(_MIDDLE, batch=1_024, rollouts=1),
    "odd sizes": Size(4_999, 77, length=23, batch=13, rollouts=3),
    "early ends": replace(_MIDDLE, ends=True),
    "trained": replace(_MIDDLE, trained=True),
    "smallest": Size(30, 16, length=8, batch=1, rollouts=4),
    "text, batch 1": Size(18_004, 200, batch=1, rollouts=4),
    "largest, batch 1": Size(50_000, 1_024, 3, length=8, batch=1, rollouts=4),
    "largest, batch 32": Size(50_000, 1_024, 3, length=8, batch=32, rollouts=1),
}


@dataclass(frozen=True)
class Bench:
    device: torch.device
    budget: float  # seconds for each row
    compile: bool
    quick: bool

    def paper(self) -> Iterator[Row]:
        """The paper's two sizes."""
        for label, size in PAPER.items():
            shop = self._workshop(size)
            for name, make in WORK.items():
                work = make(shop)
                ways = ways_to_run(work.call, self.device, self.compile)
                row = self._row(name, label, shop.size, ways, 3 * self.budget)
                memory = {way: peak_bytes(ways[way], self.device) for way in ("fused", "eager")}
                yield row | {"peak_bytes": memory, "flops": work.flops, "bytes": work.bytes}

    def sweep(self) -> Iterator[Row]:
        """Far from those sizes, against the eager reference (and its CUDA graph)."""
        for label, size in list(SWEEP.items())[: 2 if self.quick else None]:
            shop = self._workshop(size)
            for name, make in WORK.items():
                if shop.size.length >= 20 or not name.endswith("20"):
                    ways = ways_to_run(make(shop).call, self.device, compile=False)
                    yield self._row(name, label, shop.size, ways, self.budget / 4)

    def scaling(self) -> Iterator[Row]:
        """The kernels' time and memory at ten times the job."""
        base = self._shrunk(PAPER["oracle"])
        larger = {f"10x {axis}": {axis: 10 * getattr(base, axis)} for axis in ("batch", "rollouts", "length")}
        for label, change in {"1x": {}, **larger}.items():
            shop = Workshop(replace(base, **change), self.device)
            for name in ("Action values, window 4", "Action values, window 20"):
                # A longer row has more windows round each token, which makes the job more than ten times as large.
                if "length" not in change or name.endswith("4"):
                    fused = Way(WORK[name](shop).call)
                    row = self._row(name, label, shop.size, {"fused": fused}, self.budget / 4)
                    yield row | {"peak_bytes": {"fused": peak_bytes(fused, self.device)}}

    def bleu(self) -> Iterator[Row]:
        """BLEU-2 to 5 and self-BLEU on lists of words, beside the fast-bleu package if it is installed."""
        count, generator = 200 if self.quick else 10_000, torch.Generator().manual_seed(0)
        zipf = torch.multinomial(1 / torch.arange(1.0, 5_001), 2 * count * 20, True, generator=generator)
        samples, references = ([list(map(str, row)) for row in half] for half in zipf.view(2, count, 20).tolist())
        weights = {n: metrics.cumulative_weights(n) for n in range(2, 6)}

        def ours() -> Any:
            listed = list(weights.values())
            return metrics.bleu(samples, references, listed), metrics.self_bleu(samples, listed)

        def theirs() -> Any:
            from fast_bleu import BLEU, SelfBLEU

            return BLEU(references, weights).get_score(samples), SelfBLEU(samples, weights).get_score()

        ways = {"fused": Way(ours)} | ({"fast-bleu": Way(theirs)} if importlib.util.find_spec("fast_bleu") else {})
        yield self._row("BLEU and self-BLEU", f"{count:,} sequences", None, ways, self.budget)

    def run(self) -> Iterator[Row]:
        """A whole run of the command line, from start-up to its report. Both paths take the same number of steps."""
        flags = ["--quick"] if self.quick else ["--policy.steps", "100"]
        flags += [f"--{stage}.patience=0" for stage in ("mle", "reward", "policy")]
        command = [sys.executable, "-m", "seqirl", "train", "oracle", "--method", "PG_SL_exp", *flags]
        seconds = {}
        for way in ("fused", "eager"):
            settings = {"SEQIRL_REFERENCE": str(int(way == "eager")), "OMP_NUM_THREADS": str(torch.get_num_threads())}
            settings |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
            with tempfile.TemporaryDirectory() as folder:
                start = time.perf_counter()
                whole = [*command, "--device", str(self.device), "--out", f"{folder}/run"]
                subprocess.run(whole, env=os.environ | settings, check=True, capture_output=True)
                seconds[way] = time.perf_counter() - start
        yield _with_ratio({"work": "PG_SL_exp run", "size": "oracle", "seconds": seconds})

    def _shrunk(self, size: Size) -> Size:
        return Size(min(size.vocab, 100), 8, batch=2, rollouts=1) if self.quick else size

    def _workshop(self, size: Size) -> Workshop:
        return Workshop(self._shrunk(size), self.device)

    def _row(self, work: str, label: str, size: Size | None, ways: dict[str, Way], budget: float) -> Row:
        seconds = median_seconds(ways, self.device, budget)
        return _with_ratio({"work": work, "size": label, "shape": size and asdict(size), "seconds": seconds})


def _with_ratio(row: Row) -> Row:
    """The fastest baseline's time over the kernels' fastest."""
    ours = [time for way, time in row["seconds"].items() if way.startswith("fused")]
    theirs = [time for way, time in row["seconds"].items() if not way.startswith("fused")]
    return row | {"ratio": min(theirs) / min(ours) if theirs else None}
