"""The GPU benchmark's tables."""

from collections.abc import Sequence

from benchmarks.gpu.lineup import PEER_OF
from benchmarks.report import BLANK, Row, format_time, markdown_table

_LONGEST_KERNEL_NAME = 140


def gpu_table(rows: Sequence[Row]) -> str:
    """The times, and then our kernels' shares of them if they were profiled."""
    header = ["Workload (ms)", "Peer", "Peer's time", "detops", "Deterministic"]
    tables = [markdown_table([*header, "Ratio", "Timed by"], map(_cells, rows))]
    for row in rows:
        for name, kernels in row.kernels.items():
            cells = ([format_time(ms), key[:_LONGEST_KERNEL_NAME]] for key, ms in kernels.items())
            tables.append(markdown_table(["ms", f"{row.title}: kernels of {name}"], cells))
    return "\n\n".join(tables)


def _cells(row: Row) -> list[str]:
    peer = next(iter(row.peers), PEER_OF[row.task].title)
    times = [row.peers.get(peer), row.ours.get("detops"), row.ours.get("detops-deterministic")]
    return [row.title, peer, *map(format_time, times), row.ratio_cell(), row.method or BLANK]
