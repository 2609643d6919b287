"""All that a run needs to go on, as one `.npz` file."""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any, Self

import numpy as np

from detops._files import replacing

FORMAT = 2


@dataclasses.dataclass
class Checkpoint:
    """Format 1 has only `settings`, `history`, and `values` in the order of their variables.

    Attributes:
        settings: What shapes the run; see `identity`.
        images: The fingerprint of each training image. An empty one accepts any file.
        steps: The number that are done.
        history: Each finished epoch's figures.
        values: By their variables' names.
        best: The model's weights at its best validation so far, by the same names.
    """

    settings: dict[str, Any]
    images: list[str] = dataclasses.field(default_factory=list)
    steps: int = 0
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    values: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    best: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    format: int = FORMAT

    def save(self, path: Path) -> None:
        notes = dict(vars(self))
        arrays = {
            f"{group}/{name}": array
            for group in ("values", "best")
            for name, array in notes.pop(group).items()
        }
        with replacing(path) as draft:
            np.savez(draft, notes=to_json(notes), **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path) as file:
                checkpoint = cls(**{"format": 1, **json.loads(file["notes"].item())})
                for key in (key for key in file.files if key != "notes"):
                    group, _, name = key.partition("/")
                    arrays = checkpoint.best if group == "best" else checkpoint.values
                    arrays[name or key] = file[key]
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{path} is not a readable checkpoint. Move it, or choose another folder."
            ) from error
        return checkpoint


def to_json(value: Any, indent: int | None = None) -> str:
    """Settings may hold NumPy's numbers, as those from a search over them do."""
    return json.dumps(value, indent=indent, default=lambda number: number.tolist())
