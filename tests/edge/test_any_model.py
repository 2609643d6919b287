"""Models other than detectors, and Keras's own export."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import detops
from detops import layers, training
from detops.compat import mxnet
from detops.edge import runtimes
from tests.cases.samples import normal
from tests.cases.vectors import assert_close
from tests.serving import models

each_format = pytest.mark.parametrize("format", ["litert", "onnx"])


def assert_same_outputs(file, inputs, want):
    for runtime in runtimes.RUNTIMES[file.suffix]:
        got = runtimes.load(file.read_bytes(), file.suffix, runtime).run(inputs)
        assert got.keys() == want.keys()
        for name in want:
            assert_close(got[name], np.asarray(want[name]), 1e-4, f"{runtime}: {name}")


@each_format
def test_inputs_and_outputs_keep_their_names(format, tmp_path):
    features, rois = keras.Input((4, 4, 1), name="features"), keras.Input((1, 4), name="rois")
    pooled = layers.ROIPooling(2, method="bilinear")(features, rois)
    model = keras.Model([features, rois], {"pooled map": pooled, "model": features + 1})
    inputs = models.RAMP | {"rois": np.float32([[[0, 0, 0.5, 1]]])}
    file = detops.export(model, tmp_path, format=format)
    assert_same_outputs(file, inputs, model(list(inputs.values())))
    with pytest.raises(ValueError, match="does not say that it is a detector"):
        training.ExportedDetector(file)


@each_format
@pytest.mark.parametrize(
    ("make", "inputs", "left_out"),
    [
        (
            models.every_layer,
            models.layer_inputs,
            ["loss", "assigned", "filtered", "smoothed", "refined"],
        ),
        (models.newer_layers, models.newer_inputs, ["assigned", "sampled_labels", "sampled_rois"]),
    ],
)
@pytest.mark.sweep
def test_every_inference_layer(format, make, inputs, left_out, tmp_path):
    whole, inputs = make(), inputs(2, 6, 8, 5)
    kept = keras.Model(whole.input, {k: x for k, x in whole.output.items() if k not in left_out})
    file = detops.export(kept, tmp_path, format=format, warmup=inputs)
    assert_same_outputs(file, inputs, kept(inputs))


@each_format
def test_pyramid_proposals_mxnet_detections_groups_and_gelu(format, tmp_path):
    anchors = np.concatenate([detops.anchors(2, 8, [8, 12]), detops.anchors(1, 16, [16, 24])])
    convolve = keras.layers.Conv2D(6, 1, groups=2, activation="gelu")
    convolve.build((1, 1, 10, 6))

    def heads(inputs):
        x = convolve(inputs)[0]
        levels = {"anchors_per_level": (8, 2), "max_candidates": 4, "max_outputs": 8}
        proposals = detops.generate_proposals(anchors, x[..., :4], x[..., 4], (16, 16), **levels)
        probabilities = tf.transpose(tf.nn.softmax(x[..., 4:]), [0, 2, 1])
        deltas = tf.reshape(x[..., :4], [1, -1])
        detections = mxnet.MultiBoxDetection(probabilities, deltas, anchors[None] / 16)
        return {"proposals": proposals.boxes, "detections": detections}

    inputs = normal(np.random.default_rng(0), 1, 1, 10, 6)
    spec = tf.TensorSpec(inputs.shape)
    file = detops.export(Calls(heads), tmp_path, format=format, input_signature=spec)
    assert_same_outputs(file, {"input": inputs}, heads(inputs))


def test_open_sizes_must_be_given(tmp_path):
    with pytest.raises(ValueError, match=r"`rois` has shape \(None, None, 4\).*`input_signature`"):
        detops.export(models.max_pooling(), tmp_path, format="litert")


class Calls(keras.Model):
    def __init__(self, function):
        super().__init__()
        self.function, self.built = function, True

    def call(self, inputs):
        return self.function(inputs)


@each_format
def test_stock_op_without_a_form_is_refused_by_name(format, tmp_path):
    with pytest.raises(ValueError, match=r"has no (builtin|standard) form of Zeta"):
        detops.export(
            Calls(lambda x: tf.math.zeta(x, x)),
            tmp_path,
            format=format,
            input_signature=tf.TensorSpec([2]),
        )
    assert not list(tmp_path.iterdir())


def test_rows_that_are_selected_are_refused(tmp_path):
    model = Calls(lambda x: detops.roi_align(tf.ones((1, 4, 4, 1)), x[x[:, 0] >= 0], 2))
    with pytest.raises(ValueError, match=r"fixed shapes.*DetopsRoiSample"):
        detops.export(model, tmp_path, format="onnx", input_signature=tf.TensorSpec([3, 5]))


@pytest.mark.parametrize(
    ("format", "name"),
    [("onnx", "model.onnx"), ("litert", "model.tflite"), ("openvino", "model.xml")],
)
def test_keras_export_points_to_ours(format, name, tmp_path):
    model = models.max_pooling()
    model(list(models.RAMP.values()))
    with pytest.raises(ValueError, match=r"`detops\.export\(model, folder, format="):
        model.export(str(tmp_path / name), format=format)
    assert not list(tmp_path.iterdir())
