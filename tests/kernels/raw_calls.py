"""Good arguments for every raw op, values to damage them with, and the check that it is safe."""

import collections
import functools

import numpy as np

import detops_kernels
from tests.cases import samples
from tests.cases.calls import evaluate
from tests.kernels.driver import BACKENDS, Kernels, dense_crf_in_steps


@functools.cache
def good_calls():
    """For each raw op, arguments that it accepts: its last use in each of the samples."""
    calls = collections.defaultdict(dict)

    class Recorder(Kernels):
        def run(self, op, **arguments):
            calls[op][sample] = arguments
            return super().run(op, **arguments)

    for sample in samples.ALL:
        evaluate(Recorder(BACKENDS[0]), samples.ALL[sample])
    sample = "crf_in_steps"
    dense_crf_in_steps(Recorder(BACKENDS[0]).run, None, **samples.CRF["crf"].arguments)
    calls["RoiSampleOffsetsGrad"] = calls["RoiSampleJointGrad"]
    for op, name in [("RoiSample", "roi_align"), ("RotatedRoiAlign", "rotated_align")]:
        for used in (calls[op], calls[f"{op}Grad"]):
            maps = used[name].keys() & {"features", "grad"}
            moved = {key: np.moveaxis(used[name][key], -1, -3).copy() for key in maps}
            used["channels_first"] = used[name] | moved | {"channels_first": True}
    pooling = calls["RoiMaxPool"]["max_pool"]
    calls["RoiMaxPoolSelect"]["max_pool"] = pooling | {"values": pooling["features"]}
    calls["SwapAxes"]["map"] = {"values": pooling["features"][0]}
    lengths = {name: np.int64([2, 0, 3]) for name in ("lengths", "other_lengths")}
    calls["CheckRowLengths"]["equal"] = {"values": np.float32([1, 2]), **lengths}
    return {op: list(by_sample.values()) for op, by_sample in calls.items()}


def extremes(dtype):
    if dtype.kind == "f":
        return [np.nan, np.inf, -np.inf, 1e38, -1e38, 3e9, -3e9, 1e5, 1e-44]
    limits = np.iinfo(dtype)
    return [limits.min, limits.max, -2, -1, 0, 5, 1000]


EXTREME_ATTRIBUTES = {
    int: [-(2**63), -1, 0, 2**63 - 1],
    float: extremes(np.dtype(np.float32)),
    str: [""],
    bool: [False, True],
}


def _outputs(kernels, op, arguments):
    """The op's outputs by name, or None if it refuses."""
    try:
        result = kernels.run(op, **arguments)
    except ValueError as error:
        assert "`" in str(error), "the message names no argument"
        return None
    arrays = result if isinstance(result, tuple) else [result]
    outputs = dict(zip(detops_kernels.OPS[op].outputs, arrays, strict=True))
    outputs.pop("neighbours", None)  # Its unused rows are never written.
    return outputs


def assert_safe(backend, op, arguments):
    """Returns whether the op accepts `arguments`.

    It runs twice, since uninitialised memory or a race would make the two runs differ.
    """
    tensors = {name: arguments[name].copy() for name in detops_kernels.OPS[op].inputs}
    first, second = (
        _outputs(Kernels(backend, threads=run, seed=run, deterministic=True), op, arguments)
        for run in (1, 2)
    )
    assert (first is None) == (second is None)
    for name in first or ():
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)
    # The default GPU kernels are other code than the deterministic ones.
    assert (_outputs(Kernels(backend), op, arguments) is None) == (first is None)
    for name, before in tensors.items():
        assert arguments[name].tobytes() == before.tobytes(), f"{name} was written to"
    return first is not None
