import json
import os
import platform
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from seqirl.cli.common import parse, print_table


@dataclass(frozen=True)
class Bench:
    """Time the fused ops beside plain PyTorch, print the tables, and write results.json and ratios.png."""

    out: Path = Path("seqirl-bench")
    """Where the two files go."""
    parts: tuple[Literal["paper", "sweep", "scaling", "bleu", "run"], ...] = ("paper", "sweep", "scaling", "bleu")
    """paper: its two sizes. sweep: many others. scaling: ten times the job. run: a whole training run, twice."""
    device: str = "auto"
    """auto is the GPU when there is one."""
    compile: bool = True
    """On the CPU, also time the baseline under torch.compile, if there is a C++ compiler. That takes some minutes."""
    seconds: float = 1.0
    """Roughly how long to repeat each measurement."""
    quick: bool = False
    """Tiny sizes, only to see that everything runs."""


def main(arguments: list[str]) -> None:
    options = parse(Bench, arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # The profiler, which finds the peak memory, would log every use.

    import torch

    from seqirl import ops
    from seqirl.bench import measure, present, suites
    from seqirl.run.devices import choose_device

    measure.keep_freed_memory()
    device, budget = choose_device(options.device), 0.001 if options.quick else options.seconds
    if device.type == "cuda":
        torch.cuda.set_device(device)
    compiles = options.compile and not options.quick and shutil.which(os.environ.get("CXX", "g++")) is not None
    bench = suites.Bench(device, budget, compiles, options.quick)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else _processor()
    machine = {"name": name, "torch": torch.__version__} | {key: ops.info()[key] for key in ("simd", "threads")}
    ceilings = measure.ceilings(device, budget)
    results: dict[str, Any] = {"machine": machine, "quick": options.quick, "ceilings": ceilings}
    for part in options.parts:
        results[part] = []
        for row in getattr(bench, part)():
            results[part].append(row)
            print(f"{row['work']}; {row['size']}" + (f": {row['ratio']:.2f}x" if row["ratio"] else ""), file=sys.stderr)
            # After every row, so that an interrupted benchmark keeps what it has.
            (options.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    present.plot(results, options.out / "ratios.png")

    print(", ".join(f"{key} {value}" for key, value in machine.items()).removeprefix("name "))
    print(
        f"Ceilings: {ceilings['flops'] / 1e9:.0f} GFLOP/s in float32 (torch.mm: {ceilings['mm_flops'] / 1e9:.0f}),"
        f" {ceilings['bytes'] / 1e9:.0f} GB/s"
    )
    for title, lines in present.tables(results).items():
        print(f"\n{title}")
        print_table(lines)
    if "paper" in results:
        print(f"Geometric mean of sampling, action values, scoring and MLE: {present.headline(results):.1f}x")


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", details.read_text()) if details.exists() else None
    return found[1] if found else platform.processor() or platform.machine()
