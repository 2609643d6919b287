"""An image that breaks while `detops train` runs."""

import numpy as np

from detops_cli.__main__ import main
from tests.data.writers import encoded, write
from tests.support.processes import QUICK_START, run_command

CUT_AFTER_THE_FIRST_EPOCH = """
import os, sys
from detops_cli.__main__ import load_tensorflow, main

load_tensorflow(for_training=True)  # as the command would, were it the first to import it
from detops.training.folder import RunFolder

save = RunFolder.save_checkpoint
RunFolder.save_checkpoint = lambda *arguments: (save(*arguments), os.truncate(sys.argv[1], 9999))
sys.exit(main(sys.argv[2:]))
"""


def test_the_run_ends_with_one_line_and_resumes(fixed, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)  # JAX sets it when it is imported.
    # Large enough that other images are still being decoded when this one fails.
    image = encoded(
        np.random.default_rng(0).integers(0, 256, (960, 1280, 3), np.uint8), compress_level=1
    )
    data = write(tmp_path / "data", {f"{n}.txt": "0 .5 .5 .4 .4" for n in range(10)})
    write(data, {f"{n}.png": image for n in range(10)})
    train = ["train", str(data), "--model", "ssd", "--out", str(tmp_path / "run"), "--epochs", "2"]
    train += ["--weights", str(fixed)]

    failed = run_command(
        "-c", QUICK_START + CUT_AFTER_THE_FIRST_EPOCH, data / "3.png", *train, seconds=200
    )
    assert failed.returncode == 2
    *_, epoch, last = failed.stderr.splitlines()
    assert epoch.startswith("epoch 1/2")
    assert last.startswith(f"detops train: {data}/3.png: the image cannot be decoded: ")

    write(data, {"3.png": image})
    assert main(train) == 0
    assert "resuming after 1 epochs" in capsys.readouterr().err
