"""Finding and loading a saved model, by its file or by the folder of the run that made it."""

import os
from pathlib import Path

import keras

MODEL, CHECKPOINT = "model.keras", "checkpoint.npz"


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
    try:
        return keras.saving.load_model(file.absolute(), compile=False)
    except Exception as error:  # Keras passes on whatever a damaged part raises.
        cause = str(error).partition("\n")[0][:300]
        raise ValueError(f"{file} cannot be loaded: {cause}") from error
