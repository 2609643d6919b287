"""Small calls with known results. Each has gone wrong in some other library."""

from typing import NamedTuple

import numpy as np

from tests.cases.calls import HALF_TYPES, Call, named
from tests.cases.vectors import assert_close
from tests.references import CRFKernel, softmax

NAN, INF = np.nan, np.inf


def floats(values, *shape, dtype=np.float32):
    array = np.array(values, dtype)
    return array.reshape(shape) if shape else array


def ints(values, *shape):
    return floats(values, *shape, dtype=np.int32)


RAMP = floats(range(16), 1, 4, 4, 1)
WHOLE_RAMP = [0, 0, 0, 3, 3]
QUARTERS = [[0, 0, 0.5, 0.5], [0.5, 0, 1, 0.5], [0, 0.5, 0.5, 1], [0.5, 0.5, 1, 1]]
FIRST_QUARTER = [0, 0, 0, 0.5, 0.5]


class Example(NamedTuple):
    """A call and its flattened result, or some of its results by name."""

    call: Call
    want: object
    tolerance: float = 1e-6


def pool(rois, size=2, features=RAMP, op="roi_pool", **options):
    return Call(op, features=features, rois=floats(rois, -1, 5), output_size=size, **options)


def align(rois, size=2, features=RAMP, sampling_ratio=1, **options):
    return pool(rois, size, features, "roi_align", sampling_ratio=sampling_ratio, **options)


def deform(offsets):
    options = {"offsets": floats(offsets, 1, 2, 2, 2), "group_size": 1, "sampling_ratio": 1}
    return pool(WHOLE_RAMP, op="deformable_psroi_pool", **options)


def shift_row(dx):
    offsets = floats([[0, shift] for shift in np.broadcast_to(dx, 3)], 1, 1, 3, 2)
    row, kernel = floats([2, 4, 8], 1, 1, 3, 1), floats(1, 1, 1, 1, 1)
    return Call("deform_conv2d", features=row, offsets=offsets, kernel=kernel)


def match(truths, anchors=QUARTERS, **options):
    """`truths` are rows of `(label, x1, y1, x2, y2)`."""
    truths = floats(truths, 1, len(truths), 5)
    boxes, labels = truths[..., 1:].copy(), ints(truths[..., 0])
    return Call("multibox_target", anchors=floats(anchors), boxes=boxes, labels=labels, **options)


def mine(truths, ratio, anchors=QUARTERS, background=0, **options):
    """`background` is each anchor's logit of class 0, against 0 for class 1."""
    logits = np.zeros((1, len(anchors), 2), np.float32)
    logits[..., 0] = background
    return match(truths, anchors, logits=logits, negative_mining_ratio=ratio, **options)


def suppress(boxes, scores, dtype=np.float32, **options):
    boxes, scores = floats(boxes, 1, -1, 4), floats([scores], dtype=dtype)
    return Call("nms", boxes=boxes, scores=scores, max_outputs=scores.size, **options)


def refine(probabilities, *shape, kernel, image=None):
    with np.errstate(divide="ignore"):
        logits = np.log(floats(probabilities, 1, *shape, 2))
    return Call("dense_crf", logits=logits, image=image, kernels=[kernel], iterations=1)


def _last_of_many_images(count, dtype):
    """Image `count - 1` holds 1, and the others 0; `dtype` cannot represent that index."""
    features = floats(np.arange(count) == count - 1, count, 1, 1, 1, dtype=dtype)
    return Example(pool([count - 1, 0, 0, 0, 0], 1, features), [1])


