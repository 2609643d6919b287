import numpy as np
import pytest

import detops

BOXES, DELTAS = np.ones((3, 4)), np.ones((2, 3, 4))
LABELS = np.zeros((2, 3), np.int32)
TARGETS = detops.Targets(DELTAS, LABELS, LABELS, LABELS, LABELS)
VALID = {
    "match_boxes": {"anchors": BOXES, "boxes": DELTAS, "labels": LABELS},
    "sample_anchors": {"targets": TARGETS, "seed": (1, 2)},
    "sample_proposals": {"proposals": DELTAS, "targets": TARGETS, "seed": (1, 2)},
    "generalized_box_iou": {"boxes1": BOXES, "boxes2": BOXES},
    "detr_matching_cost": {
        "predicted": DELTAS,
        "logits": DELTAS,
        "boxes": DELTAS,
        "labels": LABELS,
    },
    "mask_targets": {"masks": np.ones((2, 1, 8, 8)), "rois": DELTAS, "matches": LABELS},
    "paste_masks": {"masks": np.ones((2, 3, 8, 8)), "boxes": DELTAS, "image_size": (8, 8)},
    "anchors": {"grid_size": (2, 2), "stride": 8, "sizes": [8]},
    "box_iou": {"boxes1": BOXES, "boxes2": BOXES},
    "encode_boxes": {"anchors": BOXES, "boxes": BOXES},
    "decode_boxes": {"anchors": BOXES, "deltas": DELTAS},
    "decode_detections": {"anchors": BOXES, "deltas": DELTAS, "logits": np.ones((2, 3, 5))},
    "generate_proposals": {
        "anchors": BOXES,
        "deltas": DELTAS,
        "scores": np.ones((2, 3)),
        "image_size": (8, 8),
    },
}


@pytest.mark.parametrize(
    ("function", "name", "value", "quoted"),
    [
        ("anchors", "grid_size", (1, 2, 3), r"\(3,\)"),
        ("anchors", "grid_size", (1.5, 2), "1.5"),
        ("anchors", "grid_size", (-1, 2), "-1"),
        ("anchors", "stride", 0, "is 0"),
        ("anchors", "sizes", [], r"\[\]"),
        ("anchors", "sizes", [[1, 2, 3]], r"\(1, 3\)"),
        ("anchors", "ratios", [1, -2], "-2"),
        ("box_iou", "boxes1", [0, 0, 1, 1], r"\(4,\)"),
        ("box_iou", "boxes2", np.ones((3, 5)), r"\(3, 5\)"),
        ("encode_boxes", "variances", (1, 1, 1, 0), r"\(1, 1, 1, 0\)"),
        ("decode_boxes", "variances", 0.1, "0.1"),
        ("decode_boxes", "max_growth", 0.5, "0.5"),
        ("decode_detections", "anchors", BOXES[:1], r"\(1, 4\).*num_anchors = 3"),
        ("decode_detections", "logits", np.ones((2, 3, 1)), r"\(2, 3, 1\)"),
        ("decode_detections", "max_candidates", 0, "is 0"),
        ("generate_proposals", "scores", np.ones((2, 3, 2)), r"\(2, 3, 2\)"),
        ("generate_proposals", "image_size", np.ones((3, 2)), r"\(3, 2\).*batch = 2"),
        ("generate_proposals", "min_size", -1, "-1"),
        ("generate_proposals", "anchors_per_level", [2, 2], r"= 3.*\[2, 2\]"),
        ("generate_proposals", "anchors_per_level", [4, -1], r"\[4, -1\]"),
        ("generate_proposals", "anchors_per_level", 3, "is 3"),
        ("decode_detections", "deltas", np.ones((2, 3, 5, 4)), r"4 classes.*\(2, 3, 5, 4\)"),
        ("decode_detections", "activation", "relu", "relu"),
        ("decode_detections", "suppression", "linear", "linear"),
        ("decode_detections", "sigma", 0.25, '0.25.*no effect.*"soft"'),
        ("generalized_box_iou", "boxes2", np.ones((3, 5)), r"\(3, 5\)"),
        ("match_boxes", "anchors", np.ones((3, 1, 4)), r"\(3, 1, 4\).*batch = 2"),
        ("match_boxes", "boxes", np.ones((2, 4, 4)), r"\(2, 4, 4\) and \(2, 3\)"),
        ("match_boxes", "positive_threshold", 70, "70"),
        ("match_boxes", "negative_threshold", 0.6, "0.5.*0.6"),
        ("sample_anchors", "seed", 7, r"\(2\).*\(\)"),
        ("sample_anchors", "num_samples", 0, "is 0"),
        ("sample_anchors", "positive_fraction", 25, "25"),
        ("sample_proposals", "proposals", np.ones((2, 4, 4)), r"\(2, 4, 4\).*num_proposals = 3"),
        ("detr_matching_cost", "logits", np.ones((2, 5, 4)), r"\(2, 5, 4\).*queries = 3"),
        ("detr_matching_cost", "logits", np.ones((2, 3, 0)), r"\(2, 3, 0\)"),
        ("detr_matching_cost", "box_format", "xywh", "xywh"),
        ("detr_matching_cost", "gamma", 1, '1.*no effect.*"focal"'),
        ("detr_matching_cost", "l1_weight", -1, "-1"),
        ("mask_targets", "masks", np.ones((2, 8, 8)), r"\(2, 8, 8\)"),
        ("mask_targets", "matches", LABELS[:, :2], r"\(2, 2\).*num_rois = 3"),
        ("mask_targets", "spatial_scale", -1, "-1"),
        ("mask_targets", "output_size", 0, "is 0"),
        ("paste_masks", "boxes", DELTAS[:, :2], r"\(2, 2, 4\).*num_boxes = 3"),
        ("paste_masks", "image_size", (8, -1), r"\(8, -1\)"),
        ("paste_masks", "image_size", np.ones((2, 2)), r"\(2, 2\)"),
    ],
)
def test_errors_name_the_function_the_argument_and_the_value(function, name, value, quoted):
    with pytest.raises(ValueError, match=f"^{function}: `{name}` .*{quoted}"):
        getattr(detops, function)(**VALID[function] | {name: value})


@pytest.mark.parametrize(
    ("name", "value", "quoted"), [("iou_threshold", 0.6, "0.6.*no effect"), ("sigma", 0, "is 0")]
)
def test_soft_suppression_refuses_what_it_cannot_use(name, value, quoted):
    with pytest.raises(ValueError, match=f"^decode_detections: `{name}` .*{quoted}"):
        detops.decode_detections(**VALID["decode_detections"], suppression="soft", **{name: value})


@pytest.mark.parametrize(("name", "value"), [("targets", LABELS), ("seed", (0.5, 1))])
def test_the_sampler_refuses_other_types(name, value):
    with pytest.raises(TypeError, match=f"^sample_anchors: `{name}` must be"):
        detops.sample_anchors(**VALID["sample_anchors"] | {name: value})
