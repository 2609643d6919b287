import contextlib
import io
import json
import os
import socket
import subprocess
import sys

import keras
import numpy as np
import pytest
from PIL import Image

from detops import training
from detops.models import SSD
from detops_cli.__main__ import main
from tests.models import tiny

QUICK = "--model ssd --weights random --image-size 48x32 --epochs 3 --batch-size 4".split()  # noqa: SIM905


def detops(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


@contextlib.contextmanager
def training_process(data, out, **variables):
    # The workers talk over loopback, never through a proxy.
    inherited = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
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
def trained(shapes_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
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

    monkeypatch.setattr("detops.training.run._Run._validates_after", lambda _, e: e > 1)
    monkeypatch.setattr("detops.training.run.evaluate", interrupt)
    assert main(["train", str(shapes_folder), "--out", str(tmp_path / "0"), *QUICK]) == 130
    expected = weights_in(trained)
    with np.load(tmp_path / "0/checkpoint.npz") as checkpoint:
        saved = tiny.flat(checkpoint[name] for name in checkpoint if name != "notes")
    start = saved[: len(expected)]  # The optimizer's values follow the model's.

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


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    """A model that finds a star in the middle of every image: its one anchor."""
    backbone = keras.layers.AveragePooling2D((32, 64))
    model = SSD(["circle", "star"], image_size=(32, 64), anchor_sizes=[(16, 16)], backbone=backbone)
    head = model.head.convs[0]
    head.set_weights([np.zeros(head.kernel.shape), np.array([0, 0, 0, 0, 0, -9, 7])])
    path = tmp_path_factory.mktemp("fixed") / "model.keras"
    model.save(path)
    return path


def test_detect_answers_in_the_upright_images_pixels(fixed, tmp_path, capsys):
    (tmp_path / "other").mkdir()
    plain, turned = tmp_path / "a.png", tmp_path / "other/a.jpg"
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (200, 80)).save(plain)
    Image.new("RGB", (200, 80)).save(turned, exif=exif)

    detops("detect", fixed, plain, turned, "--json", "--draw", tmp_path / "drawn")
    first, second = json.loads(capsys.readouterr().out)
    star = {"name": "star", "label": 1, "score": pytest.approx(0.916, abs=1e-3)}
    assert first["detections"] == [{**star, "box": [75, 20, 125, 60]}]
    assert second["detections"] == [{**star, "box": [30, 50, 50, 150]}]
    assert Image.open(tmp_path / "drawn/a-detections.jpg").getpixel((100, 60))[2] > 100
    assert Image.open(tmp_path / "drawn/a-detections-2.jpg").size == (80, 200)

    detops("detect", fixed, plain)
    assert capsys.readouterr().out == f"{plain}\tstar\t0.916\t75.0\t20.0\t125.0\t60.0\n"
    detops("detect", fixed, plain, "--threshold", 0.95)
    assert capsys.readouterr() == ("", f"{plain}: nothing scores 0.95; the best is 0.92\n")


def test_detect_prints_any_name_on_any_terminal(fixed, tmp_path, monkeypatch):
    Image.new("L", (20, 8)).save(tmp_path / "猫.png")
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    detops("detect", fixed, tmp_path / "猫.png")
    terminal.seek(0)
    assert "\\u732b.png\tstar" in terminal.read()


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
    assert capsys.readouterr().out.splitlines()[-1].split() == ["mean", "2", *["0.500"] * 3]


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
        ("evaluate {here} {data}", "no model at"),
        ("evaluate {text} {data}", "not a .keras"),
        ("evaluate {here}/other.keras {data}", "holds a Sequential"),
        ("evaluate {fixed} {data} --split dev", "no split 'dev'"),
        ("detect {fixed} {here}/none.jpg", "none.jpg is missing"),
        ("detect {fixed} {text}", "cannot be decoded"),
        ("detect {fixed} {text} --threshold 2", "--threshold"),
        ("detect {fixed} {text} --draw {text}", "--draw"),
        ("demo --out {here}", "would overwrite"),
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
