"""Exported detectors in their real runtimes, against the Keras model."""

import json
import shutil
import sys

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

import detops
from detops import data, training
from detops.edge.runtimes import RUNTIMES
from detops.models import RFCN, SSD, MobileNetV3, ResNet
from detops.models.description import Description, describe
from detops_cli.__main__ import main
from tests.docs.manual import blocks
from tests.serving.models import SMALL_RFCN, shaken
from tests.support.processes import CHECKOUT

each_format = pytest.mark.parametrize("format", ["litert", "onnx"])


def command(capsys, *arguments):
    capsys.readouterr()
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def assert_standard_ops_only(file):
    if file.suffix == ".onnx":
        onnx.checker.check_model(model := onnx.load(file), full_check=True)
        assert [opset.domain for opset in model.opset_import] == [""]
    else:
        model = schema.ModelT.InitFromPackedBuf(file.read_bytes())
        assert not [code.customCode for code in model.operatorCodes if code.customCode]


def assert_finds_what_the_model_finds(file, model):
    assert_standard_ops_only(file)
    images = np.random.default_rng(0).uniform(0, 255, (2, *model.image_size, 3))
    want = model.detect(images)
    assert np.min(want["counts"]) > 1
    for runtime in RUNTIMES[file.suffix]:
        exported = training.ExportedDetector(file, runtime)
        assert exported.description == describe(model)
        got = exported.detect(images)
        assert got.keys() == want.keys()
        for name, tolerance in {"counts": 0, "labels": 0, "scores": 1e-5, "boxes": 1e-2}.items():
            assert got[name].dtype == want[name].dtype
            np.testing.assert_allclose(got[name], want[name], 0, tolerance, err_msg=runtime)


