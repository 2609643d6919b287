import io
import json

import numpy as np
import pytest
from PIL import Image

from detops import data
from detops.data import overview
from detops.data.drawing import class_color
from detops_cli.__main__ import main
from tests.data.writers import CAT, DOG, coco, image, voc, write


@pytest.fixture
def root(tmp_path):
    files = {
        "train/a.jpg": image(),
        "train/a.xml": voc(CAT, DOG, ("cat", 1, 1, 1, 1), each="<difficult>1</difficult>"),
        "train/b.jpg": image()[:-10],
        "train/b.xml": voc(),
        "val/c.xml": voc(CAT),
    }
    return write(tmp_path, files)


def test_json(root, capsys):
    assert main(["inspect", str(root), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert [(problem["kind"], problem["file"]) for problem in facts.pop("problems")] == [
        ("dropped box", str(root / "train/a.xml")),
        ("missing picture", str(root / "val/c.jpg")),
        ("broken picture", str(root / "train/b.jpg")),
    ]
    assert facts == {
        "images": 3,
        "boxes": 3,
        "classes": {"cat": 2, "dog": 1},
        "format": "Pascal VOC",
        "splits": ["train", "val"],
        "empty_images": 1,
        "crowd_boxes": 0,
        "difficult_boxes": 2,
    }


def test_text_of_one_split(root, capsys):
    assert main(["inspect", str(root), "--split", "val"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "Pascal VOC: images 1, boxes 1",
        "classes: cat 1",
        "classes without boxes: 1",
        "missing picture: 1",
        f"  {root}/val/c.jpg: the image is missing",
        "splits: train, val",
    ]


@pytest.mark.parametrize(("options", "shown"), [([], 3), (["--all"], 5)])
def test_broken_files_are_listed_and_fail_the_command(root, capsys, options, shown):
    write(root, {f"val/{index}.xml": "<" for index in range(5)})
    with pytest.raises(SystemExit, match="2"):
        main(["inspect", str(root), *options])
    out, err = capsys.readouterr()
    assert "images 3" in out
    assert "broken file: 5" in out
    assert out.count("not well-formed") == shown
    assert err.count("\n") == 1
    assert "0.xml: it is not well-formed" in err


def test_names_stay_text_on_any_terminal(tmp_path, monkeypatch):
    write(tmp_path, {"a.json": coco({"\x1b[2J.jpg": [("猫", *CAT[1:])]}, ("猫",))})
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["inspect", str(tmp_path)]) == 0
    terminal.seek(0)
    text = terminal.read()
    assert r"classes: \u732b 1" in text
    assert r"\x1b[2J.jpg" in text


def test_drawings_show_the_boxes_and_leave_the_dataset_as_it_was(tmp_path, capsys):
    files = {"a.jpg": image(), "a.txt": "1 .25 .5 .25 .5", "classes.txt": "cat\n$x^$ 犬"}
    for _ in range(2):
        assert main(["inspect", str(write(tmp_path, files)), "--draw", str(tmp_path)]) == 0
        assert "images 1, boxes 1" in capsys.readouterr().out
    assert Image.open(tmp_path / "detops-chart.png").size == (1320, 550)
    # The image is 320 x 160 under a caption of 18, so the box's bottom edge is in row 137.
    sheet = np.asarray(Image.open(tmp_path / "detops-contact-sheet.jpg"), int)
    is_edge = np.abs(sheet[137] - class_color(1)).max(axis=1) < 70
    np.testing.assert_allclose(np.flatnonzero(is_edge)[[0, -1]], [40, 120], atol=1)


def test_the_chart_counts_classes_and_sizes(root):
    bars, sizes, _ = overview.chart(data.read(root)).axes
    assert [label.get_text() for label in bars.get_yticklabels()] == ["cat", "dog"]
    assert [bar.get_width() for bar in bars.patches] == [2, 1]
    assert sorted(sizes.collections[0].get_array().compressed()) == [1, 2]


def test_a_dataset_without_boxes_or_images_can_be_drawn(tmp_path):
    write(tmp_path, {"a.xml": voc()})
    assert main(["inspect", str(tmp_path), "--draw", str(tmp_path / "drawn")]) == 0
    assert len(list((tmp_path / "drawn").glob("detops-*"))) == 2
