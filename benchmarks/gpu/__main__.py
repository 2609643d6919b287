"""Times detops's CUDA kernels beside torchvision's, or plain PyTorch where it lacks the op.

Needs PyTorch, torchvision, SciPy and `detops_kernels`, but not TensorFlow. All is float32, without
TF32, and a row is timed only once both sides agree on the outputs and gradients.

These kernels take less time than Python takes to launch them, so both sides are timed as CUDA graph
replays. Where the peer waits for the GPU and so cannot be captured, both are timed as plain calls.
Ours is captured and checked in either case, which shows that it neither syncs nor calls cudaMalloc.
A time is the median over the rounds of the best of a turn, between CUDA events.
"""

import importlib.util
import multiprocessing
import sys
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

import torch

from benchmarks.arguments import argument_parser
from benchmarks.gpu.lineup import GPU_TASKS, PEER_OF
from benchmarks.gpu.measure import describe, empty_row, measure
from benchmarks.gpu.table import gpu_table
from benchmarks.report import Row, progress, publish


def main() -> int:
    parser = argument_parser("benchmarks.gpu", __doc__, PEER_OF)
    parser.add_argument("--profile", action="store_true", help="also time each kernel of ours")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu only checks agreement"
    )
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; --device cpu checks agreement without one")

    if "dense_crf" in args.only and not importlib.util.find_spec("skimage"):
        progress("Leaving out the dense CRF, whose photograph comes with scikit-image.")
        args.only.remove("dense_crf")

    rows = []
    for row in measure_all(args.only, args.device, args.rounds, args.profile):
        # As they come, so that a run cut short still leaves its figures.
        progress(f"{row.title}: {row.failure or (row.peers | row.ours) or row.method}")
        rows.append(row)
    setup = {**describe(args.device), "rounds": args.rounds}
    return publish(gpu_table(rows), rows, setup, args.json)


def measure_all(names: Sequence[str], device: str, rounds: int, profile: bool) -> Iterator[Row]:
    """Measures in a child, replaced after a failure, since a CUDA error spoils a whole process."""
    pending = [GPU_TASKS[name] for name in names]
    while pending:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            try:
                while pending:
                    task = pending.pop(0)
                    yield child.submit(measure, task, device, rounds, profile).result()
            except Exception as error:
                traceback.print_exc()
                row = empty_row(task)
                row.failure = f"{type(error).__name__}: {error}".splitlines()[0]
                yield row


if __name__ == "__main__":
    sys.exit(main())
