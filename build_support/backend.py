"""The build backend: scikit-build-core, with requirements that depend on the user's machine.

pip would otherwise build against the newest TensorFlow, and then replace the user's with it.
"""

import sys
from collections.abc import Callable
from typing import Any

from scikit_build_core import build as scikit_build

import cuda_toolkit
import installed_tensorflow

Settings = dict[str, Any] | None

NUMPY, KERAS = "numpy>=1.26", "keras>=3.12"


class Dependencies:
    """scikit-build-core's provider of the package's dependencies."""

    # Set by each hook, since a provider is not told pip's settings.
    with_tensorflow = True

    def build_state(self, state: str) -> None:
        self.for_sdist = state == "sdist"

    def dynamic_wheel(self, settings: Any) -> dict[str, bool]:
        """Marks an sdist's dependencies as ones that its wheels may change."""
        return {"dependencies": True}

    def dynamic_metadata(self, settings: Any, project: Any) -> dict[str, list[str]]:
        if not self.with_tensorflow:
            return {"dependencies": [NUMPY]}
        found = None if self.for_sdist else installed_tensorflow.find()
        if found and found.is_nightly:  # It brings keras-nightly, which keras would overwrite.
            return {"dependencies": [found.requirement, NUMPY]}
        tensorflow = found.requirement if found else installed_tensorflow.SUPPORTED
        return {"dependencies": [tensorflow, KERAS, NUMPY]}


def _cmake_option(settings: Settings, name: str) -> bool | None:
    """None for one that is not given, or is AUTO."""
    value = str((settings or {}).get(f"cmake.define.{name}", "AUTO")).upper()
    return None if value == "AUTO" else value in ("ON", "TRUE", "YES", "1")


def _prepare(settings: Settings) -> None:
    if sys.platform != "linux":
        raise SystemExit("detops builds only on Linux. On Windows, use WSL; on macOS, a container.")
    Dependencies.with_tensorflow = _cmake_option(settings, "DETOPS_TENSORFLOW") is not False


def _build_requirements(settings: Settings) -> list[str]:
    _prepare(settings)
    found = installed_tensorflow.find() if Dependencies.with_tensorflow else None
    if found and found.is_nightly:
        print(f"warning: detops is not tested with {found.requirement}.", file=sys.stderr)
    needed = [installed_tensorflow.SUPPORTED] if Dependencies.with_tensorflow and not found else []
    cuda = _cmake_option(settings, "DETOPS_CUDA")
    may_use_gpu = not (found and found.distribution.endswith("-cpu"))
    if cuda or (cuda is None and may_use_gpu):
        needed += cuda_toolkit.build_requirements(forced=bool(cuda))
    return needed


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    ours = _build_requirements(config_settings)
    return ours + scikit_build.get_requires_for_build_wheel(config_settings)


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    ours = _build_requirements(config_settings)
    return ours + scikit_build.get_requires_for_build_editable(config_settings)


def _prepared(hook: Callable[..., str]) -> Callable[..., str]:
    def run(folder: str, config_settings: Settings = None, *args: Any, **kwargs: Any) -> str:
        _prepare(config_settings)
        return hook(folder, config_settings, *args, **kwargs)

    return run


prepare_metadata_for_build_wheel = _prepared(scikit_build.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = _prepared(scikit_build.prepare_metadata_for_build_editable)
build_wheel = _prepared(scikit_build.build_wheel)
build_editable = _prepared(scikit_build.build_editable)
build_sdist = scikit_build.build_sdist
get_requires_for_build_sdist = scikit_build.get_requires_for_build_sdist
