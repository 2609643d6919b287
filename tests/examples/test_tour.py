import importlib
import re
import sys

import numpy as np
import pytest
import skimage.data
from PIL import Image

from tests.support.processes import CHECKOUT


@pytest.fixture
def run_tour(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(CHECKOUT / "examples")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tour.py", *arguments])
        importlib.import_module("tour").main()

    return run


def test_trains_reloads_and_draws(run_tour, capsys):
    # Grey, and with sides that are no multiple of the stride.
    Image.fromarray(skimage.data.coins()[:75]).save("coins.png")
    run_tour("coins.png", "--steps", "15", "--out", "drawn.png")

    printed = capsys.readouterr().out
    first, last = map(float, re.search(r"from (\S+) to (\S+) in 15 steps", printed).groups())
    assert last < 0.8 * first
    assert "gave the same outputs" in printed
    # The photo has no colour, so any in the image was drawn.
    pixels = np.asarray(Image.open("drawn.png").convert("RGB"))
    assert np.mean(np.ptp(pixels, axis=-1) > 100) > 0.001


def test_a_missing_photo_gets_a_message(run_tour, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_tour("absent.jpg")
    assert re.search("cannot read the photo.*absent.jpg", capsys.readouterr().err)
