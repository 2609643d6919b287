import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest
from PIL import Image
from tensorflow.python.util import _pywrap_util_port

from detops import training
from detops.data.fingerprints import split_fingerprints
from detops.training.checkpoint import Checkpoint
from detops_cli.__main__ import main
from detops_cli.startup import load_tensorflow
from tests.data.writers import image, write
from tests.models import tiny

QUICK = "--model ssd --weights random --image-size 48x32 --epochs 3 --batch-size 4".split()  # noqa: SIM905


def detops(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


@contextlib.contextmanager
def training_process(data, out, **variables):
    # The workers talk over loopback, never through a proxy.
    inherited = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    # This process's oneDNN setting, since it decides the last bits.
    inherited["TF_ENABLE_ONEDNN_OPTS"] = str(int(_pywrap_util_port.IsMklEnabled()))
    with subprocess.Popen(
        [sys.executable, "-m", "detops_cli", "train", data, "--out", out, *QUICK],
        env={**inherited, "CUDA_VISIBLE_DEVICES": "", **variables},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def weights_in(folder):
    return tiny.flat(training.load_detector(folder).get_weights())


@pytest.fixture(scope="module")
def trained(shapes_folder, tmp_path_factory, pytestconfig):
    out = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:
        # The sweep compares this run with those of other processes, which have the whole backbone.
        if not pytestconfig.getoption("sweep"):
            tiny.shrink_named_resnets(patch)
        detops("train", shapes_folder, "--out", out, *QUICK)
    return out


def test_train_fits_the_model_and_validates_it(trained):
    model = training.load_detector(trained / "model.keras")
    assert (model.image_size, model.class_names) == ((32, 48), ("circle", "star", "triangle"))
    epochs = json.loads((trained / "history.json").read_text())["epochs"]
    assert epochs[-1]["loss"] < epochs[0]["loss"]
    assert 0 <= epochs[-1]["val_map50"] <= 1


@pytest.mark.sweep
def test_a_killed_run_resumes_to_the_same_weights(trained, shapes_folder, tmp_path, capsys):
    with training_process(shapes_folder, tmp_path) as process:
        assert any(line.startswith("epoch 1/3") for line in process.stderr)
    assert not (tmp_path / "model.keras").exists()
    detops("train", shapes_folder, "--out", tmp_path, *QUICK)
    output = capsys.readouterr()
    assert "resuming after" in output.err and "epoch 1/3" not in output.err
    assert output.out == f"{tmp_path / 'model.keras'}\n"
    np.testing.assert_array_equal(weights_in(tmp_path), weights_in(trained))


@pytest.mark.sweep
def test_two_workers_resume_a_run_and_match_one_device(
    trained, shapes_folder, tmp_path, monkeypatch
):
    # Only the chief's folder has the checkpoint, as on machines that share no disk.
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("detops.training.progress.ProgressBar.on_epoch_end", interrupt)
    assert main(["train", str(shapes_folder), "--out", str(tmp_path / "0"), *QUICK]) == 130
    expected = weights_in(trained)
    start = tiny.flat(Checkpoint.load(tmp_path / "0/checkpoint.npz").best.values())

    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{free.getsockname()[1]}" for free in (a, b)]}
    with contextlib.ExitStack() as stack:
        workers = []
        for index in (0, 1):
            config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            process = training_process(shapes_folder, tmp_path / str(index), TF_CONFIG=config)
            workers.append(stack.enter_context(process))
        for worker in workers:
            _, progress = worker.communicate(timeout=900)
            assert worker.returncode == 0 and "resuming after 1 epochs" in progress, progress
    assert not (tmp_path / "1").exists()
    # Adam turns the rounding of a gradient near zero into a whole step, so compare in the norm.
    difference = np.linalg.norm(weights_in(tmp_path / "0") - expected)
    assert difference < 1e-3 * np.linalg.norm(expected - start)


def test_evaluate_leaves_out_what_the_model_learned_from(trained, shapes_folder, tmp_path, capsys):
    def scored(*options):
        detops("evaluate", trained, tmp_path, "--json", *options)
        output = capsys.readouterr()
        scores = json.loads(output.out)
        return scores["images"], scores["trained_on"], output.err.splitlines()[-1]

    for number, file in enumerate(sorted(shapes_folder.glob("*/*.jpg"))):
        shutil.copy(file, tmp_path / f"{number:02}.jpg")
        (tmp_path / f"{number:02}.txt").write_text("0 0.5 0.5 0.3 0.3")
    (tmp_path / "classes.txt").write_text("circle\nstar\ntriangle")
    assert scored() == (3, 0, "scoring 3 images, and not the 9 that it learned from")
    assert scored("--include-trained")[:2] == (12, 9)
    for file in [*tmp_path.glob("09.*"), *tmp_path.glob("1?.*")]:
        file.unlink()
    with pytest.raises(SystemExit, match="2"):
        scored()
    assert "learned from all 9 images" in capsys.readouterr().err


def test_a_run_is_fine_tuned_on_other_classes(trained, tmp_path):
    data = write(tmp_path / "data", {"a.png": image(), "a.txt": "0 .5 .5 .4 .4"})
    write(data, {"classes.txt": "star\ncomet"})
    options = ["--model", "ssd", "--epochs", 1, "--learning-rate", 1e-9, "--weights", trained]
    detops("train", data, "--out", tmp_path / "run", *options)
    source, tuned = map(training.load_detector, (trained, tmp_path / "run"))
    assert tuned.class_names == ("star", "comet")
    np.testing.assert_allclose(
        *(tiny.flat(model.backbone.get_weights()) for model in (source, tuned)), atol=1e-6
    )
    assert len(split_fingerprints(tuned.training_images.fingerprints)) == 9 + 1


@pytest.mark.parametrize(("given", "used"), [({}, "1"), ({"TF_ENABLE_ONEDNN_OPTS": "0"}, "0")])
def test_train_turns_onednn_on_unless_the_user_chose(given, used, monkeypatch):
    monkeypatch.setattr(os, "environ", {"TF_CPP_MIN_LOG_LEVEL": "3", **given})
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    monkeypatch.delitem(sys.modules, "tensorflow")
    load_tensorflow(for_training=True)
    assert os.environ["TF_ENABLE_ONEDNN_OPTS"] == used


def test_a_missing_extra_is_named(tmp_path, monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "detops_cli.demo_steps", raising=False)
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(SystemExit, match="2"):
        detops("demo", "--out", tmp_path)
    (line,) = capsys.readouterr().err.splitlines()
    assert "PIL" in line and "`train` extra" in line


def test_evaluate_matches_classes_by_name(fixed, tmp_path, capsys):
    Image.new("RGB", (200, 80)).save(tmp_path / "a.jpg")
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.25 0.5\n1 0.2 0.2 0.1 0.1\n")
    (tmp_path / "classes.txt").write_text("star\ncircle\n")
    detops("evaluate", fixed, tmp_path, "--json")
    scores = json.loads(capsys.readouterr().out)
    assert [scores[name] for name in ("map", "map50", "map75")] == pytest.approx([0.5] * 3)
    assert scores["classes"]["star"]["map"] == pytest.approx(1)
    detops("evaluate", fixed, tmp_path)
    *_, star, mean = map(str.split, capsys.readouterr().out.splitlines())
    assert star == ["star", "1", *["1.000"] * 5, "0.458"]
    assert mean == ["mean", "2", *["0.500"] * 3]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("train {data} --model ssd --out {trained}", "finished model"),
        ("train {data} --model ssd --out {text}", "is a file"),
        ("train {here}/none --model ssd --out {new}", "none"),
        ("train {data} --model ssd --out {new} --split dev", "no split 'dev'"),
        ("train {data} --model ssd --out {new} --epochs 0", "--epochs"),
        ("train {data} --model ssd --out {new} --learning-rate nan", "--learning-rate"),
        ("train {data} --model ssd --out {new} --image-size 8x8", "--image-size"),
        ("train {data} --model ssd --out {new} --plain-pooling", "--model rfcn"),
        ("train {data} --model ssd --out {new} --weights {here}", "model.safetensors"),
        ("train {data} --model ssd --out {new} --weights {text}", "cannot be read"),
        ("train {data} --model rfcn --out {new} --weights {trained}", "holds SSD"),
        ("train {data} --model ssd --out {new} --weights {trained} --backbone resnet50", "decides"),
        ("train {data} --model ssd --out {new} --tile-size 4", "--tile-size"),
        ("evaluate {here} {data}", "no model at"),
        ("evaluate {text} {data}", "not a .keras"),
        ("evaluate {here}/other.keras {data}", "holds a Sequential"),
        ("evaluate {fixed} {data} --split dev", "no split 'dev'"),
        ("detect {fixed} {here}/none.jpg", "none.jpg: the image is missing"),
        ("detect {fixed} {text}", "cannot be decoded"),
        ("detect {fixed} {text} --threshold 2", "--threshold"),
        ("detect {fixed} {text} --draw {text}", "--draw"),
        ("detect {fixed} {text} --coco {text}", "--coco"),
        ("detect {fixed} {here}", "no images in"),
        ("demo --out {here}", "would be overwritten"),
        ("demo --out {text}", "is a file"),
    ],
)
def test_a_mistake_gets_one_line(command, words, shapes_folder, trained, fixed, tmp_path, capsys):
    paths = {"data": shapes_folder, "trained": trained, "fixed": fixed, "here": tmp_path}
    paths |= {"text": tmp_path / "data", "new": tmp_path / "new"}
    paths["text"].write_text("mine")
    keras.Sequential([keras.Input((1,)), keras.layers.ReLU()]).save(tmp_path / "other.keras")
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main([word.format(**paths) for word in command.split()])
    output = capsys.readouterr()
    assert (stop.value.code, output.out, output.err.count("\n")) == (2, "", 1)
    assert words in output.err
    assert paths["text"].read_text() == "mine" and not paths["new"].exists()
