"""A run's folder: a checkpoint while it lasts, then the models and what tells how they do."""

import contextlib
import fcntl
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from detops._files import OwnFiles
from detops.models.files import CHECKPOINT, MODEL
from detops.training.checkpoint import Checkpoint

BEST, HISTORY, LOGS = "best.keras", "history.json", "logs"
CURVES, PRECISION_RECALL = "curves.png", "precision-recall.png"
CONFUSION, PREDICTIONS = "confusion.png", "predictions.jpg"
# In the order of writing. The model comes last, since it marks a run as finished.
RESULTS = (HISTORY, CURVES, PRECISION_RECALL, CONFUSION, PREDICTIONS, BEST, MODEL)

_HISTORY_KEYS = {"settings", "epochs"}
START_AGAIN = "choose another folder, or pass --overwrite to start again"


class RunFolder:
    """No file in it is ever half-written, and a model stays until the next one is complete."""

    def __init__(self, path: str | os.PathLike[str], overwrite: bool) -> None:
        self.path, self.overwrite = Path(path), overwrite

    def check(self) -> None:
        """Refuses a folder that a run must not write to."""
        for folder in (self.path, self.path / LOGS):
            if folder.exists() and not folder.is_dir():
                raise NotADirectoryError(f"{folder} is a file, but a run needs a folder there.")
        finished = (self.path / MODEL).exists() and not (self.path / CHECKPOINT).exists()
        if finished and not self.overwrite:
            raise FileExistsError(f"{self.path / MODEL} is a finished model; {START_AGAIN}.")
        own, replaced = OwnFiles(self.path), self._replaced()
        for name in RESULTS:
            if name not in replaced:
                own.require_free(name)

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
            for name in self._replaced():
                OwnFiles(self.path).adopt(name)
            yield
        finally:
            os.close(descriptor)

    def load_checkpoint(self) -> Checkpoint | None:
        """Returns where a run stopped, or None to start from the beginning."""
        if not (self.path / CHECKPOINT).exists():
            return None
        checkpoint = Checkpoint.load(self.path / CHECKPOINT)  # It refuses a file that is not ours.
        return None if self.overwrite else checkpoint

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self.path / CHECKPOINT)

    def finish(self, writers: Mapping[str, Callable[[Path], object]]) -> None:
        """Writes the results, and removes those of an earlier run that this one has not."""
        own = OwnFiles(self.path)
        for name in RESULTS:
            if name in writers:
                with own.writing(name) as draft:
                    writers[name](draft)
            elif own.is_free(name):
                (self.path / name).unlink(missing_ok=True)
        (self.path / CHECKPOINT).unlink(missing_ok=True)

    def _replaced(self) -> list[str]:
        """What `overwrite` asks for: the model, and a history that is a run's."""
        if not self.overwrite:
            return []
        with contextlib.suppress(OSError, ValueError, TypeError):
            if {*json.loads((self.path / HISTORY).read_bytes())} == _HISTORY_KEYS:
                return [MODEL, HISTORY]
        return [MODEL]
