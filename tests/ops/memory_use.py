"""Measures the ops' memory on a CPU, for test_resources.py, in a process that runs nothing else."""

import contextlib
import ctypes
import json
import resource
from pathlib import Path

import numpy as np
import tensorflow as tf

import detops
from benchmarks import resident
from tests.cases import bad_calls, samples
from tests.cases.calls import evaluate
from tests.ops.modes import EAGER, as_function, differentiable


class Mallinfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


def statm_bytes(column):
    return int(Path("/proc/self/statm").read_text().split()[column]) * resource.getpagesize()


def bytes_in_use():
    """Resident and allocated."""
    heap = ctypes.CFUNCTYPE(Mallinfo)(("mallinfo", ctypes.CDLL(None)))()
    return np.array([statm_bytes(1), heap.uordblks + heap.hblkhd])


def shares_of_a_table():
    """The peak of each call, as a share of what a table of its samples or pairs would take."""
    matching = samples.matching(batch=1, anchors=100_000, truths=2_000)
    calls = samples.wasteful_if_tabulated() | {"matching": (matching, 4 * 100_000 * 2_000)}
    shares = {}
    for name, (call, table_bytes) in calls.items():
        evaluate(EAGER, samples.ALL[name])
        before = resident.reset_peak()
        evaluate(EAGER, call)
        shares[name] = (resident.peak_mebibytes() - before) * 2**20 / table_bytes
    return shares


def traced(call, compiled):
    tensors = {name: tf.constant(array) for name, array in call.tensors.items()}

    @tf.function(autograph=False, jit_compile=compiled)
    def step(tensors):
        output = as_function(call)(tensors)
        if isinstance(output, tuple) or not output.dtype.is_floating:
            return output
        return output, tf.gradients(output, [tensors[x] for x in differentiable(call)])

    concrete = step.get_concrete_function(tensors)
    return lambda: concrete(tensors)


def growth(steps, calls):
    """Of `bytes_in_use`, over so many calls of the steps in turn, after a fifth as many."""
    sizes = []
    for count in calls // 5, calls:
        for number in range(count):
            with contextlib.suppress(tf.errors.InvalidArgumentError):
                steps[number % len(steps)]()
        sizes.append(bytes_in_use())
    return (sizes[1] - sizes[0]).tolist()


def growths():
    names = ["max_pool", "deformable_pool", "masked_conv", "mining", "assignment", "nms", "crf"]
    names += ["multilevel_align", "rotated_align", "attention", "least_cost", "soft_nms"]
    failing = bad_calls.BAD_VALUES["nan_position"].call
    steps = [traced(samples.ALL[name], compiled) for name in names for compiled in (False, True)]
    return {
        "most calls": growth([*steps, traced(failing, True)], 10_000),
        "failing uncompiled calls": growth([traced(failing, False)], 600),
    }


def errors_under_a_cap():
    """What each call raises once memory and time are capped, which cannot be undone."""
    ones, roi = tf.ones((1, 4, 4, 1)), [[0, 0, 0, 3, 3]]
    seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 120
    resource.setrlimit(resource.RLIMIT_DATA, (statm_bytes(5) + 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    calls = {
        "bins": lambda: detops.roi_pool(ones, roi, 10**6),
        "samples": lambda: detops.roi_align(ones, roi, 7, sampling_ratio=10**6),
        "adaptive samples": lambda: detops.roi_align(ones, [[0, 0, 0, 1e30, 1e30]], 7),
        "rotated samples": lambda: detops.rotated_roi_align(ones, [[0, 0, 0, 1e30, 1e30, 1]], 7),
        "positions": lambda: detops.permutohedral_filter(ones, 1e9 * ones),
        "dimensions": lambda: detops.permutohedral_filter(ones, tf.ones((1, 4, 4, 99))),
        "points": lambda: tf.function(detops.permutohedral_filter).get_concrete_function(
            *[tf.TensorSpec((1, 9 * 10**8, 3))] * 2
        ),
        "output": lambda: detops.roi_pool(ones, np.zeros((100, 5)), 4096),
        "scratch": lambda: detops.deformable_psroi_pool(
            ones, roi, np.zeros((1, 1, 1, 2)), 4096, group_size=1
        ),
        "a small call afterwards": lambda: detops.roi_pool(ones, roi, 1),
    }
    errors = dict.fromkeys(calls)
    for name, call in calls.items():
        try:
            call()
        except (ValueError, tf.errors.OpError) as error:
            errors[name] = f"{type(error).__name__}: {error}"
    return errors


def main():
    found = {"shares": shares_of_a_table(), "growths": growths(), "errors": errors_under_a_cap()}
    print(json.dumps(found))
