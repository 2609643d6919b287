"""Small calls with known results. Each has gone wrong in some other library."""

from typing import NamedTuple

import numpy as np

from tests.cases.calls import HALF_TYPES, LEVELS, Call, named
from tests.cases.vectors import assert_close
from tests.references import CRFKernel, softmax

NAN, INF, PI = np.nan, np.inf, np.pi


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


def choose_level(*boxes, **options):
    """Each level of strides 4 to 32 holds its own number, which a ROI near the origin reads."""
    levels = {name: floats(level, 1, 1, 1, 1) for level, name in enumerate(LEVELS[:4])}
    rois = floats([[0, -width / 2, -height / 2, width / 2, height / 2] for width, height in boxes])
    options |= {"spatial_scales": [1 / 4, 1 / 8, 1 / 16, 1 / 32], "sampling_ratio": 1}
    return Call("multilevel_roi_align", **levels, rois=rois, output_size=1, **options)


def turn(rois, **options):
    rois = floats(rois, -1, 6)
    return Call("rotated_roi_align", features=RAMP, rois=rois, output_size=2, **options)


def attend(*locations, weights=1):
    """One query for each location, on a level of two rows: 1, 2, 3, 4 and 5, 6, 7, 8."""
    queries = 1, len(locations), 1, 1, 1
    return Call(
        "deformable_attention",
        values=floats(range(1, 9), 1, 8, 1, 1),
        level_shapes=[(2, 4)],
        locations=floats(locations, *queries, 2),
        weights=floats(np.broadcast_to(weights, len(locations)), *queries),
    )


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


def assign(*costs, counts=None):
    return Call("linear_assignment", costs=floats(costs), counts=counts and ints(counts))


def suppress(boxes, scores, dtype=np.float32, op="nms", **options):
    boxes, scores = floats([boxes]), floats([scores], dtype=dtype)
    return Call(op, boxes=boxes, scores=scores, max_outputs=scores.size, **options)


def soften(boxes, scores, **options):
    return suppress(boxes, scores, op="soft_nms", **options)


def overlap(first, *others):
    return Call("rotated_box_iou", boxes1=floats([[first]]), boxes2=floats([others]))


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

PYRAMID = {
    "a_level_starts_at_its_canonical_size": Example(
        choose_level(*[(side, side) for side in (111.99, 112, 223.99, 224, 447.99, 448)]),
        [0, 1, 1, 2, 2, 3],
    ),
    "rounding_just_under_a_level_is_forgiven": Example(
        choose_level((224 - 2**-15, 224), (224 - 2**-10, 224)), [2, 1]
    ),
    "area_chooses_the_level": Example(choose_level((56, 896), (896, 55)), [2, 1]),
    "sizes_past_the_pyramid_take_its_ends": Example(choose_level((1, 1), (1e4, 1e4)), [0, 3]),
    "flipped_roi_takes_the_finest_level": Example(
        choose_level((-500, -500), (-500, 500), (0, 900)), [0, 0, 0]
    ),
    "canonical_level_need_not_exist": Example(
        choose_level((10, 10), (20, 20), (40, 40), canonical_size=160, canonical_scale=1 / 64),
        [0, 1, 2],
    ),
}

ROTATED = {
    "unturned_align": Example(turn([0, 2, 2, 2, 2, 0]), [5, 6, 9, 10]),
    "positive_angles_turn_clockwise": Example(turn([0, 2, 2, 2, 2, PI / 2]), [6, 10, 5, 9]),
    "scale_leaves_the_angle_alone": Example(
        turn([0, 8, 8, 8, 8, PI], spatial_scale=0.25), [10, 9, 6, 5]
    ),
    "rotated_padding_may_hold_anything": Example(turn([-1, 2, 2, INF, 2, NAN]), [0] * 4),
    "rotated_roi_without_width": Example(turn([0, 2, 2, 0, 2, 1]), [0] * 4),
    "square_turned_by_an_eighth": Example(
        overlap([0, 0, 2, 2, 0], [0, 0, 2, 2, PI / 4]), [0.5**0.5]
    ),
    "boxes_turn_clockwise": Example(
        overlap([0, 0, 10, 2, PI / 4], [2, 2, 1, 1, 0], [2, -2, 1, 1, 0]), [1 / 20, 0]
    ),
    "hollow_boxes_overlap_nothing": Example(
        overlap(
            [0, 0, 2, 2, 0],
            *([0, 0, *sides, 0] for sides in [(0, 2), (-2, 2), (-2, -2), (INF, 2), (2, NAN)]),
            *([INF, 0, 2, 2, 0], [0, 0, 2, 2, INF], [0, 0, 2, 2, NAN]),
        ),
        [0] * 8,
    ),
    "hollow_box_comes_first": Example(
        overlap([0, 0, -2, -2, 0], [0, 0, -2, -2, 0], [0, 0, 2, 2, 0]), [0, 0]
    ),
}

