"""examples/crf.py, on a small COCO folder whose objects have a colour of their own."""

import importlib
import json
import re
import sys

import numpy as np
import pytest
from PIL import Image

from tests.support.processes import CHECKOUT


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "examples")
    return importlib.import_module("crf")


def test_scores_of_a_square_that_is_two_pixels_off(example):
    truth = np.zeros((60, 80), int)  # a diagonal of 100, so rims are 2 wide
    truth[10:20, 10:20] = 1
    assert example.scores(np.roll(truth, 2, axis=1), truth) == [(80 / 120, 32 / 96)]


@pytest.mark.sweep
def test_prints_a_table_in_which_the_crf_helps(example, tmp_path, monkeypatch, capsys):
    photo = np.full((64, 96, 3), 40, np.uint8)
    photo[11:53, 21:75] = 220, 90, 30
    outline = [21, 11, 75, 11, 75, 53, 21, 53]
    coco = {
        "images": [{"id": 1, "file_name": "1.png", "height": 64, "width": 96}],
        "annotations": [
            {"id": 1, "image_id": 1, "category_id": 9, "area": 1, "segmentation": [outline]}
        ],
    }
    (tmp_path / "annotations").mkdir()
    for split in "train2017", "val2017":
        (tmp_path / split).mkdir()
        Image.fromarray(photo).save(tmp_path / split / "1.png")
        (tmp_path / "annotations" / f"instances_{split}.json").write_text(json.dumps(coco))
    monkeypatch.setattr(sys, "argv", ["crf.py", str(tmp_path), "--steps", "2"])
    example.main()

    rows = capsys.readouterr().out.splitlines()[2:]
    ious = np.float32([re.findall(r"(\S+) /", row) for row in rows])
    plain, _, _, default, learned = ious.T
    assert len(rows) == 4
    assert (default > plain).all() and (learned > plain).all()
