"""The files of a dataset, and the problems met while reading them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bs4.dammit import EncodingDetector, UnicodeDammit

from detops.data.names import FileIndex, is_image, split_in
from detops.data.problems import Kind, Problem

MAX_BYTES = {".json": 2 << 30, ".yaml": 1 << 20, ".yml": 1 << 20}
MAX_OTHER_BYTES = 64 << 20

_LABEL_FOLDERS = {"annotations", "labels"}
_MASK_FOLDERS = {"masks", "segmentationclass", "segmentationobject"}


class Folder:
    """Everything at and around the path that the user named.

    Annotations are taken from the path alone. Images and lists may also lie beside it, where
    it is a single file or a folder of annotations.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise ValueError(f"{path}: there is no such file or folder")
        self.path = Path(os.path.abspath(path))
        self.root = self.path if self.path.is_dir() else self.path.parent
        if self.root.name.lower() in _LABEL_FOLDERS:
            self.root = self.root.parent
        elif self.root.parent.name.lower() in _LABEL_FOLDERS and split_in([self.root.name]):
            self.root = self.root.parent.parent
        self.problems: list[Problem] = []
        self.files = sorted(self._walk())
        self.images = [
            file
            for file in self.files
            if is_image(file.name) and file.parent.name.lower() not in _MASK_FOLDERS
        ]
        self.image_index = FileIndex(self.images, self.root)

    def annotation_files(self, suffix: str) -> list[Path]:
        files = [file for file in self.files if file.suffix.lower() == suffix]
        if self.path == self.root:
            return files
        if self.path.suffix.lower() in (".yaml", ".yml", ".data"):  # YOLO's, for its whole folder
            return files if suffix == ".txt" else []
        return [file for file in files if file.is_relative_to(self.path)]

    def split_of(self, file: Path) -> str | None:
        """The split that the nearest folder around `file` is named after."""
        return split_in(reversed(file.parent.parts[len(self.root.parts) :]))

    def report(self, kind: Kind, file: Path, cause: str) -> None:
        self.problems.append(Problem(kind, file, cause))

    @contextmanager
    def reading(self, file: Path) -> Iterator[None]:
        """Reports `file` as broken if the block fails, so that one run finds every such file."""
        try:
            yield
        except ValueError as error:
            self.report(Kind.BROKEN_FILE, file, str(error))
        except OSError as error:
            self.report(Kind.BROKEN_FILE, file, error.strerror or str(error))
        except RecursionError:
            self.report(Kind.BROKEN_FILE, file, "it is nested too deeply")
        except MemoryError:
            self.report(Kind.BROKEN_FILE, file, "it does not fit in memory")

    def text(self, file: Path) -> str:
        limit = MAX_BYTES.get(file.suffix.lower(), MAX_OTHER_BYTES)
        if (size := file.stat().st_size) > limit:
            raise ValueError(f"its {size:,} bytes are past the limit of {limit:,}")
        if not file.is_file():
            raise ValueError("it is not a regular file")
        data = file.read_bytes()
        encodings = [json.detect_encoding(data), "windows-1252"]
        declared = EncodingDetector.find_declared_encoding(data)
        if declared and not declared.startswith("utf"):  # Editors save in another without saying.
            encodings.insert(0, declared)
        decoded = UnicodeDammit(data, user_encodings=encodings)
        if decoded.unicode_markup is None:  # Only for lack of memory, which it does not raise.
            raise MemoryError
        if (encoding := decoded.original_encoding) != declared and "utf" not in str(encoding):
            self.report(Kind.ASSUMPTION, file, f"it is not Unicode; read as {encoding}")
        return decoded.unicode_markup

    def lines(self, file: Path) -> list[tuple[int, str]]:
        """The lines that are neither blank nor comments, with their numbers."""
        lines = enumerate(map(str.strip, self.text(file).splitlines()), 1)
        return [(number, line) for number, line in lines if line and not line.startswith("# ")]

    def _walk(self) -> Iterator[Path]:
        def report(error: OSError) -> None:
            self.report(Kind.SKIPPED_FILE, Path(error.filename), str(error.strerror))

        for folder, children, files in os.walk(self.root, onerror=report, followlinks=True):
            children[:] = [
                name
                for name in children
                if not name.startswith(".") and name != "__MACOSX" and not _loops(folder, name)
            ]
            yield from (Path(folder, name) for name in files if not name.startswith("."))


def _loops(folder: str, name: str) -> bool:
    """Whether the subfolder `name` is a link back to a folder on the way to it."""
    child = Path(folder, name)
    return child.is_symlink() and any(
        above.resolve().is_relative_to(child.resolve()) for above in child.parents
    )
