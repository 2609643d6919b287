"""The lattice against the Gaussian that it stands for. docs/crf.md has these figures."""

import numpy as np
import pytest
import skimage.data

import detops


@pytest.mark.parametrize(
    ("dimensions", "documented"),
    [
        (1, [0.002, 0.006, 0.914, 0.019]),
        (2, [0.005, 0.022, 0.871, 0.025]),
        (3, [0.005, 0.165, 0.786, 0.041]),
        (5, [0.005, 0.257, 0.530, 0.079]),
    ],
)
def test_errors_are_as_documented(dimensions, documented):
    photo = skimage.data.astronaut()[::12, ::12].astype(np.float32)
    places = np.stack(np.indices(photo.shape[:2]), -1) / 8
    positions = np.concatenate([places, photo / 20], -1).reshape(-1, 5)[:, :dimensions]
    values = np.float32(photo.mean(-1) > 128).reshape(-1, 1)
    exact = np.exp(-((positions[:, None] - positions) ** 2).sum(-1) / 2)

    def lattice(normalize):
        return detops.permutohedral_filter(values[None], positions[None], normalize=normalize)[0]

    sums, want = lattice(None).numpy(), exact @ values
    scale = np.vdot(sums, want) / np.vdot(want, want)
    off = np.abs(lattice("after") - want / exact.sum(1, keepdims=True))
    rest = np.linalg.norm(sums / scale - want) / np.linalg.norm(want)
    assert [off.mean(), off.max(), scale, rest] == pytest.approx(documented, abs=1e-3)
