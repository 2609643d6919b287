"""SciPy's `linear_sum_assignment`, which solves one problem a call."""

import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import scipy
from scipy.optimize import linear_sum_assignment

from benchmarks import workloads as w
from benchmarks.contenders import Case, matching_summary
from benchmarks.report import usable_cores


def versions() -> dict[str, str]:
    return {"scipy": scipy.__version__}


def linear_assignment(data: w.Arrays) -> Case:
    solve = solver(wide_costs(data), data["counts"])
    return Case(solve, lambda matches: matching_summary(matches, data))


def wide_costs(data: w.Arrays) -> np.ndarray:
    """Every real column as a row of float64. SciPy would copy any other form to this one."""
    real = np.arange(data["costs"].shape[-1]) < data["counts"][:, None]
    return np.ascontiguousarray(data["costs"].swapaxes(1, 2)[real], np.float64)


def solver(costs: np.ndarray, counts: np.ndarray) -> Callable[[], np.ndarray]:
    """A call that matches `wide_costs` as they then are, and returns matches as detops does.

    SciPy releases the GIL, but a solve is short, so the number of threads is chosen by trial.
    """
    problems = np.split(costs, counts.cumsum()[:-1])
    matches, pool = np.empty((len(counts), costs.shape[1]), np.int32), ThreadPoolExecutor()

    def solve_share(first: int, step: int) -> None:
        for row, problem in zip(matches[first::step], problems[first::step], strict=True):
            truths, queries = linear_sum_assignment(problem)
            row[queries] = truths

    def solve(threads: int) -> np.ndarray:
        matches.fill(-1)
        others = [pool.submit(solve_share, first, threads) for first in range(1, threads)]
        solve_share(0, threads)
        for other in others:
            other.result()
        return matches

    calls = [partial(solve, 2**power) for power in range(usable_cores().bit_length())]
    return min(calls, key=lambda call: min(timeit.repeat(call, number=1, repeat=10)))
