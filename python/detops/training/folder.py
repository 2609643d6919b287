"""A run's folder: a checkpoint while it lasts, then the model and its history."""

import contextlib
import fcntl
import json
import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detops._files import replacing
from detops.models import Detector
from detops.models.files import CHECKPOINT, MODEL

HISTORY = "history.json"
START_AGAIN = "choose another folder, or pass --overwrite to start again"


class Checkpoint(NamedTuple):
    """All that a run needs to go on: the model's and optimizer's values, and the epochs so far."""

    values: Sequence[np.ndarray]
    history: list[dict[str, float]]


class RunFolder:
    """No file in it is ever half-written, and a model stays until the next one is complete."""

    def __init__(self, path: str | os.PathLike[str], overwrite: bool) -> None:
        self.path, self.overwrite = Path(path), overwrite

    def check(self) -> None:
        """Refuses a folder that a run must not write to."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file, but a run needs a folder.")
        if (self.path / MODEL).exists() and not self.overwrite:
            raise FileExistsError(f"{self.path / MODEL} is a finished model; {START_AGAIN}.")

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Creates the folder, and keeps other runs out until this one ends or is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path, os.W_OK):
            raise PermissionError(f"{self.path} cannot be written to.")
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OSError(f"Another run is training in {self.path} right now.") from None
            except OSError:
                pass  # Some network file systems have no locks.
            self.check()
            yield
        finally:
            os.close(descriptor)

    def load_checkpoint(self, settings: dict[str, Any]) -> Checkpoint | None:
        """Returns where a run with these settings stopped, or None to start from the beginning."""
        if not (self.path / CHECKPOINT).exists():
            return None
        try:
            return self._read_checkpoint(json.loads(_to_json(settings)))
        except ValueError:
            if self.overwrite:
                return None
            raise

    def save_checkpoint(self, settings: dict[str, Any], checkpoint: Checkpoint) -> None:
        notes = _to_json({"settings": settings, "history": checkpoint.history})
        with replacing(self.path / CHECKPOINT) as draft:
            np.savez(draft, *checkpoint.values, notes=notes)

    def finish(self, model: Detector, settings: dict[str, Any], history: Sequence[Any]) -> None:
        with replacing(self.path / HISTORY) as draft:
            draft.write_text(_to_json({"settings": settings, "epochs": history}, indent=1))
        with replacing(self.path / MODEL) as draft:
            model.save(draft)
        (self.path / CHECKPOINT).unlink(missing_ok=True)

    def _read_checkpoint(self, settings: dict[str, Any]) -> Checkpoint:
        path = self.path / CHECKPOINT
        try:
            with np.load(path) as file:
                notes = json.loads(file["notes"].item())
                values = [file[f"arr_{index}"] for index in range(len(file.files) - 1)]
            earlier, history = notes["settings"], notes["history"]
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a readable checkpoint; {START_AGAIN}.") from error
        for name, value in settings.items():
            if earlier.get(name) != value:
                raise ValueError(
                    f"{self.path} holds an unfinished run with {name} = {earlier.get(name)}, not "
                    f"{value}. Repeat its settings to resume it, {START_AGAIN}."
                )
        return Checkpoint(values, history)


def _to_json(value: Any, indent: int | None = None) -> str:
    """Settings may hold NumPy's numbers, as those from a search over them do."""
    return json.dumps(value, indent=indent, default=lambda number: number.item())
