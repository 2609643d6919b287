"""Measurements, and their printing as a Markdown table or as JSON."""

import json
import os
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

BLANK = "-"


@dataclass
class Row:
    """What one task measured. Times are in milliseconds, by contender."""

    task: str
    title: str
    ours: dict[str, float] = field(default_factory=dict)
    peers: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)  # From `check_agreement`.
    kernels: dict[str, dict[str, float]] = field(default_factory=dict)  # Times, if profiled.
    memory: dict[str, float] = field(default_factory=dict)  # In MiB, if measured.
    dtypes: dict[str, str] = field(default_factory=dict)  # Of the activations.
    variation: str = ""
    method: str = ""
    note: str = ""
    failure: str = ""

    def ranked_peers(self) -> list[str]:
        """The peers' names, fastest first."""
        return sorted(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float | None:
        """The fastest peer's time divided by ours, if both ran."""
        if not self.peers or "detops" not in self.ours:
            return None
        return min(self.peers.values()) / self.ours["detops"]

    @property
    def full_title(self) -> str:
        return f"{self.title}, {self.variation}" if self.variation else self.title

    def summary(self) -> str:
        """Every figure, on one line."""
        figures, unit = (self.memory, "MiB") if self.memory else (self.ours | self.peers, "ms")
        return ", ".join(f"{name} {format_time(x)} {unit}" for name, x in figures.items())

    def ratio_cell(self) -> str:
        if self.ratio is None:
            return "failed" if self.failure else BLANK
        return f"{self.ratio:.2f}x"


def format_time(milliseconds: float | None) -> str:
    """Three significant digits, or all those of the integer part."""
    if milliseconds is None:
        return BLANK
    return f"{milliseconds:,.0f}" if milliseconds >= 99.95 else f"{milliseconds:#.3g}"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose columns line up in a terminal too."""
    body = list(rows)
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]
    lines = [header, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def describe_cpu() -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {"cpu": next(models, platform.machine()), "cores": usable_cores()}


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def publish(
    table: str, rows: Sequence[Row], setup: Mapping[str, object], json_file: Path | None
) -> int:
    """Prints the table, how it was measured and what failed. Returns the exit status."""
    notes = {row.title: row.note for row in rows if row.note}
    failures = {f"{row.full_title} FAILED": row.failure for row in rows if row.failure}
    print(table, end="\n\n")
    for key, value in {**setup, **notes, **failures}.items():
        if isinstance(value, Mapping):
            value = ", ".join(f"{name}={entry}" for name, entry in value.items())
        print(f"- {key}: {value}")
    if json_file:
        records = [{**asdict(row), "ratio": row.ratio} for row in rows]
        json_file.write_text(json.dumps({**setup, "rows": records}, indent=2) + "\n")
    return 1 if failures else 0
