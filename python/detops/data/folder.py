"""The files of a dataset, and the problems met while reading them."""

import codecs
import json
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bs4.dammit import UnicodeDammit

from detops.data.images import IMAGE_SUFFIXES
from detops.data.names import IMAGE_FOLDERS, LABEL_FOLDERS, fold, plain_split
from detops.data.problems import Kind, Problem
from detops.data.split_folders import SplitFolders

MAX_BYTES = {".json": 2 << 30, ".yaml": 1 << 20, ".yml": 1 << 20}
MAX_OTHER_BYTES = 64 << 20
YAML_SUFFIXES = (".yaml", ".yml")

_ARCHIVE_SUFFIXES = (".7z", ".gz", ".rar", ".tar", ".tgz", ".zip")
_YOLO_TASKS = ("detect", "obb", "pose", "segment")
_UNPACK = "it is an archive; unpack it first"
_EMPTY_TEXTS = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Folder:
    """Everything at and around the path that the user named.

    Annotations are taken from the path alone. Images and lists may also lie beside it, where
    it is a single file or a folder of annotations. A YAML file says itself where to look.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise ValueError(f"{path}: there is no such file or folder")
        if path.is_file() and path.suffix.lower() in _ARCHIVE_SUFFIXES:
            raise ValueError(f"{path}: {_UNPACK}")
        self.path = Path(os.path.abspath(path))
        self.is_yaml = self.path.is_file() and self.path.suffix.lower() in YAML_SUFFIXES
        self.root = self.path.parent if self.is_yaml else _root_of(self.path)
        self.problems: list[Problem] = []
        self.subfolders: dict[Path, list[str]] = {}
        self.images: dict[Path, list[Path]] = {}  # of each folder that has any, or is empty
        self._others: dict[str, dict[Path, list[Path]]] = {}  # by suffix, then by folder
        self.splits = SplitFolders(self.subfolders, self.root)
        if not self.is_yaml:
            self.add(self.root)

    def add(self, top: Path, *, deep: bool = True) -> None:
        """Lists the files under `top`, unless that has been done."""

        def report(error: OSError) -> None:
            self.report(Kind.SKIPPED_FILE, Path(error.filename), str(error.strerror))

        for name, children, files in os.walk(top, onerror=report, followlinks=True):
            if (folder := Path(name)) in self.subfolders:
                children.clear()
                continue
            children[:] = sorted(child for child in children if deep and _is_walked(folder, child))
            if "runs" in children and any((folder / "runs" / x).is_dir() for x in _YOLO_TASKS):
                children.remove("runs")
                self.report(Kind.SKIPPED_FILE, folder / "runs", "it holds a trainer's predictions")
            self.subfolders[folder] = list(children)
            files = sorted(file for file in files if not file.startswith("."))
            if not files and not children:
                self.images[folder] = []
            for file in files:
                suffix = os.path.splitext(file)[1].lower()
                kind = (
                    self.images if suffix in IMAGE_SUFFIXES else self._others.setdefault(suffix, {})
                )
                kind.setdefault(folder, []).append(folder / file)
                if suffix in _ARCHIVE_SUFFIXES:
                    self.report(Kind.SKIPPED_FILE, folder / file, _UNPACK)

    def files(self, suffix: str) -> dict[Path, list[Path]]:
        """By folder."""
        return self._others.get(suffix, {})

    def annotation_files(self, suffix: str) -> dict[Path, list[Path]]:
        """Those of `files` that the user's path includes."""
        if self.path == self.root or self.path.suffix.lower() in (*YAML_SUFFIXES, ".data"):
            return self.files(suffix) if self.path == self.root or suffix == ".txt" else {}
        if self.path.is_file():
            return {self.path.parent: [self.path]} if self.path.suffix.lower() == suffix else {}
        return {key: x for key, x in self.files(suffix).items() if key.is_relative_to(self.path)}

    def parts(self, folder: Path) -> tuple[str, ...]:
        """The way from the root to `folder`."""
        return Path(os.path.relpath(folder, self.root)).parts

    def mirrors(self, folder: Path, usual: str = "images") -> list[Path]:
        """The image folders that match a folder of labels: `images/a/b` for `labels/a/b`."""
        for above in (folder, *folder.parents):
            if above == self.root:
                break
            if fold(above.name) in LABEL_FOLDERS:
                siblings = self.subfolders.get(above.parent, [])
                names = [name for name in siblings if fold(name) in IMAGE_FOLDERS]
                names = names or [usual, *{"data"}.intersection(siblings)]  # the latter FiftyOne's
                return [above.with_name(name) / folder.relative_to(above) for name in names]
        return []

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

    def text(self, file: Path, data: bytes | None = None, declared: Sequence[str] = ()) -> str:
        """A file's text. A reader whose format declares an encoding passes that, and the bytes."""
        text, encoding = decode(read_bytes(file) if data is None else data, declared)
        if encoding == "windows-1252" and not declared:
            self.report(Kind.ASSUMPTION, file, f"it is not Unicode; read as {encoding}")
        return text

    def lines(self, file: Path) -> list[tuple[int, str]]:
        return content_lines(self.text(file))


def read_bytes(file: Path) -> bytes:
    limit = MAX_BYTES.get(file.suffix.lower(), MAX_OTHER_BYTES)
    if (status := file.stat()).st_size > limit:
        raise ValueError(f"its {status.st_size:,} bytes are past the limit of {limit:,}")
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a regular file")
    with open(file, "rb", buffering=0) as stream:
        return stream.readall()


def decode(data: bytes, declared: Sequence[str] = ()) -> tuple[str, str | None]:
    """The text, and the first encoding that fits. Statistical detectors misread short lists."""
    if data in _EMPTY_TEXTS:  # which the library takes for a failure, and warns of
        return "", None
    decoded = UnicodeDammit(
        data, declared, user_encodings=[json.detect_encoding(data), "windows-1252"]
    )
    if decoded.unicode_markup is None:  # Only for lack of memory, which it does not raise.
        raise MemoryError
    return decoded.unicode_markup, decoded.original_encoding


def content_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are neither blank nor comments, with their numbers."""
    lines = enumerate(map(str.strip, text.splitlines()), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("# ")]


def _root_of(path: Path) -> Path:
    """A folder of labels belongs to the dataset around it, where the images are."""
    start = path if path.is_dir() else path.parent
    for depth, above in enumerate((start, *start.parents)):
        if fold(above.name) in LABEL_FOLDERS and (
            depth == 0
            or (depth == 1 and plain_split(start.name))
            or any(
                (above.parent / x / start.relative_to(above)).is_dir()
                for x in ("images", "JPEGImages")
            )
        ):
            return above.parent
    return start


def _is_walked(folder: Path, name: str) -> bool:
    """Not if the subfolder `name` is hidden, or is a link back to a folder on the way to it."""
    child = folder / name
    if name.startswith(".") or name == "__MACOSX":
        return False
    return not child.is_symlink() or not any(
        above.resolve().is_relative_to(child.resolve()) for above in child.parents
    )
