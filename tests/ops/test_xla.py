"""What only XLA can get wrong, and the registrations that a machine without a GPU cannot run."""

import collections

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import detops
import detops_kernels
from tests.cases import samples
from tests.cases.calls import Reference, assert_results_close
from tests.cases.samples import each
from tests.ops.modes import COMPILED, as_function


@pytest.mark.parametrize("kept", [[1, 0, 1, 1, 0, 1], [0] * 6], ids=["some", "none"])
@each(samples.POOLING)
@pytest.mark.sweep(but_every=3)
def test_number_of_rois_may_depend_on_data(call, kept):
    kept = np.array(kept, bool)
    per_roi = call.tensors.keys() - call.maps.keys()
    # Rows that are masked out must be neither refused nor pooled.
    call = call.with_entry("rois", (~kept, 0), 99)

    def pool_kept(tensors):
        masked = {name: tf.boolean_mask(tensors[name], tensors["kept"]) for name in per_roi}
        maps = {name: tensors[name] for name in call.maps}
        with tf.GradientTape() as tape:
            tape.watch(maps)
            output = as_function(call)(masked | maps)
        return {"output": output, **tape.gradient(output, maps)}

    selected = call.replace(**{name: call[name][kept] for name in per_roi})
    output = Reference().forward(selected)
    gradients = Reference().gradients(selected, np.ones_like(output))
    got = COMPILED.run(pool_kept, call.tensors | {"kept": kept})
    assert_results_close(got, {"output": output, **{x: gradients[x] for x in call.maps}}, 2e-5)


def test_channels_first_traced_beforehand_takes_rois_that_depend_on_data():
    features = tf.random.stateless_normal((1, 3, 6, 6), (0, 0))
    rois = tf.constant([[0, 0, 0, 3, 3], [0, 1, 1, 5, 4], [0, 2, 0, 4, 5.0]])
    kept = tf.constant([True, False, True])

    @tf.function(input_signature=[tf.TensorSpec((None, 5))], autograph=False)
    def align(rois):
        return detops.roi_align(features, rois, 2, data_format="channels_first")

    traced = align.get_concrete_function()
    compiled = tf.function(lambda kept: traced(tf.boolean_mask(rois, kept)), jit_compile=True)
    assert_results_close(compiled(kept), traced(rois[::2]), 0)


@pytest.mark.parametrize("sample", ["class_nms", "rotated_nms", "soft_nms"])
def test_number_of_boxes_may_depend_on_data(sample):
    call, kept = samples.SELECTION[sample], np.arange(30) % 3 > 0

    def suppress_kept(tensors):
        masked = {
            name: tf.boolean_mask(tensors[name], tensors["kept"], axis=1) for name in call.tensors
        }
        return as_function(call)(masked)

    selected = call.replace(**{name: array[:, kept] for name, array in call.tensors.items()})
    got = COMPILED.run(suppress_kept, call.tensors | {"kept": kept})
    assert_results_close(got, Reference().forward(selected), 1e-5)


@pytest.mark.parametrize(
    ("sample", "masked"),
    [
        ("least_cost", ["costs"]),
        ("rotated_iou", ["boxes1"]),
        ("attention", ["locations", "weights"]),
    ],
    ids=["assignment", "overlaps", "attention"],
)
def test_other_rows_that_depend_on_data_are_refused(sample, masked):
    call = samples.ALL[sample]

    def call_on_kept(tensors):
        rows = {name: tf.boolean_mask(tensors[name], tensors["kept"], axis=1) for name in masked}
        return as_function(call)(rows)

    kept = np.arange(call[masked[0]].shape[1]) != 1
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"`{masked[0]}` must not depend on"):
        COMPILED.run(call_on_kept, call.tensors | {"kept": kept})


def test_number_of_negatives_may_depend_on_data():
    @tf.function(jit_compile=True)
    def assign(hard):
        negatives = tf.boolean_mask(tf.range(4), hard)[None]
        return detops.target_assign(tf.zeros((1, 1, 4, 4)), [[7]], [[0, -1, -1, -1]], negatives)

    targets = assign(tf.constant([False, True, False, True]))
    assert targets.label_weights.numpy().tolist() == [[1, 1, 0, 1]]


HALVES = np.float32([[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]])
WITH_TWO_RAGGED_ARGUMENTS = {
    "multibox_target": lambda first, second: (
        detops.multibox_target(HALVES, first(HALVES), second([4, 5])).labels
    ),
    "target_assign": lambda first, second: (
        detops.target_assign(first(HALVES[:, None]), second([4, 5]), [[0], [0]]).boxes
    ),
    "deformable_psroi_pool": lambda first, second: (
        detops.deformable_psroi_pool(
            tf.reshape(tf.range(8.0), (2, 2, 2, 1)), second(HALVES), first(tf.ones((2, 1, 1, 2))), 1
        ).values
    ),
}


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.parametrize("compiled", [False, True], ids=["graph", "compiled"])
@each(WITH_TWO_RAGGED_ARGUMENTS, "function")
def test_ragged_arguments_must_agree(function, compiled):
    def call(splits):
        return function(
            lambda rows: tf.RaggedTensor.from_row_splits(rows, [0, 1, 2], validate=False),
            lambda rows: tf.RaggedTensor.from_row_splits(rows, splits, validate=False),
        )

    traced = tf.function(call, jit_compile=compiled, autograph=False)
    equal = tf.constant([0, 1, 2], tf.int64)
    assert_results_close(traced(equal), call(equal), 0)
    counts = ", but image 0 has 1 and 2" if compiled else ""
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"rows for each image{counts}"):
        traced(tf.constant([0, 2, 2], tf.int64))


def test_every_op_is_registered_for_every_device():
    devices = collections.defaultdict(set)
    for kernel in kernels.get_all_registered_kernels().kernel:
        if kernel.op.startswith("Detops"):
            devices[kernel.op].add(kernel.device_type)
    wanted = {"CPU", "XLA_CPU_JIT"}
    if detops.build_info()["cuda"]:
        wanted |= {"GPU", "XLA_GPU_JIT"}
    assert devices == {f"Detops{name}": wanted for name in detops_kernels.OPS}
