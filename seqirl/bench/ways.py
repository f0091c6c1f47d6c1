"""The ways to run a piece of work: fused, and the plain-PyTorch baselines. Each is a context to call it in."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from seqirl import ops

# The references' inner functions. Compiling the loops round them would only unroll hundreds of copies.
_INNER = [
    ("sample", "_step"),
    ("sample", "_draw_block"),
    ("score", "window_logits_reference"),
    ("logits", "window_logits_reference"),
    ("head", "token_stats_reference"),
    ("bce", "hamming_bce_reference"),
    ("edit", "edit_tokens_reference"),
]


class Way(NamedTuple):
    call: Callable[[], Any]
    context: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext


def ways_to_run(call: Callable[[], Any], device: torch.device, compile: bool) -> dict[str, Way]:
    """Names that begin with "fused" are the kernels, and the others are baselines."""
    found = {"fused": Way(call), "eager": Way(call, ops.reference)}
    if device.type == "cuda":
        found |= {"fused graph": _captured(found["fused"]), "graph": _captured(found["eager"])}
    elif compile:
        torch.compiler.reset()  # So that it specialises on this work's shapes.
        places = [(vars(importlib.import_module(f"seqirl.ops.{module}")), name) for module, name in _INNER]
        swaps = [(module, name, module[name], torch.compile(module[name])) for module, name in places]
        found["compiled"] = Way(call, functools.partial(_swapped, swaps))
    return found


@contextlib.contextmanager
def _swapped(swaps: list[tuple[dict[str, Any], str, Any, Any]]) -> Iterator[None]:
    try:
        for module, name, _, compiled in swaps:
            module[name] = compiled
        with ops.reference():
            yield
    finally:
        for module, name, plain, _ in swaps:
            module[name] = plain


def _captured(way: Way) -> Way:
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with way.context():
        with torch.cuda.stream(side):  # Lazy set-up must be over before a capture.
            way.call()
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph):
            way.call()
    return Way(graph.replay)
