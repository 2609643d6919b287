"""Layers that draw a balanced sample of anchors or proposals to train on."""

from typing import Any

import keras
import tensorflow as tf

from detops.arguments import TensorLike, integer, number_in
from detops.boxes import SampledProposals, sample_anchors, sample_proposals
from detops.layers.base import OpLayer, serializable
from detops.ops import Targets


class SamplerLayer(OpLayer):
    """The arguments and the seeds of both samplers."""

    OPTIONS = ("num_samples", "positive_fraction")

    def __init__(
        self, num_samples: int, positive_fraction: float, seed: int | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.num_samples = integer("num_samples", num_samples, minimum=1)
        self.positive_fraction = number_in("positive_fraction", positive_fraction, 0, 1)
        self.seed = None if seed is None else integer("seed", seed, minimum=0)
        self.seed_generator = keras.random.SeedGenerator(self.seed)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}

    def _next_seed(self, training: bool | None) -> TensorLike:
        # None draws anew too: a custom loop that omits `training` must not train on one sample.
        if training is False:
            return tf.constant([self.seed or 0, 0], tf.int64)
        return self.seed_generator.next()


@serializable
class AnchorSampler(SamplerLayer):
    """Ignores all but a balanced random sample of anchors; see `detops.sample_anchors`.

    Each call draws anew, except with `training=False`, as in `evaluate` and `predict`. That always
    gives the same draw, so that validation losses can be compared.

    Args:
        num_samples: The most anchors to keep in an image.
        positive_fraction: The greatest share of those that are positives.
        seed: An int that fixes the draws; None follows `keras.utils.set_random_seed`.

    Call arguments:
        targets: What `BoxMatcher` or `MultiBoxTarget` returned.

    Returns:
        `Targets` of the same shape. An anchor that is left out has the label -1 and no weight.

    Example:

    >>> import detops
    >>> anchors = [[0, 0, 1, 1]] * 3 + [[2, 2, 3, 3]] * 3
    >>> targets = detops.match_boxes(anchors, [[[0, 0, 1, 1]]], [[0]])
    >>> sorted(AnchorSampler(2)(targets).labels[0].numpy().tolist())
    [-1, -1, -1, -1, 0, 1]
    """

    def __init__(
        self,
        num_samples: int = 256,
        *,
        positive_fraction: float = 0.5,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_samples, positive_fraction, seed, **kwargs)

    def call(self, targets: Targets, training: bool | None = None) -> Targets:
        return sample_anchors(targets, self._next_seed(training), **self._options())


@serializable
class ProposalSampler(SamplerLayer):
    """Gathers a balanced random sample of proposals; see `detops.sample_proposals`.

    It draws as `AnchorSampler` does.

    Args:
        num_samples: Rows in the result.
        positive_fraction: The greatest share of those that are positives, which come first.
        seed: An int that fixes the draws; None follows `keras.utils.set_random_seed`.

    Call arguments:
        proposals: `(batch, num_proposals, 4)`.
        targets: What `BoxMatcher` returned for them.

    Returns:
        `SampledProposals(boxes, targets, indices)`, each with `num_samples` rows for an image.

    Example:

    >>> import detops
    >>> proposals = tf.constant([[[2.0, 2.0, 3.0, 3.0], [0.0, 0.0, 1.0, 1.0]]])
    >>> targets = detops.match_boxes(proposals, [[[0, 0, 1, 1]]], [[6]])
    >>> ProposalSampler(4)(proposals, targets).targets.labels.numpy().tolist()
    [[7, 0, -1, -1]]
    """

    def __init__(
        self,
        num_samples: int = 512,
        *,
        positive_fraction: float = 0.25,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(num_samples, positive_fraction, seed, **kwargs)

    def call(
        self, proposals: tf.Tensor, targets: Targets, training: bool | None = None
    ) -> SampledProposals:
        self._refuse_half(proposals=proposals)
        return sample_proposals(proposals, targets, self._next_seed(training), **self._options())
