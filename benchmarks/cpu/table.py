"""The CPU benchmark's tables."""

from collections.abc import Iterable, Sequence

from benchmarks.cpu.lineup import OURS, PEERS
from benchmarks.report import BLANK, Row, format_time, markdown_table

_PEER_COLUMNS = ["Fastest peer", "Other peers"]


def main_table(rows: Iterable[Row]) -> str:
    ours = [contender.title for contender in OURS.values()]
    header = ["Workload (ms)", *_PEER_COLUMNS, *ours, "Ratio"]
    return markdown_table(header, ([row.title, *_cells(row, list(OURS))] for row in rows))


def extra_table(rows: Iterable[Row]) -> str:
    header = ["Variation", "Workload (ms)", *_PEER_COLUMNS, "detops", "Ratio"]
    cells = ([row.variation, row.title, *_cells(row, ["detops"])] for row in rows)
    return markdown_table(header, cells)


def memory_table(rows: Iterable[Row]) -> str:
    header = ["Workload (MiB)", "Leanest peer", "Other peers", "detops"]
    return markdown_table(header, map(_memory_cells, rows))


def _memory_cells(row: Row) -> list[str]:
    sizes = {
        name: f"{row.memory[name]:,.1f}" for name in sorted(row.memory, key=row.memory.__getitem__)
    }
    peers = [f"{PEERS[name].title} {size}" for name, size in sizes.items() if name in PEERS]
    return [row.title, *_first_and_rest(peers), sizes.get("detops", BLANK)]


def _cells(row: Row, ours: Sequence[str]) -> list[str]:
    peers = [_peer(row, name) for name in row.ranked_peers()]
    times = [format_time(row.ours.get(name)) for name in ours]
    return [*_first_and_rest(peers), *times, row.ratio_cell()]


def _first_and_rest(peers: Sequence[str]) -> list[str]:
    return [peers[0] if peers else BLANK, ", ".join(peers[1:]) or BLANK]


def _peer(row: Row, name: str) -> str:
    dtype = row.dtypes.get(name)
    remark = "" if row.dtypes.get("detops", dtype) == dtype else f" ({dtype})"
    return f"{PEERS[name].title}{remark} {format_time(row.peers[name])}"
