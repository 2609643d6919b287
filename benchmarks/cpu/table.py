"""The CPU benchmark's tables."""

from collections.abc import Iterable, Sequence

from benchmarks.cpu.lineup import OURS, PEERS
from benchmarks.report import BLANK, Row, format_time, markdown_table

_PEER_COLUMNS = ["Fastest peer", "Other peers"]


def main_table(rows: Iterable[Row]) -> str:
    ours = [contender.title for contender in OURS.values()]
    header = ["Workload (ms)", *_PEER_COLUMNS, *ours, "Ratio", "Target", "Goal"]
    return markdown_table(header, ([row.title, *_cells(row, list(OURS))] for row in rows))


def extra_table(rows: Iterable[Row]) -> str:
    header = ["Variation", "Workload (ms)", *_PEER_COLUMNS, "detops", "Ratio", "Target"]
    cells = ([row.variation, row.title, *_cells(row, ["detops"])] for row in rows)
    return markdown_table(header, cells)


def _cells(row: Row, ours: Sequence[str]) -> list[str]:
    fastest, *others = [_peer(row, name) for name in row.ranked_peers()] or [BLANK]
    times = [format_time(row.ours.get(name)) for name in ours]
    return [fastest, ", ".join(others) or BLANK, *times, *row.verdict()]


def _peer(row: Row, name: str) -> str:
    dtype = row.dtypes.get(name)
    remark = "" if row.dtypes.get("detops", dtype) == dtype else f" ({dtype})"
    return f"{PEERS[name].title}{remark} {format_time(row.peers[name])}"
