"""A mask, and its way through the CRF."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import detops


@dataclasses.dataclass(frozen=True)
class Mask:
    """What is known of each pixel's label.

    Attributes:
        shares: `(height, width, n)`. A pixel's sum to 1, or to 0 if it is unknown.
        names: The `n` labels that the columns of `shares` stand for.
        is_soft: Whether `shares` are probabilities; if not, they only mark each pixel's label.
        palette: A flat list of RGB colours by label; None for a grey image.
        transparency: That of the palette's entries, as Pillow gives it.
    """

    shares: np.ndarray
    names: np.ndarray
    is_soft: bool
    palette: list[int] | None
    transparency: Any = None

    def labels(self) -> np.ndarray:
        """Returns each pixel's likeliest label, or -1 where it is unknown."""
        return np.where(self.shares.any(-1), self.names[self.shares.argmax(-1)], -1)


def refine(
    mask: Mask,
    image: np.ndarray,
    kernels: Sequence[detops.CRFKernel] | None,
    iterations: int,
    confidence: float,
) -> Mask:
    """Returns probabilities, with no pixel unknown."""
    try:
        shares = _with_guesses(mask.shares, image)
        odds = confidence / (1 - confidence)
        logits = tf.math.log(shares) if mask.is_soft else shares * math.log(odds)
        refined = detops.dense_crf(logits[None], image[None], kernels, iterations=iterations)
        probabilities = tf.nn.softmax(refined[0]).numpy()
    except (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError) as error:
        raise ValueError(f"the CRF cannot run: {error.message}") from None
    return dataclasses.replace(mask, shares=probabilities, is_soft=True)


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
