"""A mask, and its way through the CRF."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import detops
from detops.data.images import UPRIGHT

# A label that the CRF leaves less than this part of its pixels was outvoted for being small.
LEAST_LEFT = 0.25


@dataclasses.dataclass(frozen=True)
class Mask:
    """What is known of each pixel's label.

    Attributes:
        shares: `(height, width, n)`. A pixel's sum to 1, or to 0 if it is unknown.
        names: The `n` labels that the columns of `shares` stand for.
        confidence: That of each pixel's label, if `shares` only mark it. None for probabilities.
        has_void: Whether the unknown pixels are to stay so.
        palette: A flat list of RGB colours by label; None for a grey image.
        transparency: That of the palette's entries, as Pillow gives it.
        orientation: EXIF's, by which the file's contents were turned.
        is_tagged: Whether the file itself states that.
    """

    shares: np.ndarray
    names: np.ndarray
    confidence: float | None = None
    has_void: bool = False
    palette: list[int] | None = None
    transparency: Any = None
    orientation: int = UPRIGHT
    is_tagged: bool = False

    def labels(self) -> np.ndarray:
        """Returns each pixel's likeliest label, or -1 where it is unknown."""
        return np.where(self.shares.any(-1), self.names[self.shares.argmax(-1)], -1)


def refine(
    mask: Mask, image: np.ndarray, kernels: Sequence[detops.CRFKernel] | None, iterations: int
) -> tuple[Mask, list[int]]:
    """Returns probabilities, and the labels that were left as they were so as not to vanish."""
    try:
        shares, sure = _with_guesses(mask.shares, image), mask.confidence
        logits = shares * math.log(sure / (1 - sure)) if sure else tf.math.log(shares)
        refined = detops.dense_crf(logits[None], image[None], kernels, iterations=iterations)
        probabilities = tf.nn.softmax(refined[0]).numpy()
    except (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError) as error:
        raise ValueError(f"the CRF cannot run: {error.message}") from None

    known, before = mask.shares.any(-1), mask.shares.argmax(-1)
    stayed = known & (probabilities.argmax(-1) == before)
    had, left = (np.bincount(before[x], minlength=len(mask.names)) for x in (known, stayed))
    in_regions = np.bincount(before[known & _like_neighbours(before)], minlength=len(had))
    vanishing = (left < LEAST_LEFT * had) & (2 * in_regions > had)  # Specks may vanish.
    restored = known & vanishing[before]
    probabilities[restored] = tf.nn.softmax(np.asarray(logits)[restored])
    if mask.has_void:
        probabilities[~known] = 0
    result = dataclasses.replace(mask, shares=probabilities, confidence=None)
    return result, mask.names[vanishing].tolist()


def _like_neighbours(labels: np.ndarray) -> np.ndarray:
    """Which pixels share their label with two of the eight around them, as on a thin line."""
    padded, (rows, cols) = np.pad(labels, 1, constant_values=-1), labels.shape
    alike = sum(padded[y : y + rows, x : x + cols] == labels for y, x in np.ndindex(3, 3))
    return np.asarray(alike) > 2


def _with_guesses(shares: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Gives unknown pixels the labels of known ones that look alike, even far away.

    The CRF alone would leave all labels tied past the reach of its kernels.
    """
    known = shares.any(-1, keepdims=True)
    if known.all():
        return shares
    places = np.moveaxis(np.indices(image.shape[:2]), 0, -1) / (max(image.shape[:2]) / 2)
    positions = np.concatenate([places, image / 30], -1)
    votes = detops.permutohedral_filter(shares[None], positions[None])[0].numpy()
    # A colour that no known pixel has falls back on how common each label is.
    votes = np.maximum(votes, 0) + 1e-6 * shares.mean((0, 1))
    return np.where(known, shares, votes / votes.sum(-1, keepdims=True))
