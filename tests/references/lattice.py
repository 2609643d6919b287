"""The permutohedral lattice of Adams, Baek and Davis, and the dense CRF on top of it."""

import math
from typing import NamedTuple

import numpy as np

# The powers of the normaliser that divide the values and the result.
POWERS = {None: (0, 0), "after": (0, 1), "before": (1, 0), "symmetric": (0.5, 0.5)}


class Lattice:
    """The lattice of one image, from `[N, d]` positions, in the positions' precision."""

    def __init__(self, positions):
        real, (points, d) = positions.dtype.type, positions.shape
        size, axis = d + 1, np.arange(d + 1)
        spread = float(np.float32(size * math.sqrt(2 / 3)))
        self.scales = (spread / np.sqrt(axis[1:] * (axis[1:] + 1))).astype(np.float32)
        self.gain = 1 / (1 + 2.0**-d)

        scaled = positions * self.scales
        elevated = np.zeros((points, size), real)
        elevated[:, :d] = np.cumsum(scaled[:, ::-1], axis=1)[:, ::-1]
        elevated[:, 1:] -= axis[1:].astype(real) * scaled

        inverse = real(1) / real(size)
        nearest = size * np.rint(elevated * inverse).astype(int)
        order = np.argsort(nearest.astype(real) - elevated, axis=1, kind="stable")
        rank = np.argsort(order, axis=1) + nearest.sum(1, keepdims=True) // size
        wrap = size * ((rank < 0) * 1 - (rank > d))
        self.rank, nearest = rank + wrap, nearest + wrap

        remainder = (elevated - nearest.astype(real)) * inverse
        weights = np.zeros((points, size + 1))
        np.add.at(weights, (np.arange(points)[:, None], d - self.rank), remainder)
        np.add.at(weights, (np.arange(points)[:, None], size - self.rank), -remainder)
        weights[:, 0] += 1 + weights[:, size]
        self.weights = weights[:, :size, None]

        corner = axis[:, None]
        keys = nearest[:, None] + corner - size * (self.rank[:, None] > d - corner)
        table = {}
        found = [table.setdefault(key.tobytes(), len(table)) for key in keys.reshape(-1, size)]
        self.vertices = np.array(found, int).reshape(points, size)
        # One extra vertex, always zero, stands for every absent neighbour.
        self.absent = len(table)
        unique = np.frombuffer(b"".join(table), keys.dtype).reshape(-1, size)
        self.neighbours = [
            [[table.get(key.tobytes(), self.absent) for key in unique + o] for o in (step, -step)]
            for step in 1 - size * np.eye(size, dtype=int)
        ]

    def blurred(self, values, transpose=False):
        """Splats and blurs `[N, C]` values; returns them at each point's vertices."""
        grid = np.zeros((self.absent + 1, values.shape[1]))
        np.add.at(grid, self.vertices, self.weights * values[:, None])
        for ahead, behind in self.neighbours[:: -1 if transpose else 1]:
            grid[:-1] += (grid[ahead] + grid[behind]) / 2
        return self.gain * grid[self.vertices]

    def filter(self, values, transpose=False):
        return (self.weights * self.blurred(values, transpose)).sum(1)

    def normalizer(self):
        return self.filter(np.ones((len(self.vertices), 1))) + 1e-20

    def normalized_filter(self, values, normalize):
        before, after = POWERS[normalize]
        norm = self.normalizer()
        return self.filter(values / norm**before) / norm**after

    def position_gradient(self, values, upstream):
        """The gradient of `upstream . filter(values)` while the vertices stay as they are."""
        size = self.rank.shape[1]
        to_weights = (upstream[:, None] * self.blurred(values)).sum(-1)
        to_weights += (values[:, None] * self.blurred(upstream, transpose=True)).sum(-1)
        gained = np.take_along_axis(to_weights, size - 1 - self.rank, 1)
        lost = np.take_along_axis(to_weights, (size - self.rank) % size, 1)
        to_elevated = (gained - lost) / size
        later = np.arange(1, size) * to_elevated[:, 1:]
        return self.scales * (np.cumsum(to_elevated, axis=1)[:, :-1] - later)


def _points(array, dtype=np.float64):
    """`[B, ..., C]` to `[B, N, C]`."""
    return array.astype(dtype).reshape(len(array), math.prod(array.shape[1:-1]), array.shape[-1])


def _lattices(positions, like):
    return map(Lattice, _points(positions, np.float64 if like.dtype == np.float64 else np.float32))


def permutohedral_filter(values, positions, *, normalize=None):
    images = zip(_lattices(positions, values), _points(values), strict=True)
    return np.reshape(
        [lattice.normalized_filter(v, normalize) for lattice, v in images], values.shape
    )


def permutohedral_filter_grad(upstream, values, positions, *, normalize=None):
    before, after = POWERS[normalize]
    to_values, to_positions = [], []
    images = zip(_lattices(positions, values), _points(values), _points(upstream), strict=True)
    for lattice, v, g in images:
        norm = lattice.normalizer()
        to_v = lattice.filter(g / norm**after, transpose=True) / norm**before
        output = lattice.normalized_filter(v, normalize)
        to_norm = -(after * g * output + before * v * to_v).sum(1, keepdims=True) / norm
        to_values.append(to_v)
        to_positions.append(
            lattice.position_gradient(v / norm**before, g / norm**after)
            + lattice.position_gradient(np.ones_like(norm), to_norm)
        )
    return {
        "values": np.reshape(to_values, values.shape),
        "positions": np.reshape(to_positions, positions.shape),
    }


class CRFKernel(NamedTuple):
    spatial_std: object
    color_std: object = None
    weight: object = 1.0
    normalize: str | None = "symmetric"


def softmax(logits):
    """Over the last axis; a pixel whose logits are all -inf counts as uniform."""
    logits = np.asarray(logits, np.float64)
    logits = np.where(np.isneginf(logits).all(-1, keepdims=True), 0, logits)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def crf_positions(kernel, logits, image):
    """`(x, y, colours...)` of every pixel, in standard deviations."""
    real = np.float64 if logits.dtype == np.float64 else np.float32
    pixels = np.stack(np.indices(logits.shape[:3])[1:], axis=-1).astype(real)
    positions = (pixels / np.asarray(kernel.spatial_std, real))[..., ::-1]
    if kernel.color_std is None:
        return positions
    return np.concatenate([positions, image.astype(real) / np.asarray(kernel.color_std, real)], -1)


def dense_crf(logits, image=None, kernels=(), *, iterations=5):
    unary = _points(logits)
    refined = unary.copy()
    terms = [(k, list(_lattices(crf_positions(k, logits, image), logits))) for k in kernels]
    for _ in range(iterations):
        beliefs, refined = softmax(refined), unary.copy()
        for kernel, lattices in terms:
            weight = np.asarray(kernel.weight, np.float64)
            for index, lattice in enumerate(lattices):
                message = lattice.normalized_filter(beliefs[index], kernel.normalize)
                refined[index] += message @ weight.T if weight.ndim == 2 else message * weight
    return refined.reshape(logits.shape)
