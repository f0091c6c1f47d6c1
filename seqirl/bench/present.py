"""The benchmark's results as tables and a plot."""

import statistics
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

Results = dict[str, Any]
Table = list[list[str]]


def tables(results: Results) -> dict[str, Table]:
    """Each part that was run, under its title, as lines of which the first is the header."""
    found = {}
    if rows := results.get("paper"):
        found["At the paper's sizes"] = _paper(rows, results["ceilings"])
    if rows := results.get("sweep"):
        found["Ratios at other sizes"] = _sweep(rows)
    if rows := results.get("scaling"):
        found["Ten times the job"] = _scaling(rows)
    if rows := results.get("bleu", []) + results.get("run", []):
        found["Metrics and a whole run"] = [["Work", "Size", "seqirl", "Baseline", "Ratio"]] + [
            [row["work"], row["size"], *[*map(_time, row["seconds"].values()), "none"][:2], _ratio(row)] for row in rows
        ]
    return found


def headline(results: Results) -> float:
    """The geometric mean ratio of sampling, action values, scoring and the MLE step at the paper's sizes."""
    kinds = ("Sampling", "Action values", "Scoring", "MLE")
    return statistics.geometric_mean(row["ratio"] for row in results["paper"] if row["work"].startswith(kinds))


def plot(results: Results, path: Path) -> None:
    rows = [row for part in ("paper", "sweep", "bleu", "run") for row in results.get(part, []) if row["ratio"]]
    works = list(dict.fromkeys(row["work"] for row in rows))
    figure = Figure(figsize=(8, 1.3 + 0.33 * len(works)), layout="constrained")
    axes = figure.subplots()
    styles: dict[str, Any] = {
        "other sizes": {"color": "0.6", "marker": "|"},
        "oracle": {"color": "C0", "marker": "o"},
        "text": {"color": "C1", "marker": "D", "s": 25},
    }
    for label, style in styles.items():
        if own := [row for row in rows if (row["size"] if row["size"] in styles else "other sizes") == label]:
            axes.scatter([row["ratio"] for row in own], [works.index(row["work"]) for row in own], label=label, **style)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="times as fast as the fastest baseline", title=results["machine"]["name"])
    axes.set_yticks(range(len(works)), works)
    ticks = [x for x in (0.5, 1, 2, 3, 5, 10, 20, 50, 100) if x <= axes.get_xlim()[1] and x >= axes.get_xlim()[0]]
    axes.set_xticks(ticks, [f"{x}x" for x in ticks])
    axes.minorticks_off()
    axes.grid(axis="x", alpha=0.25)
    axes.invert_yaxis()
    if rows:
        figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


def _paper(rows: list[dict[str, Any]], ceilings: dict[str, float]) -> Table:
    ways = list(rows[0]["seconds"])
    header = ["Work", "Size", *map(str.capitalize, ways), "Ratio", "FLOP floor", "Byte floor", "Of ceiling"]
    lines = [[*header, "Peak MB, fused / eager"]]
    for row in rows:
        floors = row["flops"] / ceilings["flops"], row["bytes"] / ceilings["bytes"]
        times = [_time(row["seconds"][way]) for way in ways]
        share = f"{max(floors) / row['seconds']['fused']:.0%}"
        memory = " / ".join(f"{size / 1e6:.1f}" for size in row["peak_bytes"].values())
        lines.append([row["work"], row["size"], *times, _ratio(row), *map(_time, floors), share, memory])
    return lines


def _sweep(rows: list[dict[str, Any]]) -> Table:
    cells = {(row["size"], row["work"]): _ratio(row) for row in rows}
    sizes, works = (list(dict.fromkeys(keys)) for keys in zip(*cells, strict=True))
    header = ["Size", *(work.replace(", window", "") for work in works)]
    return [header] + [[size, *(cells.get((size, work), "") for work in works)] for size in sizes]


def _scaling(rows: list[dict[str, Any]]) -> Table:
    first = {row["work"]: row for row in rows if row["size"] == "1x"}
    return [["Work", "Job", "Time", "Peak memory"]] + [
        [row["work"], row["size"]]
        + [f"{row[key]['fused'] / first[row['work']][key]['fused']:.1f}x" for key in ("seconds", "peak_bytes")]
        for row in rows
        if row["size"] != "1x"
    ]


def _ratio(row: dict[str, Any]) -> str:
    return f"{row['ratio']:.1f}x" if row["ratio"] else ""


def _time(seconds: float) -> str:
    if not seconds:
        return ""
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"
