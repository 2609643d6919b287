"""Recorded inputs, outputs and gradients of other libraries, and the rule for comparing with them.

The recordings are not part of the repository. They are read from `$DETOPS_TEST_DATA/vectors`
(by default `shared/vectors` beside the checkout); tests that need them skip where they are absent.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

DATA = Path(os.environ.get("DETOPS_TEST_DATA") or Path(__file__).resolve().parents[3] / "shared")

# By the start of a vector's name: the tolerance of the outputs, then of the gradients.
TOLERANCES = {
    "ROIPooling_mx": (0, 2e-6),
    "ROIPooling_ovmax": (0, 2e-6),
    "ROIPooling_ovbilinear": (2e-5, 2e-5),
    "PSROIPooling": (2e-6, 2e-6),
    "ROIAlign": (1e-5, 1e-5),
    "DeformablePSROIPooling": (1e-5, 1e-5),
    "ModulatedDeformableConvolution": (1e-5, 1e-5),
    "deform_conv2d": (1e-5, 1e-5),
    "MultiBox": (2e-6, None),
    "MultiProposal": (1e-5, None),
    "target_assign": (0, None),
    "Permutohedral": (1e-5, 1e-5),
    "DenseCRF": (1e-4, None),
}


@dataclass(frozen=True)
class Vector:
    """One recorded call, in the names and layouts of the library that made it."""

    name: str
    op: str
    params: dict
    inputs: dict
    outputs: dict
    upstream: np.ndarray | None
    gradients: dict
    tolerance: float
    gradient_tolerance: float | None


def load(path):
    with np.load(path) as file:
        arrays = dict(file)

    def named(prefix):
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}

    upstream = arrays.pop("grad_out", None)
    (tolerances,) = (pair for start, pair in TOLERANCES.items() if path.stem.startswith(start))
    header = path.stem, str(arrays["op"]), json.loads(str(arrays["params"]))
    return Vector(*header, named("in_"), named("out_"), upstream, named("grad_"), *tolerances)


def cases(*prefixes):
    """The vectors whose names start with any of `prefixes`, for `pytest.mark.parametrize`."""
    folder = DATA / "vectors"
    if not folder.is_dir():
        skip = pytest.mark.skip(reason=f"no recorded vectors in {folder}; set DETOPS_TEST_DATA")
        return [pytest.param(None, id="absent", marks=skip)]
    paths = []
    for prefix in prefixes:
        found = sorted(folder.glob(f"{prefix}*.npz"))
        if not found:
            raise FileNotFoundError(f"no vector in {folder} starts with {prefix!r}")
        paths += found
    return [pytest.param(load(path), id=path.stem) for path in paths]


def assert_close(got, want, tol, name=""):
    """Asserts equal shapes and `max|got - want| <= tol * max(1, max|want|)`.

    NaN and infinities must be in the same places, and do not count towards the scale.
    """
    got, want = np.asarray(got).astype(np.float64), np.asarray(want).astype(np.float64)
    scale = np.abs(want[np.isfinite(want)]).max(initial=1)
    np.testing.assert_allclose(got, want, rtol=0, atol=tol * scale, strict=True, err_msg=name)
