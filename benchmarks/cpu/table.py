"""The CPU benchmark's table."""

from collections.abc import Iterable

from benchmarks.cpu.lineup import OURS, PEERS
from benchmarks.report import BLANK, Row, format_time, markdown_table


def cpu_table(rows: Iterable[Row]) -> str:
    ours = [contender.title for contender in OURS.values()]
    header = ["Workload (ms)", "Fastest peer", "Other peers", *ours, "Ratio", "Target"]
    return markdown_table(header, map(_cells, rows))


def _cells(row: Row) -> list[str]:
    peers = [f"{PEERS[name].title} {format_time(row.peers[name])}" for name in row.ranked_peers()]
    fastest, *others = peers or [BLANK]
    ours = [format_time(row.ours.get(name)) for name in OURS]
    return [row.title, fastest, ", ".join(others) or BLANK, *ours, *row.verdict()]