POOLING = {
    "padding_does_not_end_the_list": Example(
        pool([[-1, 0, 0, 3, 3], WHOLE_RAMP]), [0, 0, 0, 0, 5, 7, 13, 15]
    ),
    "padding_may_hold_anything": Example(pool([-1, NAN, INF, 3, 3]), [0, 0, 0, 0]),
    "inverted_roi": Example(pool([0, 3, 3, 1, 1]), [15] * 4),
    "roi_off_the_map": Example(pool([0, 9, 9, 12, 12]), [0] * 4),
    "one_bilinear_sample": Example(pool([0, 0, 0, 1, 1], 1, method="bilinear"), [7.5]),
    "nan_is_the_maximum": Example(
        pool(WHOLE_RAMP).with_entry("features", (0, 0, 0), NAN), [NAN, 7, 13, 15]
    ),
    "late_nan_is_the_maximum": Example(
        pool(WHOLE_RAMP).with_entry("features", (0, 2, 3), NAN), [5, 7, 13, NAN]
    ),
    "maximum_of_minus_infinity": Example(pool(WHOLE_RAMP, 1, RAMP - INF), [-INF]),
    "halves_round_away_from_zero": Example(pool([0, 0, 0, 2.5, 2.5], 1), [15]),
    "integer_bin_edges": Example(
        pool([0, 0, 0, 56, 0], (1, 7), floats(range(59), 1, 1, 59, 1)), range(8, 57, 8)
    ),
    "last_bilinear_sample_stays_on_the_map": Example(
        pool([0, 0, 0, 1, 1], (2, 14), floats([1] * 16, 1, 2, 8, 1), method="bilinear"), [1] * 28
    ),
    "half_pixel_align": Example(align([0, 1, 1, 3, 3]), [5, 6, 9, 10]),
    "legacy_align": Example(align([0, 1, 1, 3, 3], aligned=False), [7.5, 8.5, 11.5, 12.5]),
    "samples_one_cell_off_the_map_still_count": Example(
        align([[0, -1, -1, 0, 0], [0, 4, 4, 5, 5]], 1, RAMP + 1), [1, 16]
    ),
    "inverted_adaptive_align": Example(align([0, 3, 3, 1, 1], sampling_ratio=0), [0] * 4),
    "zero_offsets": Example(deform([0] * 8), [0, 1.5, 6, 7.5]),
    "x_offset_comes_first": Example(deform([0] * 6 + [2.5, 0]), [0, 1.5, 6, 8.5]),
    "nan_offset_spoils_one_bin": Example(deform([0, 0, NAN, 0, 0, 0, 0, 0]), [0, NAN, 6, 7.5]),
    "infinite_offset_spoils_one_bin": Example(deform([0] * 5 + [INF, 0, 0]), [0, 1.5, NAN, 7.5]),
    "runaway_offset_leaves_the_map": Example(deform([0] * 7 + [1e30]), [0, 1.5, 6, 0]),
    "float16_far_coordinates": Example(
        align([0, 2048, 0, 2052, 1], (1, 4), floats([0, 1] * 1050, 1, 1, -1, 1, dtype=np.float16)),
        [0, 1, 0, 1],
    ),
    "float16_image_index": _last_of_many_images(2050, HALF_TYPES[0]),
    "bfloat16_image_index": _last_of_many_images(258, HALF_TYPES[1]),
}

CONVOLUTION = {
    "zero_padding_on_the_right": Example(shift_row(0.5), [3, 6, 4]),
    "zero_padding_on_the_left": Example(shift_row(-0.5), [1, 3, 6]),
    "nan_offset_spoils_one_pixel": Example(shift_row([0, NAN, 1e30]), [2, NAN, 0]),
}

TARGETS = {
    "padding_before_a_truth": Example(match([[-1] * 5, FIRST_QUARTER]), {"labels": [1, 0, 0, 0]}),
    "padding_with_a_good_box": Example(
        match([[-1, *QUARTERS[1]], [-1, NAN, 0, 1, 1], FIRST_QUARTER]), {"matches": [2, -1, -1, -1]}
    ),
    "no_truths": Example(match([]), {"labels": [0] * 4, "label_weights": [1] * 4}),
    "zero_width_truth": Example(
        match([[0, 0.2, 0.1, 0.2, 0.4]]),
        {"labels": [0] * 4, "boxes": [0] * 16, "box_weights": [0] * 4},
    ),
    "point_matches_no_point": Example(
        match([[0, 1, 1, 1, 1]], [[1, 1, 1, 1]]), {"labels": [0], "boxes": [0] * 4}
    ),
    "truth_touching_nothing_claims_nothing": Example(
        match([[0, 0, 0, 0.5, 0.4], [1, 2, 2, 3, 3]], QUARTERS[:3]), {"matches": [0, -1, -1]}
    ),
    "second_truth_takes_its_second_choice": Example(
        match([FIRST_QUARTER, [1, 0, 0, 0.6, 0.5]]),
        {"labels": [1, 2, 0, 0], "boxes": [0, 0, 0, 0, -9, 0, 0.911608, 0] + [0] * 8},
    ),
    "ties_go_to_the_first": Example(
        match([FIRST_QUARTER] * 2, [QUARTERS[0]] * 3), {"matches": [0, 1, 0]}
    ),
    "shortage_of_negatives": Example(
        mine(
            [FIRST_QUARTER],
            3.0,
            [QUARTERS[0], [0, 0, 0.5, 0.2], QUARTERS[3]],
            negative_mining_thresh=0.3,
        ),
        {"labels": [1, -1, 0], "label_weights": [1, 0, 1]},
    ),
    "minimum_negatives": Example(
        mine([FIRST_QUARTER], 1.0, minimum_negative_samples=3), {"labels": [1, 0, 0, 0]}
    ),
    "minimum_negatives_without_truths": Example(
        mine([], 3.0, minimum_negative_samples=2), {"labels": [0, 0, -1, -1]}
    ),
    "mining_tells_sure_backgrounds_apart": Example(
        mine([FIRST_QUARTER], 1.0, background=[0, 60, 50, 40]), {"labels": [1, -1, -1, 0]}
    ),
    "mining_tells_sure_mistakes_apart": Example(
        mine([FIRST_QUARTER], 1.0, background=[0, -200, -400, -300]), {"labels": [1, -1, 0, -1]}
    ),
    "sure_mistakes_add_up_over_the_classes": Example(
        mine([], 1.0, QUARTERS[:2], minimum_negative_samples=1).replace(
            logits=floats([[[0, 200, 0], [0, 199.5, 199.5]]])
        ),
        {"labels": [-1, 0]},
    ),
    "nan_logits_are_hardest": Example(
        mine([FIRST_QUARTER], 1.0, background=[0, -9, 0, NAN]), {"labels": [1, -1, -1, 0]}
    ),
    "assignment_with_an_empty_image": Example(
        Call(
            "target_assign",
            encoded_boxes=np.ones((3, 2, 2, 4), np.float32),
            labels=ints([[3, -1], [-1, -1], [5, 7]]),
            matches=ints([[0, -1], [-1, -1], [1, 0]]),
            negatives=ints([[-1], [1], [-1]]),
        ),
        {
            "labels": [3, 0, 0, 0, 7, 5],
            "label_weights": [1, 0, 0, 1, 1, 1],
            "box_weights": [1, 0, 0, 0, 1, 1],
        },
    ),
}

