"""Writing files so that none is ever half-written, and none of the user's is replaced."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden path with the same suffix. What the block writes there replaces `path`."""
    draft = path.with_name(f".unfinished-{path.name[-60:]}")  # A name has 255 bytes at most.
    try:
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:  # A full disk names no file.
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def local_folder(path: str | os.PathLike[str]) -> Path:
    """Refuses what cannot be the folder of an export."""
    if "://" in os.fspath(path):
        raise ValueError(f"`path` must be a local folder, but it is {path}. Export, then copy.")
    if Path(path).exists() and not Path(path).is_dir():
        raise NotADirectoryError(f"`path` must be a folder, but {path} is a file.")
    return Path(path)


def versions_in(base: Path) -> list[Path]:
    """The numbered folders of a SavedModel, the newest first."""
    names = [name for name in os.listdir(base) if name.isascii() and name.isdigit()]
    return [base / name for name in sorted(names, key=int, reverse=True)]


class OwnFiles:
    """The files that detops wrote under a folder, and that nobody has changed since.

    A hidden file there lists a digest of each one's name, contents and `source`, which says what
    it was made from.
    """

    LIST = ".detops-files"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        listed = folder / self.LIST
        self._digests = set(listed.read_bytes().split() if listed.is_file() else ())

    def is_free(self, name: str, source: str = "") -> bool:
        """Whether writing `name` would lose nothing."""
        path = self.folder / name
        if not os.path.lexists(path):
            return True
        return path.is_file() and _digest(path, name, source) in self._digests

    def require_free(self, name: str, source: str = "") -> None:
        if not self.is_free(name, source):
            raise FileExistsError(
                f"{self.folder / name} would be overwritten, but it is not this command's own "
                "unchanged file. Move it, or choose another folder."
            )

    @contextlib.contextmanager
    def writing(self, name: str, source: str = "") -> Iterator[Path]:
        """As `replacing`, for a file that is free."""
        self.require_free(name, source)
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.folder / name) as draft:
            yield draft
            self._add(_digest(draft, name, source))

    def adopt(self, name: str) -> None:
        """Makes a file free that the user has asked to replace."""
        if not self.is_free(name):
            self._add(_digest(self.folder / name, name, ""))

    def _add(self, digest: bytes) -> None:
        self._digests.add(digest)
        with (self.folder / self.LIST).open("ab") as listed:
            listed.write(b"\n" + digest)


def _digest(file: Path, name: str, source: str) -> bytes:
    with file.open("rb") as contents:
        digest = hashlib.file_digest(contents, "sha256")
    digest.update(ascii((name, source)).encode())
    return digest.hexdigest().encode()
