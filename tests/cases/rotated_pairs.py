"""Pairs of rotated boxes on which polygon clipping is known to go wrong, as `[2, pairs, 5]`."""

import numpy as np

from tests.cases.calls import Call

_COUNT = 100
_rng = np.random.default_rng(0)


def _boxes(sides=(2, 60), centre=100):
    """Half of them at any angle, and half at multiples of 45 degrees."""
    angles = _rng.uniform(-7, 7, _COUNT)
    angles[::2] = _rng.integers(-8, 9, _COUNT // 2) * np.pi / 4
    sizes = _rng.uniform(*sides, (_COUNT, 2))
    return np.float32(np.column_stack([centre + _rng.uniform(0, 9, (_COUNT, 2)), sizes, angles]))


def _changed(boxes, shift=(0, 0), scale=(1, 1), turn=0):
    """`boxes` beside a copy. `shift` is along their own axes, in widths and heights."""
    other = boxes.astype(np.float64)
    u, v = (other[:, 2:4] * shift).T
    cos, sin = np.cos(other[:, 4]), np.sin(other[:, 4])
    other[:, :2] += np.column_stack([u * cos - v * sin, u * sin + v * cos])
    other[:, 2:4] *= scale
    other[:, 4] += turn
    return np.float32([boxes, other])


def _on_a_grid():
    """Whole-numbered boxes at right angles, whose corners and edges often meet."""
    centres, sides = _rng.integers(0, 4, (2, _COUNT, 2)), _rng.integers(1, 5, (2, _COUNT, 2))
    angles = _rng.integers(-4, 5, (2, _COUNT, 1)) * np.pi / 2
    return np.float32(np.concatenate([centres, sides, angles], -1))


_PLAIN = _boxes()
_THIN = _changed(_boxes((200, 1000), centre=0), scale=(1, 1e-4))[1]
_NEARLY_LEVEL = _PLAIN * np.float32([1, 1, 1, 1, 0.01])  # where float32 tells 1e-7 apart
_QUARTER_TURNS = _rng.integers(-4, 5, _COUNT) * np.pi / 2

PAIRS = {
    "random": np.stack([_PLAIN, _boxes()]),
    "identical": _changed(_PLAIN),
    "sides_swapped": _changed(_PLAIN, scale=_PLAIN[:, [3, 2]] / _PLAIN[:, 2:4], turn=np.pi / 2),
    "edge_to_edge": _changed(_PLAIN, shift=(1, 0.3)),
    "corner_to_corner": _changed(_PLAIN, shift=(1, 1)),
    "two_edges_shared": _changed(_PLAIN, shift=(0.4, 0)),
    "three_edges_shared": _changed(_PLAIN, shift=(0.25, 0), scale=(0.5, 1)),
    "nested": _changed(_PLAIN, scale=(0.02, 0.02), turn=1),
    "angles_1e-7_apart": _changed(_NEARLY_LEVEL, turn=1e-7),
    "shifted_and_1e-7_apart": _changed(_NEARLY_LEVEL, shift=(0.4, 0), turn=-1e-7),
    "angles_one_bit_apart": _changed(_PLAIN, turn=np.spacing(_PLAIN[:, 4])),
    "quarter_turns": _changed(_PLAIN, turn=_QUARTER_TURNS),
    "on_a_grid": _on_a_grid(),
    "many_turns": _changed(_PLAIN, shift=(0.1, 0.1), turn=2e4 * np.pi),
    "thin_identical": _changed(_THIN),
    "thin_side_by_side": _changed(_THIN, shift=(0, 0.5)),
    "thin_end_to_end": _changed(_THIN, shift=(0.3, 0)),
    "thin_nearly_parallel": _changed(_THIN, turn=1e-4),
    "thin_half_turn": _changed(_THIN, turn=np.pi),
    "thin_crossing": _changed(_THIN, turn=1),
    "small_and_far": _changed(_boxes((0.5, 2), centre=1e6), shift=(0.3, 0.2), turn=0.4),
    "small_far_and_identical": _changed(_boxes((0.01, 0.1), centre=-3e7)),
    "minute": 1e-12 ** np.float32([1, 1, 1, 1, 0]) * _changed(_PLAIN, (0.2, 0.1), turn=0.5),
    "vast": 1e12 ** np.float32([1, 1, 1, 1, 0]) * _changed(_PLAIN, (0.2, 0.1), turn=0.5),
}


def pair_by_pair(pairs):
    """A call with each pair as an image, in both orders."""
    first, second = np.concatenate([pairs, pairs[::-1]], axis=1)[:, :, None]
    return Call("rotated_box_iou", boxes1=first, boxes2=second)
