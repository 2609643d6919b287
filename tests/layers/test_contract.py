"""What every layer promises."""

import json

import keras
import pytest
import tensorflow as tf

from detops import _library, layers
from tests.cases.vectors import assert_close
from tests.layers.cases import CASES

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def assert_same(got, want):
    """Equal types, and values that differ by no more than a reordered float32 sum."""
    for actual, wanted in zip(tf.nest.flatten(got), tf.nest.flatten(want), strict=True):
        assert actual.dtype == wanted.dtype
        assert_close(actual, wanted, 1e-5)


def functional(case, layer):
    inputs = case.symbolic_inputs()
    return keras.Model(keras.tree.flatten(inputs), case.apply(layer, inputs))


class Subclassed(keras.Model):
    def __init__(self, case, layer):
        super().__init__(autocast=False)
        self.case, self.layer = case, layer

    def call(self, inputs):
        return self.case.apply(self.layer, inputs)


def assert_works_in_models(case, layer):
    want = case.want(layer)
    model = functional(case, layer)
    for declared, wanted in zip(model.outputs, tf.nest.flatten(want), strict=True):
        assert declared.dtype == wanted.dtype.name
        assert wanted.shape.is_compatible_with(declared.shape)
    assert_same(model(keras.tree.flatten(case.inputs)), want)
    assert_same(Subclassed(case, layer)(case.inputs), want)


def test_every_layer_has_a_case():
    assert {type(case.make()).__name__ for case in CASES} == set(layers.__all__)


@each_case
def test_equals_its_op_in_functional_and_subclassed_models(case):
    assert_works_in_models(case, case.layer())


@each_case
@pytest.mark.parametrize(
    "mixed_policy",
    ["mixed_bfloat16", pytest.param("mixed_float16", marks=pytest.mark.sweep)],
    indirect=True,
)
def test_mixed_precision_narrows_features_and_nothing_else(case, mixed_policy):
    layer = case.layer()
    assert_works_in_models(case, layer)
    assert all(weight.dtype == "float32" for weight in layer.weights)


@each_case
@pytest.mark.sweep(but_every=3)
def test_compiles_with_unknown_sizes(case):
    layer = case.layer()
    specs = keras.tree.map_structure(
        lambda x: tf.TensorSpec(x.shape, x.dtype), case.symbolic_inputs()
    )
    compiled = tf.function(lambda inputs: case.apply(layer, inputs), [specs], jit_compile=True)
    assert_same(compiled(case.inputs), case.want(layer))


@each_case
def test_an_empty_batch_gives_an_empty_result(case):
    layer = case.layer()
    outputs = layer(**tf.nest.map_structure(lambda array: array[:0], case.inputs))
    shapes = [(0, *full.shape[1:]) for full in tf.nest.flatten(case.want(layer))]
    assert [output.shape for output in tf.nest.flatten(outputs)] == shapes


@each_case
def test_config_is_strict_json_and_rebuilds_the_layer(case):
    layer = case.layer(name="original", dtype="mixed_bfloat16")
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(layer), allow_nan=False))
    assert config["registered_name"] == f"detops>{type(layer).__name__}"
    clone = keras.saving.deserialize_keras_object(config)
    clone.set_weights(layer.get_weights())
    assert clone.get_config() == layer.get_config()
    assert_same(case.apply(clone), case.want(layer))


@each_case
@pytest.mark.parametrize("available", [True, False])
def test_supports_jit_only_with_the_xla_kernels(case, available, monkeypatch):
    monkeypatch.setattr(_library, "XLA_AVAILABLE", available)
    assert case.make().supports_jit is available


@pytest.mark.parametrize("case", [case for case in CASES if case.features], ids=lambda c: c.name)
def test_channels_first_gives_the_same_with_the_same_weights(case):
    def channels_first(array, name):
        if name in ("rois", "queries", "reference_points", "locations", "weights", "padding_masks"):
            return array
        if name == "output" and array.ndim == 3:  # Attention gives a row for each query.
            return array
        return keras.tree.map_structure(lambda x: keras.ops.moveaxis(x, -1, -3), array)

    layer = case.layer()
    inputs = {name: channels_first(array, name) for name, array in case.inputs.items()}
    transposed = case.make(data_format="channels_first")
    transposed(**inputs)
    transposed.set_weights(layer.get_weights())
    assert_same(transposed(**inputs), channels_first(case.want(layer), "output"))
