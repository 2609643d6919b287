"""Finds the TensorFlow to build against, without importing it.

TensorFlow's C++ interface changes with each minor version, so detops is built against the one that
the user has. As a script, this prints "version;folder" for CMake.
"""

import json
import os
import subprocess
import sys
from importlib import metadata
from typing import NamedTuple

OLDEST, NEWEST = (2, 20), (2, 22)
SUPPORTED = f"tensorflow>={OLDEST[0]}.{OLDEST[1]},<{NEWEST[0]}.{NEWEST[1] + 1}"

RELEASES = ("tensorflow", "tensorflow-cpu")
NIGHTLIES = ("tf-nightly", "tf-nightly-cpu")


class TensorFlow(NamedTuple):
    distribution: str
    version: str
    folder: str

    @property
    def minor_version(self) -> tuple[int, int]:
        major, minor = self.version.split(".")[:2]
        return int(major), int(minor)

    @property
    def is_nightly(self) -> bool:
        return self.distribution in NIGHTLIES

    @property
    def requirement(self) -> str:
        """What a build against this TensorFlow works with."""
        if self.is_nightly:
            return f"{self.distribution}=={self.version}"
        major, minor = self.minor_version
        return f"{self.distribution}=={major}.{minor}.*"


def find() -> TensorFlow | None:
    """The build's own TensorFlow if it has one, and else the user's. Exits if it will not do."""
    found = _installed_on(sys.path) or _installed_on(_path_outside_build_isolation())
    if not found:
        return None
    names = " and ".join(f"{x.distribution} {x.version}" for x in found)
    if len({x.minor_version for x in found}) > 1:
        raise SystemExit(
            f"detops cannot tell which TensorFlow to build against: {names} are installed, and "
            "overwrite each other's files. Uninstall them, and install one."
        )
    first = found[0]
    if first.minor_version < OLDEST or (first.minor_version > NEWEST and not first.is_nightly):
        raise SystemExit(
            f"detops supports {SUPPORTED} or the same of tensorflow-cpu, but {names} is installed. "
            "Nothing has been changed."
        )
    return first


def _installed_on(path: list[str]) -> list[TensorFlow]:
    found = []
    for name in RELEASES + NIGHTLIES:
        if first := next(iter(metadata.distributions(name=name, path=path)), None):
            found.append(TensorFlow(name, first.version, str(first.locate_file("tensorflow"))))
    return found


def _path_outside_build_isolation() -> list[str]:
    """pip builds with the user's interpreter, and hides its packages with two variables."""
    hiding = ("PYTHONPATH", "PYTHONNOUSERSITE")
    printed = subprocess.check_output(
        [sys.executable, "-c", "import json, sys; print(json.dumps(sys.path))"],
        env={name: value for name, value in os.environ.items() if name not in hiding},
    )
    return list(json.loads(printed.splitlines()[-1]))


if __name__ == "__main__":
    if not (tensorflow := find()):
        raise SystemExit(
            f"detops builds against TensorFlow, which is not installed. Install {SUPPORTED}. To "
            "build only the kernels, give pip -Ccmake.define.DETOPS_TENSORFLOW=OFF, or CMake "
            "-DDETOPS_TENSORFLOW=OFF."
        )
    print(f"{tensorflow.version};{tensorflow.folder}")
