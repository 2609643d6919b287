"""The portable forms at the benchmark's sizes: the kernels' results, in bounded memory."""

import inspect
import json
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import detops
from benchmarks import workloads
from benchmarks.agreement import check_agreement
from benchmarks.contenders import detops_tf
from benchmarks.tasks import TASKS
from tests.portable.modes import rewritten
from tests.support.processes import run_python

INFERENCE = [
    *("roi_max_pool", "roi_bilinear_pool", "roi_align", "psroi_pool", "deformable_psroi_pool"),
    *("deform_conv2d", "nms", "dense_crf"),
]
MOST_MEGABYTES = 400


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def function_of(task):
    if task.op == "psroi_pool":  # Only the GPU benchmark times it.
        return lambda features, rois: detops.psroi_pool(
            features, rois, workloads.BINS, spatial_scale=1 / workloads.STRIDE
        )
    with mock.patch.object(detops_tf, "graph_case", lambda function, *_: function):
        return getattr(detops_tf, task.op)({})


def megabytes_used(name):
    """By how much the first call of a task's portable graph raises the resident memory."""
    task = TASKS[name]
    data, function = task.inputs(), function_of(task)
    inputs = {name: data[name] for name in inspect.signature(function).parameters}

    def results(tensors):
        return tf.nest.flatten(function(**tensors))

    run = rewritten(results, {name: tf.TensorSpec(x.shape, x.dtype) for name, x in inputs.items()})
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from the present.
    before = peak_megabytes()
    got = run(inputs)
    used = peak_megabytes() - before
    want = results({name: tf.constant(x) for name, x in inputs.items()})
    check_agreement(task.name, got, list(map(np.asarray, want)), task.tolerances)
    return round(used)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_benchmark_sizes():
    script = """
        import json
        from tests.portable.test_memory import INFERENCE, megabytes_used
        print(json.dumps({name: megabytes_used(name) for name in INFERENCE}))
    """
    # Neither oneDNN's allocator nor glibc's may keep one task's memory for the next.
    freeing = {"TF_ENABLE_ONEDNN_OPTS": "0", "MALLOC_MMAP_THRESHOLD_": "262144"}
    used = json.loads(run_python(script, CUDA_VISIBLE_DEVICES="", **freeing))
    print(used)
    assert 0 < max(used.values()) < MOST_MEGABYTES
