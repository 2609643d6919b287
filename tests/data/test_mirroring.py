"""The default flip must not turn one class into another."""

import dataclasses

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from detops import data
from detops.data.mirroring import mirrored_classes
from tests.data.writers import encoded, write


def letters(folder, alphabet):
    """One letter in each image, in any colour and size, as classes whose names tell nothing."""
    random = np.random.default_rng(0)
    for number in range(20 * len(alphabet)):
        label = number % len(alphabet)
        colours = random.permutation([90, 230]) + random.integers(-25, 25, (3, 1))
        canvas = ImageDraw.Draw(image := Image.new("RGB", (64, 64), tuple(colours[:, 0])))
        text = (random.integers(4, 16, 2), alphabet[label])
        font = ImageFont.load_default(random.integers(24, 44))
        canvas.text(*text, tuple(colours[:, 1]), font)
        low, high = np.reshape(canvas.textbbox(*text, font), (2, 2)) / 64
        row = " ".join(map(str, [label, *(low + high) / 2, *(high - low)]))
        write(folder, {f"{number}.png": encoded(np.asarray(image)), f"{number}.txt": row})
    return data.read(write(folder, {"classes.txt": "\n".join(f"kind {x}" for x in alphabet)}))


@pytest.mark.parametrize(
    ("alphabet", "pair"), [("bd", "bd"), ("<>", "<>"), ("aebxd", "bd"), ("aeFxR", ""), ("oxT", "")]
)
def test_mirrored_classes_are_found_by_their_looks(tmp_path, alphabet, pair):
    dataset = letters(tmp_path, alphabet)
    assert sorted(mirrored_classes(dataset) or ()) == [f"kind {x}" for x in pair]
    assert data.Augmentation().for_dataset(dataset).horizontal_flip == (not pair)
    assert data.Augmentation(True).for_dataset(dataset).horizontal_flip


@pytest.mark.parametrize(
    ("names", "mirrored"),
    [
        (("turn_left", "Turn-Right", "stop"), True),
        (("hand L", "hand R", "face"), True),
        (("traffic light", "copyright", "car"), False),
    ],
)
def test_mirrored_classes_are_found_by_their_names(shapes, names, mirrored):
    dataset = dataclasses.replace(shapes, class_names=names)
    assert mirrored_classes(dataset) == (names[:2] if mirrored else None)