ATTENTION = {
    "locations_are_x_then_y": Example(
        attend((1 / 8, 1 / 4), (7 / 8, 1 / 4), (0.5, 0.5)), [1, 4, 4.5]
    ),
    "cells_off_the_map_are_zero": Example(
        attend((0, 1 / 4), (1, 1), (-1 / 8, 1 / 4), (9 / 8, 1 / 4)), [0.5, 2, 0, 0]
    ),
    "weights_are_not_normalised": Example(attend((0.5, 0.5), weights=-2), [-9]),
    "runaway_location_leaves_the_map": Example(attend((1e30, 0.5), (0.5, -3e9)), [0, 0]),
    "non_finite_location_spoils_one_query": Example(
        attend((NAN, 0.5), (0.5, 0.5), (0.5, INF), (-INF, 9)), [NAN, 4.5, NAN, NAN]
    ),
    "non_finite_weight_spoils_one_query": Example(
        attend((0.5, 0.5), (0.5, 0.5), (9, 9), (0.5, 0.5), weights=[NAN, 1, NAN, INF]),
        [NAN, 4.5, NAN, NAN],
    ),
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
    "padding_anchor_is_no_negative": Example(
        match([FIRST_QUARTER], [[0] * 4, *QUARTERS[:2], [0, 0, 0, 1]], ignore_label=-5),
        {"labels": [-5, 1, 0, 0], "label_weights": [0, 1, 1, 1], "matches": [-1, 0, -1, -1]},
    ),
    "padding_anchor_without_truths": Example(
        match([], [[-0.0] * 4, QUARTERS[0]]), {"labels": [-1, 0], "label_weights": [0, 1]}
    ),
    "padding_anchor_is_not_mined": Example(
        mine([FIRST_QUARTER], 1.0, [[0] * 4, *QUARTERS[:3]], background=[-9, 0, 2, 1]),
        {"labels": [-1, 1, -1, 0], "label_weights": [0, 1, 0, 1]},
    ),
    "padding_anchor_fills_no_shortage": Example(
        mine([], 1.0, [[0] * 4, QUARTERS[0]], minimum_negative_samples=2), {"labels": [-1, 0]}
    ),
    "zeros_may_be_a_real_anchor": Example(
        mine([FIRST_QUARTER], 1.0, [[0] * 4, *QUARTERS[:2]], [-9, 0, 0], padded_anchors=False),
        {"labels": [0, 1, -1], "label_weights": [1, 1, 0]},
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

GREEDY_TRAP = [[1, 2], [2, 9]]
ASSIGNMENT = {
    "cheapest_pair_is_passed_over": Example(assign(GREEDY_TRAP), [1, 0]),
    "infinity_forbids_a_pair": Example(assign([[INF, 9], [99, 0], [INF, INF]]), [1, 0, -1]),
    "padding_columns_may_hold_anything": Example(
        assign([[2, NAN, -INF], [1, -9, 0]], [[NAN] * 3] * 2, counts=[1, 0]), [-1, 0, -1, -1]
    ),
    "bad_cost_spoils_one_image": Example(
        assign([[1, 2], [2, NAN]], GREEDY_TRAP, [[1, 2], [2, -INF]]), [-1, -1, 1, 0, -1, -1]
    ),
    "no_matching_of_finite_cost": Example(
        assign([[1, INF], [2, INF]], GREEDY_TRAP), [-1, -1, 1, 0]
    ),
    "costs_add_up_in_float64": Example(
        assign([[2**30, 2**30], [1, 2]], [[2**30, 2**30], [2, 1]]), [1, 0, 0, 1]
    ),
}

SQUARE, HALF_SQUARE = [0, 0, 2, 2], [0, 0, 2, 1]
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
    "flipped_boxes_suppress": Example(
        suppress([[2, 2, 0, 0], SQUARE, [7, 9, 9, 7], [7, 7, 9, 9]], [4, 3, 2, 1]),
        {"indices": [0, 2, -1, -1]},
    ),
    "flipped_boxes_are_suppressed": Example(
        suppress([SQUARE, [2, 0, 0, 2], [0, 2, 2, 0], [2, 2, 0, 0], [2, 1, 0, 0]], [5, 4, 3, 2, 1]),
        {"indices": [0, 4, -1, -1, -1]},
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

PLANK = [0, 0, 8, 2, 0]
ROTATED_SUPPRESSION = {
    name: Example(suppress(boxes, scores, op="rotated_nms"), {"indices": indices})
    for name, (boxes, scores, indices) in {
        "equal_rotated_boxes": ([[5, 5, 8, 2, 0.7]] * 3, [1] * 3, [0, -1, -1]),
        "crossed_planks": (
            [PLANK, [0, 0, 8, 2, PI / 2], [0, 0, 2, 8, PI / 2]],
            [3, 2, 1],
            [0, 1, -1],
        ),
        "rotated_overlap_at_the_threshold": ([PLANK, [0, 0, 4, 2, 0]], [2, 1], [0, 1]),
        "nan_angle_and_nan_score": ([[0, 0, 8, 2, NAN], PLANK, PLANK], [3, NAN, 1], [2, -1, -1]),
        "hollow_boxes_are_kept": (
            [[0, 0, -8, -2, 0], PLANK, [0, 0, 8, 0, 0]],
            [3, 2, 1],
            [0, 1, 2],
        ),
    }.items()
}

# At the default sigma, an IoU of 1 multiplies a score by e^-2, and one of 1/2 by e^-0.5.
FAR_SQUARE = [7, 7, 9, 9]
SOFT_SUPPRESSION = {
    "decay_changes_the_order": Example(
        soften([SQUARE, HALF_SQUARE, FAR_SQUARE], [0.9, 0.8, 0.6]),
        {"indices": [0, 2, 1], "scores": [0.9, 0.6, 0.8 * np.exp(-0.5)], "counts": [3]},
    ),
    "decays_multiply": Example(
        soften([SQUARE] * 5, [1] * 5),
        {"indices": [0, 1, 2, 3, -1], "scores": [*np.exp([0, -2, -4, -6]), 0], "counts": [4]},
    ),
    "corners_in_either_order": Example(
        soften([[2, 2, 0, 0], [2, 0, 0, 1]], [0.9, 0.8]), {"scores": [0.9, 0.8 * np.exp(-0.5)]}
    ),
    "classes_do_not_decay_each_other": Example(
        soften([SQUARE] * 3, [0.7, 0.8, 0.9], labels=ints([[-4, 1, -4]])),
        {"indices": [2, 1, 0], "scores": [0.9, 0.8, 0.7 * np.exp(-2)]},
    ),
    "points_do_not_decay": Example(soften([[1] * 4] * 2, [1, 1]), {"scores": [1, 1]}),
    "soft_score_at_the_threshold": Example(
        soften([SQUARE, FAR_SQUARE], [0.5, 0.75], score_threshold=0.5), {"indices": [1, -1]}
    ),
    "dropped_boxes_decay_nothing": Example(
        soften([[0, 0, INF, 2], [NAN, 0, 2, 2], SQUARE, SQUARE], [4, 3, NAN, 1]),
        {"indices": [3, -1, -1, -1], "scores": [1, 0, 0, 0]},
    ),
    "infinite_scores": Example(
        soften([SQUARE] * 4, [1, INF, -INF, INF], score_threshold=-INF),
        {"indices": [1, 3, 0, -1], "scores": [INF, INF, np.exp(-4), 0]},
    ),
    "decay_raises_a_negative_score": Example(
        soften([SQUARE, FAR_SQUARE, SQUARE, SQUARE], [-1, -2, -3, -6], score_threshold=-5),
        {"indices": [0, 2, 1, -1], "scores": [-1, -3 * np.exp(-2), -2, 0]},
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

SINGLE_OPS = {
    **POOLING | PYRAMID | ROTATED | ATTENTION | CONVOLUTION | TARGETS | ASSIGNMENT,
    **SUPPRESSION | ROTATED_SUPPRESSION | SOFT_SUPPRESSION | FILTERING,
}
ALL = SINGLE_OPS | CRF


def assert_gives(implementation, example):
    got = implementation.forward(example.call)
    got = named(softmax(got)[..., 0] if example.call.op == "dense_crf" else got)
    for name, want in named(example.want).items():
        assert_close(got[name].ravel(), want, example.tolerance, name)
