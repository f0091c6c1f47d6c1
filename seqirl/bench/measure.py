"""Time, peak memory and the machine's ceilings."""

import ctypes
import itertools
import platform
import statistics
import time
from collections.abc import Mapping

import torch
import torch.nn.functional as F

from seqirl.bench.ways import Way


def keep_freed_memory() -> None:
    """MALLOC_MMAP_MAX_=0 and no trimming. Without them, page faults slow the baselines by up to 2x, unevenly."""
    if platform.libc_ver()[0] == "glibc":
        mmap_max, trim_threshold = -4, -1
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, -1)


def median_seconds(ways: Mapping[str, Way], device: torch.device, budget: float) -> dict[str, float]:
    """Each way's median time. After a warm-up they take turns, so that drift hits all alike: for about `budget`
    seconds, and three times at least, unless that would take ten times as long."""

    def timed(way: Way, repeats: int) -> float:
        with way.context():
            _wait(device)
            start = time.perf_counter()
            for _ in range(repeats):
                way.call()
            _wait(device)
            return (time.perf_counter() - start) / repeats

    for way in ways.values():
        timed(way, 1)
    times: dict[str, list[float]] = {name: [] for name in ways}
    start = time.perf_counter()
    for turn in itertools.count(1):
        for name, seen in times.items():
            # A turn lasts long enough for the clock, and for the caches to hold this way's data.
            seen.append(timed(ways[name], 1 + int(budget / 50 / seen[-1]) if seen else 1))
        if time.perf_counter() - start > budget * (1 if turn >= 3 else 10):
            break
    return {name: statistics.median(seen) for name, seen in times.items()}


def peak_bytes(way: Way, device: torch.device) -> int:
    """The most memory that torch's allocator holds for one call, the kernels' scratch included."""
    with way.context():
        if device.type == "cuda":
            before = torch.cuda.memory_allocated(device)
            torch.cuda.reset_peak_memory_stats(device)
            way.call()
            return torch.cuda.max_memory_allocated(device) - before
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            way.call()
    assert profile.kineto_results is not None
    changes = sorted((e.start_ns(), e.nbytes()) for e in profile.kineto_results.events() if e.name() == "[memory]")
    return max(itertools.accumulate((size for _, size in changes), initial=0))


def ceilings(device: torch.device, budget: float) -> dict[str, float]:
    """The float32 FLOP/s of torch.mm, the best of that and a convolution (another library's), and bytes/s of a copy."""
    n = 1024 if device.type == "cpu" else 8192
    square, image = torch.randn(n, n, device=device), torch.randn(1, 64, 64, n // 4, device=device).permute(0, 3, 1, 2)
    filters = torch.randn(n // 4, n // 4, 3, 3, device=device).contiguous(memory_format=torch.channels_last)
    source, target = torch.ones(2, 2**26, device=device)
    calls = {"mm": lambda: square @ square, "copy": lambda: target.copy_(source)}
    if device.type == "cpu":  # cuDNN would use TF32 or fewer multiplications.
        calls["convolution"] = lambda: F.conv2d(image, filters)
    seconds = median_seconds({name: Way(call) for name, call in calls.items()}, device, budget)
    mm = 2 * n**3 / seconds["mm"]
    best = max(mm, 2 * 62 * 62 * filters.numel() / seconds.get("convolution", torch.inf))
    return {"mm_flops": mm, "flops": best, "bytes": 2 * source.nbytes / seconds["copy"]}


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
