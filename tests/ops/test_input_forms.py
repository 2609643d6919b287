"""Every other way to pass the same input gives the same result."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python import pywrap_tfe

import detops
from tests.cases import samples
from tests.cases.calls import (
    LEVELS,
    Reference,
    assert_results_close,
    assert_same_bits,
    named,
    upstream_for,
)
from tests.cases.samples import each
from tests.ops.modes import EAGER, GRAPH, as_function, in_modes, to_numpy

MAPS = {"features", *LEVELS, "values", "positions", "logits", "image", "mask"}


def _widened(array):
    return array.astype(np.int64) if array.dtype == np.int32 else array


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, tf.Variable, _widened])
@each(samples.ALL)
def test_tensor_likes(call, form):
    got = as_function(call)({name: form(array) for name, array in call.tensors.items()})
    assert_same_bits(to_numpy(got), EAGER.forward(call))


@pytest.mark.parametrize("dtype", [np.float64, np.float16, np.int32])
@each(samples.POOLING)
def test_rois_of_any_type(call, dtype):
    whole = np.round(call["rois"])
    got = EAGER.forward(call.replace(rois=whole.astype(dtype)))
    assert_same_bits(got, EAGER.forward(call.replace(rois=whole)))


@in_modes(EAGER, GRAPH)
@each(samples.POOLING | samples.CONVOLUTION | samples.FILTERING | samples.CRF)
@pytest.mark.sweep(but_every=5)
def test_channels_first(mode, call):
    # Small maps of known size go through tf.transpose, and the graph's through our own op.
    _assert_channels_first_agrees(mode, call)


@pytest.mark.parametrize("op", ["roi_pool", "roi_align", "rotated_roi_align"])
def test_wide_channels_first_maps_are_pooled_as_they_are(op):
    options = {"method": "bilinear"} if op == "roi_pool" else {}
    call = samples.pooling(op, depth=70, output_size=(2, 3), **options)
    _assert_channels_first_agrees(EAGER, call)

    first = call.replace(
        features=np.moveaxis(call["features"], -1, 1), data_format="channels_first"
    )
    traced = tf.function(as_function(first), autograph=False).get_concrete_function(first.tensors)
    assert not {"Transpose", "DetopsSwapAxes"} & {x.type for x in traced.graph.get_operations()}


def test_wide_channels_first_maps_compile_when_traced_beforehand():
    call = samples.pooling("roi_align", depth=70, output_size=(2, 3))
    first = call.replace(
        features=np.moveaxis(call["features"], -1, 1), data_format="channels_first"
    )
    traced = tf.function(as_function(first), autograph=False).get_concrete_function(first.tensors)
    compiled = tf.function(traced, jit_compile=True, autograph=False)
    assert_results_close(compiled(first.tensors).numpy(), EAGER.forward(first), 1e-6)


def _assert_channels_first_agrees(mode, call):
    def moved(arrays):
        maps = arrays.keys() & {*MAPS, "offsets", "output"}
        return arrays | {name: np.moveaxis(arrays[name], -1, 1) for name in maps}

    first = call.replace(**moved(call.tensors), data_format="channels_first")
    want = EAGER.forward(call)
    assert_results_close(mode.forward(first), moved(named(want)), 1e-6)
    upstream = upstream_for(want)
    got = mode.gradients(first, np.moveaxis(upstream, -1, 1))
    assert_results_close(got, moved(EAGER.gradients(call, upstream)), 1e-5)


def _rois_by_image(call, images):
    """The call with its ROIs given to `images`, and its per-ROI tensors without that column."""
    flat = call.with_entry("rois", np.s_[:, 0], images)
    per_roi = {name: flat[name] for name in flat.tensors.keys() - flat.maps.keys()}
    return flat, per_roi | {"rois": flat["rois"][:, 1:]}


@in_modes()
@each(samples.POOLING)
def test_dense_rois_per_image(mode, call):
    def split(array):
        return array.reshape(2, 3, *array.shape[1:])

    flat, per_roi = _rois_by_image(call, [0, 0, 0, 1, 1, 1])
    dense = flat.replace(**{name: split(array) for name, array in per_roi.items()})
    want = EAGER.forward(flat)
    assert_same_bits(mode.forward(dense), split(want))
    upstream = upstream_for(want)
    gradients = EAGER.gradients(flat, upstream)
    gradients |= {name: split(gradients[name]) for name in gradients.keys() & per_roi.keys()}
    assert_results_close(mode.gradients(dense, split(upstream)), gradients, 1e-6)


def _ragged(arrays, counts):
    return {k: tf.RaggedTensor.from_row_lengths(rows, counts) for k, rows in arrays.items()}


@pytest.mark.parametrize("counts", [[2, 4], [0, 6], [6, 0]], ids=str)
@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
@each(samples.POOLING)
@pytest.mark.sweep(but_every=5)
def test_ragged_rois(call, wrap, counts):
    flat, per_roi = _rois_by_image(call, np.repeat([0, 1], counts))
    got = wrap(as_function(flat))(_ragged(per_roi, counts))
    assert got.row_lengths().numpy().tolist() == counts
    assert_same_bits(got.values.numpy(), EAGER.forward(flat))


@pytest.mark.parametrize("counts", [[2, 4], [0, 3], [0, 0]], ids=str)
@pytest.mark.parametrize("sample", ["matching", "mining", "assignment"])
def test_ragged_truths(sample, counts):
    call = samples.SELECTION[sample]
    present = np.arange(call["labels"].shape[1]) < np.array(counts)[:, None]
    call = call.replace(labels=np.where(present, call["labels"].clip(0), -1))
    per_truth = call.tensors.keys() & {"boxes", "encoded_boxes", "labels"}
    ragged = _ragged({name: call[name][present] for name in per_truth}, counts)
    if sample == "assignment":
        call = call.with_entry("matches", call["matches"] >= np.array(counts)[:, None], -1)
        ragged["negatives"] = tf.ragged.boolean_mask(call["negatives"], call["negatives"] >= 0)
    for function in as_function(call), tf.function(as_function(call)):
        assert_results_close(to_numpy(function(ragged)), Reference().forward(call), 1e-5)


def test_uneven_lists_may_mix_types():
    halves = [[0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]]
    boxes = [np.array([[0, 0, 1, 1]]), np.array(halves)]
    targets = detops.multibox_target(halves, boxes, [np.int8([0]), np.array([1, 200])])
    assert targets.labels.numpy().tolist() == [[1, 0], [2, 201]]


@in_modes(EAGER, GRAPH)
@pytest.mark.parametrize(
    ("first", "second"), [((), ()), ((), (2,)), ((3, 1), (2,)), ((1,), (0,))], ids=str
)
def test_rotated_overlaps_broadcast(mode, first, second):
    call = samples.SELECTION["rotated_iou"]
    call = call.replace(
        boxes1=np.resize(call["boxes1"], (*first, 4, 5)),
        boxes2=np.resize(call["boxes2"], (*second, 3, 5)),
    )
    assert_results_close(mode.forward(call), Reference().forward(call), 1e-4)


@pytest.mark.parametrize(("dtype", "result"), [(np.float64, np.float64), (np.int32, np.float32)])
def test_type_of_rotated_overlaps(dtype, result):
    ious = detops.rotated_box_iou(np.array([[0, 0, 4, 2, 0]], dtype), [[1, 0, 4, 2, 0]]).numpy()
    assert ious.dtype == result and ious.item() == pytest.approx(
        0.6, float(np.finfo(result).resolution)
    )


@pytest.mark.parametrize(
    "form",
    [np.array, tf.constant, lambda shapes: list(map(tf.TensorShape, shapes))],
    ids=["array", "tensor", "shapes"],
)
def test_forms_of_level_shapes(form):
    call = samples.ATTENTION["uneven_attention"]

    def attend(tensors):
        sizes = {"level_shapes": form(call["level_shapes"]), "points_per_level": np.int32([1, 4])}
        return as_function(call)(tensors | sizes)

    assert_same_bits(GRAPH.run(attend, call.tensors), EAGER.forward(call))


def test_half_precision_values_take_float32_locations_unrounded():
    # Float16 would put the centre of cell 4097 on the edge of cell 4096.
    values = np.float16(np.arange(8192) % 2).reshape(1, -1, 1, 1)
    locations = np.float32([4097.5 / 8192, 0.5]).reshape(1, 1, 1, 1, 1, 2)
    attended = detops.deformable_attention(values, [(1, 8192)], locations, np.ones((1,) * 5))
    assert attended.dtype == tf.float16 and attended.numpy().item() == 1


def test_sizes_may_be_numpy_values():
    call = samples.POOLING["max_pool"]
    want = EAGER.forward(call.replace(output_size=2))
    for size in np.array(2), np.int32(2), np.array([2, 2]):
        assert_same_bits(detops.roi_pool(**call.arguments | {"output_size": size}).numpy(), want)


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("middle", [(20,), (2, 2, 5), (1, 2, 5, 2)], ids=str)
def test_filter_takes_any_number_of_middle_axes(middle):
    call = samples.FILTERING["filter"]
    folded = {name: array.reshape(2, *middle, -1) for name, array in call.tensors.items()}
    got = GRAPH.forward(call.replace(**folded))
    assert_same_bits(got, EAGER.forward(call).reshape(2, *middle, -1))


def test_integer_costs_are_not_rounded():
    costs = np.int32([[[1, 0], [0, 1]]]) + 2**24
    assert detops.linear_assignment(costs).numpy().tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("nms", ["DetopsNms"]),
        ("rotated_iou", ["DetopsRotatedBoxIou"]),
        ("roi_align", ["ExpandDims", "DetopsRoiSample", "Squeeze"]),
    ],
)
def test_an_eager_call_runs_no_needless_op(name, ops, monkeypatch):
    """Each costs a small call about as much as the kernel does."""
    call, ran, execute = samples.ALL[name], [], pywrap_tfe.TFE_Py_FastPathExecute
    tensors = tf.nest.map_structure(tf.constant, call.tensors)
    monkeypatch.setattr(
        pywrap_tfe, "TFE_Py_FastPathExecute", lambda *x: ran.append(x[1]) or execute(*x)
    )
    as_function(call)(tensors)
    assert ran == ops
