"""One model that holds many layers, and in the sweep all: fitted, saved and loaded."""

import json
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf

from detops import _library, layers
from tests.cases.vectors import assert_close
from tests.layers.cases import CASES
from tests.support.processes import run_python

TRAINED = ("features", "values", "deltas", "logits", "queries", "weights")
# One case for each backward kernel. The other cases repeat one of these, or have no gradient.
DISTINCT = (
    *("max_pool", "psroi_learned_offsets", "conv_learned_offsets", "crf", "loss"),
    *("multilevel_align", "rotated_align", "attention_learned_points"),
)


def through_dense(tensor):
    return keras.layers.Dense(tensor.shape[-1], use_bias=False)(tensor)


def model_of(cases):
    """Puts a dense layer before each activation, so that its gradient moves a weight."""
    keras.utils.set_random_seed(0)
    inputs, outputs = {}, {}
    for case in cases:
        inputs[case.name] = symbolic = case.symbolic_inputs()
        trained = {
            name: keras.tree.map_structure(through_dense, tensors)
            for name, tensors in symbolic.items()
            if name in TRAINED and case.has_gradients
        }
        result = case.apply(case.layer(), symbolic | trained)
        for index, tensor in enumerate(keras.tree.flatten(result)):
            outputs[f"{case.name}_{index}"] = tensor
    return keras.Model(keras.tree.flatten(inputs), outputs)


def data_of(cases):
    return keras.tree.flatten({case.name: case.inputs for case in cases})


def fit(cases, optimizer=None, **options):
    """Returns the model after two steps, and how far each of its weights moved."""
    model, data = model_of(cases), data_of(cases)
    zeros = {name: np.zeros(y.shape, np.float32) for name, y in model(data).items()}
    losses = {name: "mse" for name, y in model.output.items() if "float" in y.dtype}
    before = model.get_weights()
    model.compile(optimizer or keras.optimizers.SGD(0.01), losses, **options)
    model.fit(data, zeros, epochs=2, shuffle=False, verbose=0)
    return model, [new - old for new, old in zip(model.get_weights(), before, strict=True)]


@pytest.fixture(scope="module", params=["distinct", pytest.param("all", marks=pytest.mark.sweep)])
def cases(request):
    return [case for case in CASES if request.param == "all" or case.name in DISTINCT]


@pytest.fixture(scope="module")
def plain_steps(cases):
    return fit(cases, jit_compile=False)[1]


@pytest.fixture
def visible_gpu(monkeypatch):
    """Keras turns XLA on by default only where it sees a GPU."""
    devices = [*tf.config.list_physical_devices("CPU"), SimpleNamespace(device_type="GPU")]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda *_: devices)


def assert_same_steps(got, want):
    for step, wanted in zip(got, want, strict=True):
        assert_close(step, wanted, 1e-5)


def test_fit_moves_every_weight(plain_steps):
    assert all(np.isfinite(step).all() and np.abs(step).max() > 1e-5 for step in plain_steps)


def test_default_fit_beside_a_gpu_is_compiled_and_takes_the_same_steps(
    cases, plain_steps, visible_gpu
):
    model, steps = fit(cases)
    assert model.jit_compile
    assert_same_steps(steps, plain_steps)


def test_default_fit_beside_a_gpu_falls_back_without_the_xla_kernels(visible_gpu, monkeypatch):
    monkeypatch.setattr(_library, "XLA_AVAILABLE", False)
    model, (step,) = fit(CASES[:1])
    assert not model.jit_compile
    assert step.any()


@pytest.mark.sweep
def test_mixed_precision_fit_follows_float32(cases, plain_steps, mixed_policy):
    optimizer, narrow_range = keras.optimizers.SGD(0.01), mixed_policy.compute_dtype == "float16"
    if narrow_range:
        # Keras's first scale overflows here, and would skip both steps.
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer, initial_scale=256.0)
    # Compiling is slow, so one policy stands for both under XLA.
    _, steps = fit(cases, optimizer, jit_compile=narrow_range)
    for step, wanted in zip(steps, plain_steps, strict=True):
        assert np.linalg.norm(step - wanted) < 0.2 * np.linalg.norm(wanted)


def test_loss_scaling_skips_a_step_that_overflows_and_then_trains():
    features, rois = keras.Input((4, 4, 1)), keras.Input((1, 4))
    scaled = keras.layers.Dense(1, kernel_initializer="ones", dtype="mixed_float16")(features)
    pooled = layers.DeformablePSROIPooling(1, dtype="mixed_float16")(scaled, rois)
    model = keras.Model([features, rois], pooled)
    optimizer = keras.optimizers.LossScaleOptimizer(
        keras.optimizers.SGD(0.1), initial_scale=2.0**16
    )
    model.compile(optimizer, "mae")
    batch = [np.full((1, 4, 4, 1), 0.5), np.float32([[[0, 0, 3, 3]]])], np.zeros((1, 1, 1, 1, 1))

    assert model.train_on_batch(*batch) == 0.5
    assert optimizer.dynamic_scale.numpy() == 2.0**15
    assert model.predict_on_batch(batch[0]).item() == 0.5
    model.train_on_batch(*batch)
    assert model.predict_on_batch(batch[0]).item() == pytest.approx(0.375, abs=1e-3)


@pytest.mark.sweep
def test_a_new_process_loads_the_models_even_without_the_xla_library(tmp_path):
    model, data = model_of(CASES), data_of(CASES)
    model.save(tmp_path / "all.keras")
    model.export(tmp_path / "all", verbose=False)
    np.savez(tmp_path / "data.npz", *data)

    features, rois = keras.Input((None, None, 1)), keras.Input((None, 4))
    keras.Model([features, rois], layers.ROIPooling(2)(features, rois)).save(tmp_path / "max.keras")

    printed = run_python(
        """
        import json, os
        import keras, numpy as np, pytest, tensorflow as tf

        load = tf.load_op_library
        tf.load_op_library = lambda path: load(path.replace("libdetops_xla", "absent"))
        with pytest.warns(UserWarning, match="not under XLA"):
            import detops
        assert not detops.layers.ROIPooling(2).supports_jit

        os.chdir(os.environ["FOLDER"])
        data = list(np.load("data.npz").values())
        ramp = [np.arange(16.0).reshape(1, 4, 4, 1), np.float32([[[0, 0, 3, 3]]])]
        exported = tf.saved_model.load("all")
        results = [
            keras.models.load_model("all.keras")(data),
            exported.serve(data),
            keras.models.load_model("max.keras")(ramp),
        ]
        print(json.dumps(tf.nest.map_structure(lambda y: y.numpy().tolist(), results)))
        """,
        FOLDER=str(tmp_path),
    )
    reloaded, served, pooled = json.loads(printed)
    for name, want in model(data).items():
        assert_close(reloaded[name], want, 0, name)
        assert_close(served[name], want, 1e-5, name)
    assert np.ravel(pooled).tolist() == [5, 7, 13, 15]
