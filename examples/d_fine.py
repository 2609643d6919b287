"""Puts detops into keras-hub's D-FINE, checks the results, and prints how much faster it is.

keras-hub 0.32 needs Keras 3.15, so give it an environment of its own:

    pip install . scipy keras-hub==0.32.0 "keras==3.15.*"
    python examples/d_fine.py

d_fine_ops.py has the two replacements, and `using` below puts them in. To keep them in your own
program, make its two assignments before you build or load the model.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import d_fine_ops
import keras
import numpy as np
import tensorflow as tf
from keras_hub.models import DFineBackbone, DFineObjectDetector, HGNetV2Backbone
from keras_hub.src.models.d_fine import d_fine_attention, d_fine_loss, d_fine_utils
from scipy.optimize import linear_sum_assignment

Function = Callable[..., Any]

HUB_ATTENTION = d_fine_utils.multi_scale_deformable_attention_v2
HUB_ASSIGNMENT = d_fine_utils.hungarian_assignment

# The sizes of D-FINE Nano.
QUERIES, CLASSES, WIDTH, HEADS, STRIDES, POINTS = 300, 80, 128, 8, [16, 32], [6, 6]
TRUTHS = 8  # In each image.


@contextmanager
def using(attention: Function, assignment: Function) -> Iterator[None]:
    """A layer takes its attention when it is made, and the loss its matching when it is traced."""
    d_fine_attention.multi_scale_deformable_attention_v2 = attention
    d_fine_loss.hungarian_assignment = assignment
    try:
        yield
    finally:
        d_fine_attention.multi_scale_deformable_attention_v2 = HUB_ATTENTION
        d_fine_loss.hungarian_assignment = HUB_ASSIGNMENT


def compare_attention(batch: int, size: int, xla: bool) -> list[float]:
    """Checks the output and the three gradients, and times one decoder layer's call for them."""
    rng, shapes = np.random.default_rng(0), [(size // stride,) * 2 for stride in STRIDES]
    cells, points = [rows * cols for rows, cols in shapes], (batch, QUERIES, HEADS, sum(POINTS))
    arrays = [
        rng.normal(size=(batch, sum(cells), HEADS, WIDTH // HEADS)),
        # Some lie off the map. None lies on a cell's centre, where rounding would pick the slope.
        (rng.integers(-100, 1124, (*points, 2)) + 0.5) / 1024,
        rng.dirichlet(np.ones(sum(POINTS)), points[:3]),
        rng.normal(size=(batch, QUERIES, WIDTH)),
    ]

    def with_gradients(attention: Function) -> Function:
        @tf.function(jit_compile=xla)
        def call(value: Any, locations: Any, weights: Any, grad: Any) -> list[tf.Tensor]:
            output = attention(
                value, shapes, locations, weights, POINTS, cells, shapes, len(shapes), QUERIES
            )
            return [output, *tf.gradients(output, [value, locations, weights], grad)]

        return partial(call, *(tf.constant(array, tf.float32) for array in arrays))

    hubs, ours = with_gradients(HUB_ATTENTION), with_gradients(d_fine_ops.attention)
    for got, want in zip(ours(), hubs(), strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())
    print("Attention: the output and all three gradients are keras-hub's.")
    return seconds([hubs, ours], rounds=20)


def compare_matching(xla: bool, problems: int = 3) -> list[float]:
    """Checks our total cost against SciPy's on costs padded as the loss pads them, and times it."""
    rng = np.random.default_rng(0)
    hubs, ours = (
        tf.function(partial(assignment, num_queries=QUERIES), jit_compile=xla)
        for assignment in (HUB_ASSIGNMENT, d_fine_ops.assignment)
    )
    misses = 0
    for _ in range(problems):
        costs = np.full((QUERIES, QUERIES), d_fine_ops.PADDING_COST, np.float32)
        costs[:, :TRUTHS] = 5 * np.abs(boxes(rng, QUERIES, 1) - boxes(rng, 1, TRUTHS)).sum(-1)
        best = costs[linear_sum_assignment(costs[:, :TRUTHS])].sum(dtype=np.float64)
        np.testing.assert_allclose(total_cost(ours, costs), best, rtol=1e-12)
        misses += not np.isclose(total_cost(hubs, costs), best)
    print(f"Matching: ours is SciPy's optimum on all {problems}; keras-hub's misses {misses}.")
    return seconds([partial(match, tf.constant(costs)) for match in (hubs, ours)], rounds=3)


def total_cost(assignment: Function, costs: np.ndarray) -> float:
    """Infinite unless each truth has exactly one query."""
    queries, truths, valid = map(np.asarray, assignment(costs))
    real = valid & (truths < TRUTHS)
    if sorted(truths[real]) != list(range(TRUTHS)):
        return np.inf
    return float(costs[queries[real], truths[real]].sum(dtype=np.float64))


def training_step(
    attention: Function, assignment: Function, batch: int, size: int, xla: bool
) -> Function:
    """A step of a new, seeded detector on one random batch. It has run once, and so is traced."""
    rng = np.random.default_rng(0)
    images = rng.random((batch, size, size, 3), np.float32)
    labels = rng.integers(CLASSES, size=(batch, TRUTHS), dtype=np.int32)
    truths = {"boxes": boxes(rng, batch, TRUTHS), "labels": labels}
    with using(attention, assignment):
        keras.utils.set_random_seed(0)
        detector = d_fine_nano(size)
        weights, optimizer = detector.trainable_variables, keras.optimizers.AdamW(1e-4)
        optimizer.build(weights)  # Or else the step would be traced twice, and that is slow.

        @tf.function(jit_compile=xla, autograph=False)
        def train(images: tf.Tensor, truths: dict[str, tf.Tensor]) -> tf.Tensor:
            with tf.GradientTape() as tape:
                loss = detector.compute_loss(images, truths, detector(images, training=True), None)
            optimizer.apply(tape.gradient(loss, weights), weights)
            return loss

        step = partial(train, images, truths)
        print(f"The first step's loss is {step():.4f}.", flush=True)
    return step


def d_fine_nano(size: int) -> keras.Model:
    """Untrained, so that nothing is downloaded."""
    common = {"image_shape": (size, size, 3), "out_features": ["stage3", "stage4"]}
    stem = HGNetV2Backbone(
        stem_channels=[3, 16, 16],
        stackwise_stage_filters=[
            [16, 16, 64, 1, 3, 3],
            [64, 32, 256, 1, 3, 3],
            [256, 64, 512, 2, 3, 5],
            [512, 128, 1024, 1, 3, 5],
        ],
        apply_downsample=[False, True, True, True],
        use_lightweight_conv_block=[False, False, True, True],
        depths=[1, 1, 2, 1],
        hidden_sizes=[64, 256, 512, 1024],
        embedding_size=16,
        use_learnable_affine_block=True,
        hidden_act="relu",
        **common,
    )
    backbone = DFineBackbone(
        stem,
        anchor_image_size=(size, size),
        feat_strides=STRIDES,
        num_feature_levels=len(STRIDES),
        encoder_in_channels=[512, 1024],
        encoder_hidden_dim=WIDTH,
        encoder_ffn_dim=4 * WIDTH,
        encode_proj_layers=[1],
        num_encoder_layers=1,
        num_attention_heads=HEADS,
        hidden_expansion=0.34,
        depth_multiplier=0.5,
        decoder_in_channels=[WIDTH, WIDTH],
        hidden_dim=WIDTH,
        decoder_ffn_dim=4 * WIDTH,
        decoder_attention_heads=HEADS,
        decoder_n_points=POINTS,
        num_decoder_layers=3,
        eval_idx=-1,
        num_queries=QUERIES,
        learn_initial_query=False,
        num_denoising=0,
        num_labels=CLASSES,
        lqe_hidden_dim=64,
        num_lqe_layers=2,
        **common,
    )
    return DFineObjectDetector(backbone, CLASSES)


def boxes(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Centres and sizes, as fractions of the image."""
    return rng.uniform([0.2, 0.2, 0.05, 0.05], [0.8, 0.8, 0.4, 0.4], (*shape, 4)).astype("float32")


def seconds(calls: list[Function], rounds: int) -> list[float]:
    """Each call's best time. They take turns, so that a busy moment favours none."""

    def once(call: Function) -> float:
        start = time.perf_counter()
        tf.nest.map_structure(np.asarray, call())  # Waits for a GPU.
        return time.perf_counter() - start

    return np.min([[once(call) for call in calls] for _ in range(rounds)], axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--batch", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--size", type=int, default=320, help="in pixels; default: %(default)s")
    parser.add_argument("--rounds", type=int, default=2, help="of steps; default: %(default)s")
    parser.add_argument("--xla", action="store_true", help="compile both sides")
    args = parser.parse_args()
    if min(args.batch, args.rounds) < 1 or args.size < 256 or args.size % 32:
        parser.error("--batch and --rounds must be positive, and --size a multiple of 32 from 256")

    times = {
        "Attention and its gradients": compare_attention(args.batch, args.size, args.xla),
        "Matching one image": compare_matching(args.xla),
    }
    sides = [(HUB_ATTENTION, HUB_ASSIGNMENT), (d_fine_ops.attention, d_fine_ops.assignment)]
    steps = [training_step(*side, args.batch, args.size, args.xla) for side in sides]
    times["Training step"] = seconds(steps, args.rounds)

    print(f"\n{'ms':28}{'keras-hub':>12}{'detops':>12}{'gain':>10}")
    for name, (hubs, ours) in times.items():
        print(f"{name:28}{1000 * hubs:12,.2f}{1000 * ours:12,.2f}{hubs / ours:9,.1f}x")


if __name__ == "__main__":
    main()
