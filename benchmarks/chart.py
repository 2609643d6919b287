"""Draws the CPU benchmark's ratios from the file that `python -m benchmarks.cpu --json` wrote."""

import argparse
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from benchmarks.cpu.lineup import PEERS
from benchmarks.report import Row, format_time

# On a card of its own: no one colour of small text is legible on both white and black pages.
_CARD, _INK, _FAINT, _GRID = "#ffffff", "#1f2328", "#59636e", "#d1d9e0"
_AHEAD, _BEHIND = "#0969da", "#bc4c00"
_STYLE: dict[Any, Any] = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "text.color": _INK,
    "text.parse_math": False,
    "svg.fonttype": "none",  # Text, not outlines, which would triple the size.
    "svg.hashsalt": "detops",  # Left alone, the ids are random.
}


def read_results(file: Path) -> tuple[list[Row], str]:
    """The rows, greatest ratio first, and a line on the hardware."""
    try:
        results = json.loads(file.read_text())
        rows = [Row(**{k: x for k, x in row.items() if k != "ratio"}) for row in results["rows"]]
        hardware = "{cpu}, {cores} cores".format(**results["hardware"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{file} is not the CPU benchmark's output: {error!r}") from None
    lacking = [row.full_title for row in rows if not row.ratio or row.peers.keys() - PEERS.keys()]
    if lacking or not rows:
        raise ValueError(f"{file} has no CPU times of detops and a peer for {lacking or 'any row'}")
    return sorted(rows, key=lambda row: -(row.ratio or 0)), hardware


def draw(rows: Sequence[Row], hardware: str) -> Figure:
    ratios = [row.ratio or math.nan for row in rows]
    figure = Figure((9.6, 1.1 + 0.27 * len(rows)), facecolor=_CARD)
    figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.08)
    figure.suptitle("Times as fast as the fastest other library", weight="bold", size=11)
    axes = figure.add_subplot(xscale="log", xlabel=f"Logarithmic scale. {hardware}.")
    axes.xaxis.label.set_color(_FAINT)

    places, colors = range(len(rows)), [_AHEAD if ratio >= 1 else _BEHIND for ratio in ratios]
    axes.barh(places, [ratio - 1 for ratio in ratios], 0.66, left=1, color=colors, zorder=2)
    for place, ratio in enumerate(ratios):
        label = f"{ratio:.{1 if ratio < 9.95 else 0}f}x" if ratio >= 1 else f"{ratio:.2f}x"
        axes.text(1.06 * max(ratio, 1), place, label, va="center", weight="bold")

    low, high = min(1, *ratios), 2 * max(1, *ratios)
    steps = (step * 10.0**power for power in range(-3, 4) for step in (1, 3))
    ticks = [tick for tick in steps if low <= tick <= high]
    axes.set(xlim=(low, high), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks], color=_FAINT)
    axes.set_yticks(places, [row.full_title for row in rows], color=_INK)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.grid(axis="x", color=_GRID)

    for place, row in enumerate(rows):
        where = axes.get_yaxis_transform()
        axes.text(1.02, place, _times(row), va="center", color=_FAINT, transform=where)
    return figure


def _times(row: Row) -> str:
    peer = row.ranked_peers()[0]
    ours, theirs = format_time(row.ours["detops"]), format_time(row.peers[peer])
    return f"detops {ours} ms, {PEERS[peer].title} {theirs} ms"


def write_chart(results: Path, out: Path) -> None:
    with matplotlib.rc_context():
        matplotlib.rcdefaults()  # The same image, whatever the user's own settings.
        matplotlib.rcParams.update(_STYLE)
        draw(*read_results(results)).savefig(out, dpi=120, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS.json")
    parser.add_argument("out", type=Path, metavar="OUT.svg", help="or OUT.png")
    args = parser.parse_args()
    if args.out.suffix not in (".svg", ".png"):
        parser.error(f"the chart's name must end in .svg or .png, but it is {args.out}")
    try:
        write_chart(args.results, args.out)
    except (ValueError, OSError) as mistake:
        parser.exit(2, f"{mistake}\n")


if __name__ == "__main__":
    main()
