"""What the libraries need when they load, and what happens where they do not fit."""

import importlib.util
import os
import re
import subprocess
import sys

import pytest
import tensorflow as tf

import detops
import detops_kernels
from tests.support.processes import run_python

KERNELS = detops_kernels.LIBRARY_DIR / "libdetops_kernels.so"


def load_afresh():
    """Runs the loader again, as a module that nothing else sees."""
    spec = importlib.util.find_spec("detops._library")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def break_library(monkeypatch):
    load = tf.load_op_library

    def break_library(name):
        def load_or_fail(path):
            if path.endswith(name):
                raise tf.errors.NotFoundError(None, None, "undefined symbol: _ZN10tensorflow")
            return load(path)

        monkeypatch.setattr(tf, "load_op_library", load_or_fail)

    return break_library


def test_another_tensorflow_is_refused(monkeypatch):
    built = re.escape(detops.build_info()["tensorflow"])
    monkeypatch.setattr(tf, "__version__", "2.3.1")
    with pytest.raises(ImportError, match=rf"(?s){built}.*2\.3\.1.*pip install"):
        load_afresh()


def test_a_missing_symbol_says_how_to_rebuild(break_library):
    break_library("libdetops_ops.so")
    with pytest.raises(ImportError, match="pip install"):
        load_afresh()


def test_ops_work_where_the_xla_part_cannot_load(break_library):
    break_library("libdetops_xla.so")
    with pytest.warns(UserWarning, match="not under XLA"):
        library = load_afresh()
    assert library.build_info()["xla"] is False
    features, rois = tf.reshape(tf.range(16.0), (1, 4, 4, 1)), tf.constant([[[0.0, 0, 3, 3]]])
    assert library.raw_op("RoiMaxPool", features=features, rois=rois, rows=1, cols=1) == 15


def test_kernels_need_neither_tensorflow_nor_a_cuda_library():
    listing = subprocess.check_output(["readelf", "--wide", "--dynamic", "--dyn-syms", KERNELS])
    needed = re.findall(rb"\(NEEDED\).*\[(.*)\]", listing)
    assert b"libc.so.6" in needed
    assert not [name for name in needed if re.search(rb"cuda|tensorflow", name)]
    # TensorFlow exports cuda* stubs of its own, to which these would bind.
    assert not re.findall(rb" _*cuda[A-Z]\w*", listing)


def default_isa_with(setting):
    command = [sys.executable, "-c", "import detops_kernels as k; print(k.default_isa())"]
    environment = os.environ | {"DETOPS_ISA": setting}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_instruction_set_can_be_forced():
    baseline = detops_kernels.backends()[0]
    assert default_isa_with(baseline).stdout.strip() == baseline


def test_unknown_instruction_set_is_refused():
    assert 'DETOPS_ISA is "mmx"' in default_isa_with("mmx").stderr


def test_a_nightly_tensorflow_gets_a_warning(monkeypatch, tmp_path):
    (tmp_path / "tensorflow_version.txt").write_text(f"{tf.__version__}.dev20300101")
    monkeypatch.setattr(detops_kernels, "LIBRARY_DIR", tmp_path)
    monkeypatch.setattr(tf, "load_op_library", lambda _: None)
    with pytest.warns(UserWarning, match="nightly TensorFlow .*dev20300101"):
        load_afresh()


@pytest.mark.sweep
def test_layers_and_models_name_the_backend_that_they_need():
    pytest.importorskip("jax")
    script = """
        import pytest
        from detops import layers, models

        for make in (
            lambda: layers.ROIAlign(7),
            lambda: layers.DeformableConv2D(4, 3),
            layers.DenseCRF,
            models.ResNet,
            lambda: models.SSD(["a"]),
            lambda: models.RFCN(["a"]),
        ):
            with pytest.raises(RuntimeError, match="is 'jax'. Set KERAS_BACKEND=tensorflow"):
                make()
        print("refused")
    """
    assert run_python(script, KERAS_BACKEND="jax") == "refused"
