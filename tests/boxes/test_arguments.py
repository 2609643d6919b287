import numpy as np
import pytest

import detops

BOXES, DELTAS = np.ones((3, 4)), np.ones((2, 3, 4))
VALID = {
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
    ],
)
def test_errors_name_the_function_the_argument_and_the_value(function, name, value, quoted):
    with pytest.raises(ValueError, match=f"^{function}: `{name}` .*{quoted}"):
        getattr(detops, function)(**VALID[function] | {name: value})
