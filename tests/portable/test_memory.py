"""The portable fallbacks at the benchmark's sizes: the kernels' results, in bounded memory."""

import inspect
import json
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import detops
from benchmarks import resident, workloads
from benchmarks.agreement import check_agreement
from benchmarks.contenders import detops_tf
from benchmarks.tasks import TASKS
from tests.portable.modes import rewritten
from tests.support.processes import run_python

# One task for each way of bounding memory; then those that repeat one of these, or need little.
ENGINES = ["roi_max_pool", "multilevel_roi_align", "deformable_attention", "dense_crf"]
REPEATS = [
    *("roi_align", "roi_bilinear_pool", "psroi_pool", "deformable_psroi_pool", "deform_conv2d"),
    *("rotated_roi_align", "rotated_box_iou", "nms", "rotated_nms", "soft_nms"),
    "linear_assignment",
]
# The bounds that docs/serving.md gives.
MOST_MEBIBYTES = dict.fromkeys(ENGINES + REPEATS, 150) | {"dense_crf": 250}


def function_of(task, data):
    if task.op == "linear_assignment":  # The benchmark compares only the matches' costs.
        return detops.linear_assignment
    if task.op == "psroi_pool":  # Only the GPU benchmark times it.
        return lambda features, rois: detops.psroi_pool(
            features, rois, workloads.BINS, spatial_scale=1 / workloads.STRIDE
        )
    with mock.patch.object(detops_tf, "graph_case", lambda function, *_: function):
        return getattr(detops_tf, task.op)(data)


def aligned(array):
    """A copy on a boundary of 64 bytes. Otherwise the session's own copy would be counted."""
    buffer = np.empty(array.nbytes + 64, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, buffer, -buffer.ctypes.data % 64)
    copy[...] = array
    return copy


def mebibytes_used(name):
    """By how much the first call of a task's portable graph raises the resident memory."""
    task = TASKS[name]
    data = task.inputs()
    function = function_of(task, data)
    inputs = {name: aligned(data[name]) for name in inspect.signature(function).parameters}

    def results(tensors):
        return tf.nest.flatten(function(**tensors))

    run = rewritten(results, {name: tf.TensorSpec(x.shape, x.dtype) for name, x in inputs.items()})
    before = resident.reset_peak()
    got = run(inputs)
    used = resident.peak_mebibytes() - before
    want = results({name: tf.constant(x) for name, x in inputs.items()})
    tolerances = {"matches": 0} if name == "linear_assignment" else task.tolerances
    check_agreement(task.name, got, list(map(np.asarray, want)), tolerances)
    return round(used)


@pytest.mark.parametrize(
    "names",
    [
        pytest.param(ENGINES, id="engines"),
        pytest.param(REPEATS, id="repeats", marks=pytest.mark.sweep),
    ],
)
def test_benchmark_sizes(names):
    script = f"""
        import json
        from tests.portable.test_memory import mebibytes_used
        print(json.dumps({{name: mebibytes_used(name) for name in {names}}}))
    """
    # Neither oneDNN's allocator nor glibc's may keep one task's memory for the next.
    freeing = {"TF_ENABLE_ONEDNN_OPTS": "0", "MALLOC_MMAP_THRESHOLD_": "262144"}
    used = json.loads(run_python(script, CUDA_VISIBLE_DEVICES="", **freeing))
    print(used)
    assert max(used.values()) > 0
    assert not {name: size for name, size in used.items() if size > MOST_MEBIBYTES[name]}
