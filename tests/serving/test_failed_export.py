"""An export that is killed, runs out of room, or is given a damaged model."""

import errno
import os
import re
import resource
import signal
import subprocess
import sys

import keras
import pytest

import detops
from detops.models.files import load_model
from detops.serving import staging, versions

# The module by its file: importing its package would wait for TensorFlow.
RUNNING_EXPORT = f"""
import pathlib, runpy, sys
with runpy.run_path({staging.__file__!r})["staging_folder"](pathlib.Path(sys.argv[1])) as folder:
    (folder / "saved_model.pb").touch()
    print(folder.parent.name, flush=True)
    sys.stdin.read()
"""


def export_nothing(base):
    with versions.new_version(base) as version:
        (version.folder / "saved_model.pb").touch()


def test_killed_export_is_cleared_but_not_a_running_one(tmp_path):
    command = [sys.executable, "-c", RUNNING_EXPORT, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        hidden = tmp_path / other.stdout.readline().decode().strip()
        os.utime(hidden, (0, 0))
        export_nothing(tmp_path)
        assert (hidden / "version" / "saved_model.pb").exists()
        other.kill()
    assert other.returncode == -signal.SIGKILL and hidden.exists()
    export_nothing(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["1", "2"]


def test_leftover_of_the_first_release_is_cleared_once_it_is_old(tmp_path):
    hidden = tmp_path / ".export-a1b2_c3d"
    (hidden / "version" / "variables").mkdir(parents=True)
    export_nothing(tmp_path)
    assert hidden.exists()
    os.utime(hidden, (0, 0))
    export_nothing(tmp_path)
    assert not hidden.exists()


def test_own_files_are_kept(tmp_path):
    base = tmp_path / "served"
    files = [
        base / ".export-20240101",
        base / ".export-20240102" / "notes.txt",
        base / ".export-20240103" / "version",
        base / ".export-20240104" / "version" / "notes.txt",
        base / ".export-old" / "version" / "saved_model.pb",
        tmp_path / "linked" / "version" / "saved_model.pb",
    ]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    (base / ".export-20240105").symlink_to(tmp_path / "linked")
    for path in base.iterdir():
        os.utime(path, (0, 0))
    export_nothing(base)
    assert all(file.exists() for file in files) and len(os.listdir(base)) == 7


# Its weights have 40 KB, its graph fewer, and its warm-up request 400 KB.
@pytest.mark.parametrize(
    "room", [pytest.param(0, marks=pytest.mark.sweep), 30_000, 200_000], ids=str
)
def test_full_disk(tmp_path, room):
    model = keras.Sequential([keras.Input((1000, 100)), keras.layers.Dense(100)])
    path, limits = tmp_path / "new" / "served", resource.getrlimit(resource.RLIMIT_FSIZE)
    message = f"^There is no room for the export in {re.escape(str(path))}: File too large. .*$"
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match=message) as raised:
            detops.export(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG and not os.listdir(tmp_path)


def test_model_file_that_is_cut_short_or_of_another_kind(tmp_path):
    file = tmp_path / "m.keras"
    keras.Sequential([keras.Input((1,)), keras.layers.Identity()]).save(file)
    whole = file.read_bytes()
    for length in 0, 2, len(whole) // 2, len(whole) - 1:
        file.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=f"m.keras is not .* cut short at {length:,} bytes"):
            load_model(file)
    for name, content in {"m.keras": b"text", "m.zip": whole}.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=rf"{name} is not a \.keras model file\.$"):
            load_model(tmp_path / name)
