"""Comparing what a served detector answers with what `detops detect` finds."""

import numpy as np


def rows_of(images, outputs):
    """The image, the name, the score and the box of each detection in a signature's outputs."""
    names, scores, boxes = (np.asarray(outputs[key]) for key in ("names", "scores", "boxes"))
    return [
        (str(image), names[n, row].decode(), scores[n, row], *boxes[n, row])
        for n, image in enumerate(images)
        for row in range(int(outputs["counts"][n]))
    ]


def printed_rows(text):
    return [line.split("\t") for line in text.splitlines()]


def assert_same_detections(got, want):
    assert [tuple(row[:2]) for row in got] == [row[:2] for row in want]
    got, want = (np.array([row[2:] for row in rows], float) for rows in (got, want))
    np.testing.assert_allclose(got[:, 0], want[:, 0], atol=1e-4)
    np.testing.assert_allclose(got[:, 1:], want[:, 1:], atol=0.01)
