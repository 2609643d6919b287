import io
import json

import numpy as np
import pytest
from PIL import Image

from detops import data, training
from detops_cli.__main__ import main
from tests.data.writers import image, write


def detops(*arguments):
    assert main([str(argument) for argument in arguments]) == 0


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


def test_each_class_has_its_own_threshold(fixed, tmp_path, capsys):
    write(tmp_path, {"a.png": image()})
    model = training.load_detector(fixed)
    for thresholds, lines in {(0.99, 0.9): 1, (0.5, 0.95): 0}.items():
        model.class_thresholds = thresholds
        model.save(tmp_path / "model.keras")
        detops("detect", tmp_path / "model.keras", tmp_path / "a.png")
        assert len(capsys.readouterr().out.splitlines()) == lines


def test_a_folder_is_searched_past_bad_files(fixed, tmp_path, capsys):
    write(tmp_path, {"a.jpg": "broken", "b/c.PNG": image(), ".cache/d.png": image(), "e.txt": ""})
    Image.new("L", (8, 8)).save(tmp_path / "f.gif", append_images=[Image.new("L", (8, 8), 99)])
    for _ in range(2):  # The second call passes over the first's drawings.
        with pytest.raises(SystemExit, match="2"):
            detops("detect", fixed, tmp_path, "--json", "--draw", tmp_path)
        output = capsys.readouterr()
        done = [result["image"] for result in json.loads(output.out)]
        assert done == [f"{tmp_path}/f.gif", f"{tmp_path}/b/c.PNG"]
        broken, animated = output.err.splitlines()
        assert "a.jpg: the image cannot be decoded" in broken
        assert animated.endswith("f.gif: only its first frame is read")


def test_linked_folders_are_followed_and_a_failed_write_loses_nothing(fixed, tmp_path, capsys):
    write(tmp_path, {f"photos/{'a' * 250}.png": image(), "elsewhere/b.png": image()})
    (tmp_path / "photos/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "photos")
    with pytest.raises(SystemExit, match="2"):
        detops("detect", fixed, tmp_path / "photos", "--json", "--draw", tmp_path / "drawn")
    output = capsys.readouterr()
    assert len(json.loads(output.out)) == 2 and "name too long" in output.err
    assert (tmp_path / "drawn/b-detections.jpg").exists()


def test_a_drawing_replaces_only_its_own(fixed, tmp_path):
    write(tmp_path, {"cam1/1.png": image((40, 30)), "cam2/1.png": image((50, 30))})
    drawn = write(tmp_path / "drawn", {"1-detections.jpg": "mine"})
    for camera in ("cam1", "cam2", "cam1"):
        detops("detect", fixed, tmp_path / camera / "1.png", "--draw", drawn)
    *ours, mine = sorted(drawn.glob("*.jpg"))
    assert [Image.open(file).width for file in ours] == [40, 50]
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(("option", "place"), [("--coco", "labels.json"), ("--yolo", ".")])
def test_labels_read_back_as_the_detections(fixed, tmp_path, option, place):
    write(tmp_path, {"a/1.png": image((200, 80)), "b/1.png": image((80, 200))})
    detops("detect", fixed, tmp_path, option, tmp_path / place)
    dataset = data.read(tmp_path)
    assert dataset.class_counts() == {"circle": 0, "star": 2}
    boxes = [sample.boxes[0] for sample in dataset.samples]
    np.testing.assert_allclose(boxes, [[75, 20, 125, 60], [30, 50, 50, 150]], atol=1e-3)


def test_corrected_labels_stay(fixed, tmp_path, capsys):
    write(tmp_path, {"1.png": image(), "2.png": image()})
    detops("detect", fixed, tmp_path, "--yolo", tmp_path)
    write(tmp_path, {"1.txt": "0 .5 .5 .1 .1"})
    with pytest.raises(SystemExit, match="2"):
        detops("detect", fixed, tmp_path, "--yolo", tmp_path, "--threshold", 0.99)
    assert "1.txt would be overwritten" in capsys.readouterr().err
    assert [(tmp_path / x).read_text() for x in ("1.txt", "2.txt")] == ["0 .5 .5 .1 .1", ""]
