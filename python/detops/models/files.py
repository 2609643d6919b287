"""Finding and loading a saved model, by its file or by the folder of the run that made it."""

import os
import zipfile
from pathlib import Path

import keras

MODEL, CHECKPOINT = "model.keras", "checkpoint.npz"
_ZIP_START = b"PK\x03\x04"


def find_model(path: str | os.PathLike[str]) -> Path:
    file = Path(path, MODEL) if os.path.isdir(path) else Path(path)
    if not file.is_file():
        unfinished = (file.parent / CHECKPOINT).exists()
        hint = " Its run is unfinished; repeat the training command." if unfinished else ""
        raise FileNotFoundError(f"There is no model at {file}.{hint}")
    return file


def holds_model(path: object) -> bool:
    """Whether `path` means a model or a run, and not a backbone's weights."""
    if not isinstance(path, str | os.PathLike) or path == "imagenet":
        return False
    return Path(path).suffix == ".keras" or any(Path(path, x).exists() for x in (MODEL, CHECKPOINT))


def load_model(file: Path) -> keras.Model:
    _check_archive(file)
    try:
        return keras.saving.load_model(file.absolute(), compile=False)
    except Exception as error:  # Keras passes on whatever a damaged part raises.
        cause = str(error).partition("\n")[0][:300]
        raise ValueError(f"{file} cannot be loaded: {cause}") from error


def _check_archive(file: Path) -> None:
    """Keras says "File not found" of a file that is no whole archive."""
    if file.suffix in (".h5", ".hdf5"):  # Keras's older format
        return
    with open(file, "rb") as opened:
        start, is_whole = opened.read(len(_ZIP_START)), zipfile.is_zipfile(opened)
    if file.suffix != ".keras" or not (is_whole or _ZIP_START.startswith(start)):
        raise ValueError(f"{file} is not a .keras model file.")
    if not is_whole:
        size = file.stat().st_size
        raise ValueError(f"{file} is not a .keras model file: it is cut short at {size:,} bytes.")