@each_format
def test_ssd_from_the_command_to_a_client(format, ssd, photo, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ssd.save("model.keras")
    file = tmp_path / command(capsys, "export", ".", "edge", "--format", format)["path"]
    assert file == tmp_path / "edge" / {"litert": "model.tflite", "onnx": "model.onnx"}[format]
    assert_finds_what_the_model_finds(file, ssd)

    # This model learned from tiles, and has a threshold for each class.
    (want,), (got,) = (command(capsys, "detect", model, photo) for model in ("model.keras", "edge"))
    assert len(want["detections"]) > ssd.max_detections / 2
    for own, other in zip(got["detections"], want["detections"], strict=True):
        assert own == other | {x: pytest.approx(other[x], abs=1e-2) for x in ("score", "box")}
    with pytest.raises(SystemExit, match="2"):
        main(["detect", str(file), str(photo), "--threshold", "0.001"])
    assert "finds only what scores over 0.01" in capsys.readouterr().err

    shutil.copy(photo, "street.jpg")
    whole = next(training.Predictor(ssd, tile_size=False)([photo]))
    clients = [
        text for _, text in blocks(CHECKOUT / "docs/serving.md") if f'"edge/{file.name}"' in text
    ]
    assert len(clients) == len(RUNTIMES[file.suffix])
    for client in clients:
        exec(client, {})
        name, score, box = capsys.readouterr().out.splitlines()[0].split("\t")
        assert name == ssd.class_names[whole.labels[0]]
        # Pillow rounds the pixels that it resizes.
        assert float(score) == pytest.approx(whole.scores[0], rel=0.05)
        np.testing.assert_allclose(np.fromstring(box[1:-1], sep=" "), whole.boxes[0], atol=1)


KINDS = {
    "deformable_rfcn": (RFCN, lambda: ResNet(10, stages=2, width=4, deformable=True), SMALL_RFCN),
    "plain_rfcn": (RFCN, lambda: ResNet(10, stages=2, width=4), {"deformable_pooling": False}),
    "mobile_ssd": (SSD, lambda: MobileNetV3(stages=2), {}),
}


@each_format
@pytest.mark.parametrize(
    "kind", [pytest.param(x, marks=[pytest.mark.sweep] * (x != "deformable_rfcn")) for x in KINDS]
)
def test_other_detector(kind, format, tmp_path):
    keras.utils.set_random_seed(0)
    detector, backbone, options = KINDS[kind]
    sizes = {"image_size": (32, 48), "anchor_sizes": [(12, 12), (16, 24)], "head_width": 4}
    model = shaken(detector(["a", "b"], backbone=backbone(), max_detections=8, **sizes, **options))
    assert_finds_what_the_model_finds(detops.export(model, tmp_path, format=format), model)


def test_raw_heads_decode_to_the_detections(ssd):
    images = np.random.default_rng(0).uniform(0, 255, (2, *ssd.image_size, 3))
    heads = ssd.raw_heads(images)
    assert [x.shape for x in heads.values()] == [(2, 48, 4), (2, 48, 4), (2, 48, 3)]
    found = detops.decode_detections(
        **heads, image_size=ssd.image_size, max_outputs=16, iou_threshold=0.5, voting_threshold=0.7
    )
    np.testing.assert_array_equal(found.boxes, ssd.detect(images)["boxes"])


def test_raw_heads_of_a_mixed_precision_model_are_float32(ssd, tmp_path, monkeypatch):
    """With oneDNN on, a detector may double a lone image. The file must not."""
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")
    mixed = SSD.from_config(ssd.get_config() | {"dtype": "mixed_bfloat16"})
    mixed.set_weights(ssd.get_weights())
    file = detops.export(mixed, tmp_path, format="onnx", raw_heads=True)
    assert mixed.head.compute_dtype == "bfloat16"
    assert_finds_what_the_model_finds(file, ssd)
    graph = onnx.shape_inference.infer_shapes(onnx.load(file)).graph
    assert {x.name for x in graph.output} == {"anchors", "deltas", "logits"}
    assert not {"NonMaxSuppression", "TopK"} & {node.op_type for node in graph.node}
    shapes = {x.name: x.type.tensor_type.shape for x in graph.value_info}
    assert {shapes[x.output[0]].dim[0].dim_value for x in graph.node if x.op_type == "Conv"} == {1}


def int8_shapes(file):
    if file.suffix == ".onnx":
        values = onnx.shape_inference.infer_shapes(onnx.load(file)).graph.value_info
        types = [x.type.tensor_type for x in values]
        return [
            [n.dim_value for n in x.shape.dim]
            for x in types
            if x.elem_type == onnx.TensorProto.UINT8
        ]
    tensors = schema.ModelT.InitFromPackedBuf(file.read_bytes()).subgraphs[0].tensors
    return [list(x.shape) for x in tensors if x.type == schema.TensorType.INT8]


@each_format
def test_int8_quantises_the_network_alone(format, ssd, shapes_folder, tmp_path, capsys):
    keras.utils.set_random_seed(0)
    dataset = data.read(shapes_folder, "val")
    model = SSD.from_config(
        ssd.get_config()
        | {"training_images": None, "class_thresholds": None, "class_names": dataset.class_names}
    )
    shaken(model.head)
    model.save(tmp_path / "model.keras")
    facts = command(
        capsys, "export", tmp_path, tmp_path / "out", "--format", format, "--int8", shapes_folder
    )
    file = tmp_path / facts["path"]
    assert_standard_ops_only(file)
    for name, scored in {"float32": tmp_path, "int8": file}.items():
        assert facts[name].items() <= command(capsys, "evaluate", scored, shapes_folder).items()

    # Only the network's kernels and maps: a box or a score has an axis of all anchors or outputs.
    shapes = int8_shapes(file)
    assert len(shapes) > 8
    assert {len(shape) for shape in shapes} == {4}
    assert not {48, 48 * len(model.class_names)} & {size for shape in shapes for size in shape}

    image = training.Predictor(model).network_inputs(dataset.samples[0].path)
    want = model.detect(image)
    assert want["counts"] > 0
    for runtime in RUNTIMES[file.suffix]:
        got = training.ExportedDetector(file, runtime).detect(image)
        np.testing.assert_allclose(got["scores"][0, 0], want["scores"][0, 0], rtol=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "tflite"}, "`format` must be .*litert.*tflite"),
        ({"format": "onnx", "ops": "native"}, "`ops`"),
        ({"raw_heads": True}, 'SSD in "saved_model"'),
        ({"format": "onnx", "int8": []}, "`int8` .* empty"),
        ({"format": "onnx", "int8": "folder"}, "`int8` must list RGB images .*'folder'"),
        ({"format": "onnx", "int8": np.zeros((8, 8, 3))}, r"one has shape \(8, 3\)"),
        ({"format": "onnx", "int8": np.full((1, 8, 8, 3), 0.5)}, "0 to 255, but they reach 0.5"),
    ],
)
def test_bad_options_write_nothing(options, message, ssd, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        detops.export(ssd, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_file_of_the_users_is_kept(ssd, tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(FileExistsError, match=r"model\.onnx would be overwritten"):
        detops.export(ssd, tmp_path, format="onnx")
    with pytest.raises(NotADirectoryError, match="must be the folder"):
        detops.export(ssd, tmp_path / "other.onnx", format="onnx")
    assert [x.read_text() for x in tmp_path.iterdir()] == ["mine"]


def test_a_missing_converter_is_named_with_its_extra(ssd, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(ImportError, match=r"tf2onnx.*\[export\]"):
        detops.export(ssd, tmp_path, format="onnx")


@pytest.mark.parametrize("name", ["model.onnx", "model.tflite", "saved_model.pb"])
def test_a_damaged_export_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"half a model")
    with pytest.raises(ValueError, match=f"{name} cannot be used. .* cannot load it"):
        training.ExportedDetector(tmp_path)


def test_keras_export_of_a_detector_works_or_points_to_ours(ssd, tmp_path):
    with pytest.raises(ValueError, match=r"'onnx'. Use `detops\.export"):
        ssd.export(tmp_path / "model.onnx", format="onnx")
    ssd.export(tmp_path, verbose=False)
    images = np.full((1, *ssd.image_size, 3), 99, np.float32)
    loaded = tf.saved_model.load(str(tmp_path))
    got = loaded.serve(images)
    np.testing.assert_allclose(got["scores"], ssd.detect(images)["scores"], atol=1e-5)


def test_description_takes_numpy_numbers_and_later_keys(ssd):
    own = describe(ssd)._replace(score_threshold=np.float32(0.5), class_thresholds=np.ones(2))
    fields = json.loads(own.to_json())
    read = Description.from_json(json.dumps(fields | {"later": 1}))
    assert read == own._replace(class_thresholds=(1, 1))
    with pytest.raises(ValueError, match="lacks 'resize'"):
        Description.from_json(json.dumps({k: x for k, x in fields.items() if k != "resize"}))