SQUARE = [0, 0, 2, 2]
SUPPRESSION = {
    "equal_boxes": Example(
        suppress([SQUARE] * 3, [1] * 3), {"indices": [0, -1, -1], "counts": [1]}
    ),
    "overlap_at_the_threshold": Example(
        suppress([SQUARE, [0, 0, 2, 1]], [0.9, 0.8]), {"indices": [0, 1]}
    ),
    "classes_do_not_suppress_each_other": Example(
        suppress([SQUARE] * 3, [0.7, 0.8, 0.9], labels=ints([[0, 1, 0]])), {"indices": [2, 1, -1]}
    ),
    "points_do_not_overlap": Example(suppress([[1] * 4] * 2, [1, 1]), {"indices": [0, 1]}),
    "zeros_of_both_signs_tie": Example(suppress([SQUARE] * 2, [-0.0, 0.0]), {"indices": [0, -1]}),
    "nan_score_last": Example(suppress([SQUARE] * 2, [0.9, NAN]), {"indices": [0, -1]}),
    "nan_score_first": Example(suppress([SQUARE] * 2, [NAN, 0.9]), {"indices": [1, -1]}),
    "non_finite_boxes": Example(
        suppress([[0, 0, INF, 2], [NAN, 0, 2, 2], SQUARE], [3, 2, 1]), {"indices": [2, -1, -1]}
    ),
    "score_at_the_threshold": Example(
        suppress(QUARTERS[:2], [0.5, 0.75], score_threshold=0.5), {"indices": [1, -1]}
    ),
    "area_past_float16": Example(
        suppress([[0, 0, 300, 300], [0, 0, 300, 290]], [0.9, 0.8], np.float16), {"indices": [0, -1]}
    ),
}

# Filtering the identity gives the filter's matrix, which is not symmetric.
TWO_POINTS = Call(
    "permutohedral_filter", values=floats(np.eye(2)[None]), positions=floats([[[0, 0], [1, 0.5]]])
)
FILTERING = {
    "asymmetric_filter": Example(TWO_POINTS, [0.900, 0.515, 0.361, 0.719], 1e-3),
    # 16-bit keys would put these two on the same vertices.
    "distant_points": Example(
        TWO_POINTS.replace(positions=floats([0, 56756], 1, 2, 1), normalize="symmetric"),
        [1, 0, 0, 1],
    ),
}

# The results are the probabilities of the first label.
CRF = {
    f"points_{distance}_apart": Example(
        refine([[0.9, 0.1], [0.2, 0.8]], 1, 2, kernel=CRFKernel(1 / distance, weight=3)),
        [0.990, 0.040],
        1e-3,
    )
    for distance in (100, 56756)
}

SINGLE_OPS = POOLING | CONVOLUTION | TARGETS | SUPPRESSION | FILTERING
ALL = SINGLE_OPS | CRF


def assert_gives(implementation, example):
    got = implementation.forward(example.call)
    got = named(softmax(got)[..., 0] if example.call.op == "dense_crf" else got)
    for name, want in named(example.want).items():
        assert_close(got[name].ravel(), want, example.tolerance, name)
