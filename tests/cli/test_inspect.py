import io
import json

import pytest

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
