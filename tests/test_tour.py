import importlib
import re
import subprocess
import sys

import numpy as np
import pytest
import skimage.data
from PIL import Image

from tests.ops.processes import CHECKOUT


def run_tour(*arguments, folder):
    command = [sys.executable, CHECKOUT / "examples" / "tour.py", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_trains_reloads_and_draws(tmp_path):
    # Grey, and with sides that are no multiple of the stride.
    Image.fromarray(skimage.data.coins()[:75]).save(tmp_path / "coins.png")
    done = run_tour("coins.png", "--steps", "15", "--out", "drawn.png", folder=tmp_path)
    assert done.returncode == 0, done.stderr

    first, last = map(float, re.search(r"from (\S+) to (\S+) in 15 steps", done.stdout).groups())
    assert last < 0.8 * first
    assert "gave the same outputs" in done.stdout
    # The photo has no colour, so any in the picture was drawn.
    pixels = np.asarray(Image.open(tmp_path / "drawn.png").convert("RGB"))
    assert np.mean(np.ptp(pixels, axis=-1) > 100) > 0.001


def test_a_missing_photo_gets_a_message(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(CHECKOUT / "examples")
    monkeypatch.setattr(sys, "argv", ["tour.py", "absent.jpg"])
    with pytest.raises(SystemExit, match="2"):
        importlib.import_module("tour").main()
    assert re.search("cannot read the photo.*absent.jpg", capsys.readouterr().err)
