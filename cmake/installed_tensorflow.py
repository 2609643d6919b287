"""Finds the TensorFlow to build against, without importing it.

As a script it prints "version;folder" for CMake. As scikit-build-core's metadata provider it makes
the wheel require the minor version that it was built against, since TensorFlow's C++ interface
changes with each.
"""

from __future__ import annotations

from importlib import metadata
from typing import Any

REQUIREMENTS = ["keras>=3.12", "numpy>=1.26"]


def distribution() -> metadata.Distribution:
    for name in ("tensorflow", "tensorflow-cpu"):
        try:
            return metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue
    raise SystemExit(
        "detops builds against TensorFlow, which is not installed. Install it, or pass "
        "-DDETOPS_TENSORFLOW=OFF to build only the kernels."
    )


def dynamic_metadata(settings: Any, project: Any) -> dict[str, list[str]]:
    found = distribution()
    major, minor = found.version.split(".")[:2]
    return {"dependencies": [f"{found.name}=={major}.{minor}.*", *REQUIREMENTS]}


if __name__ == "__main__":
    print(f"{distribution().version};{distribution().locate_file('tensorflow')}")
