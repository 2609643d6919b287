"""Coverage-guided fuzzing of the dataset readers. Needs `pip install atheris`.

    python -m tests.fuzz.readers CORPUS_FOLDER -max_total_time=600

An input's first byte picks one file of a small valid dataset, and the rest replaces that file.
Reading must end in a ValueError that names the dataset, or in samples that keep their promises.
"""

import importlib
import importlib.util
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

from tests.data.writers import CAT, DOG, coco, encoded, image, voc, write, yolo

_NOISE = np.random.default_rng(0).integers(0, 256, (4, 8, 3), np.uint8)
_POLYGON = {"bbox": [], "segmentation": [[4, 2, 9, 3, 20, 10]], "iscrowd": 1}
_PNG = encoded(np.zeros((20, 40), np.uint16), "PNG", orientation=3)
DATASETS = [
    {
        "Annotations/a.xml": '<?xml version="1.0" encoding="utf-8"?>'
        + voc(CAT, DOG, head="<filename>a.jpg</filename>", each="<difficult>0</difficult>"),
        "ImageSets/Main/train.txt": "a\nb\n",
        "labelmap.txt": "background:0,0,0::\ncat:1,2,3::\n",
        "JPEGImages/a.jpg": image(orientation=6),
    },
    {"train.json": coco({"a.jpg": [CAT], "b.jpg": [DOG]}), "train/a.jpg": image()},
    {"instances.json": coco({"a.jpg": [CAT]}, each=_POLYGON), "a.jpg": _PNG},
    {
        "labels/a.txt": yolo(CAT, DOG) + "0 0,1 0,1 0,5 0,2 0,3 0,5\n",
        "data.yaml": 'names:\n  0: cat\n  1: "d\\u006fg"\ntrain: [images]\nval: val.txt\n',
        "val.txt": "images/a.jpg\n",
        "images/a.jpg": encoded(_NOISE, "TIFF"),
    },
    {"a.txt": yolo(CAT), "classes.txt": "cat\ndog\n", "a.jpg": encoded(_NOISE, "BMP")},
]
TARGETS = [(files, name) for files in DATASETS for name in files]

# Changed bytes mostly break a file's syntax, so half of the mutations swap a whole value instead.
_VALUE = re.compile(rb'"[^"]*"|\[[^][]*\]|[\w.,/-]+')
_HARD_VALUES = rb"""
    0 -1 -0.0 1e-46 1e39 -1e308 1e999 NaN Infinity 1,234 16777217 18446744073709551616 null true
    [] {} [[]] "" "/" ".." "\u0000" "\ud800" "\UFFFFFFFF" *a &a !!binary &#0; <a/> a.txt hex utf-7
""".split()


def import_readers():
    """`detops.data.reading`, without running the `__init__` files that load TensorFlow."""
    for package in ("detops", "detops.data"):
        if package not in sys.modules:
            spec = importlib.util.find_spec(package)
            sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module("detops.data.reading")


def check(read, root):
    try:
        dataset = read(root)
    except ValueError as error:
        assert str(root) in str(error), error
        str(error).encode()
        return
    dataset.summary().encode()
    assert len(set(dataset.class_names)) == len(dataset.class_names)
    for sample in dataset.samples:
        low, high = sample.boxes[:, :2], sample.boxes[:, 2:]
        assert np.all((low >= 0) & (low < high) & (high <= [sample.width, sample.height]))
        assert np.all((sample.labels >= 0) & (sample.labels < len(dataset.class_names)))
        assert len(low) == len(sample.labels) == len(sample.crowd) == len(sample.difficult)
        _check_image(sample)


def _check_image(sample):
    try:
        pixels = sys.modules["detops.data.images"].load_picture(sample.path)
    except ValueError as error:
        assert error.problem.file == sample.path
    else:
        assert (pixels.shape, pixels.dtype) == ((sample.height, sample.width, 3), np.uint8)


def main():
    import atheris

    with atheris.instrument_imports(include=["detops", "yaml"]):
        read = import_readers().read

    def mutate(content, max_size, seed):
        choose = random.Random(seed).choice
        if seed % 2 or not (values := list(_VALUE.finditer(content, 1))):
            return atheris.Mutate(content, max_size)
        start, end = choose(values).span()
        return (content[:start] + choose(_HARD_VALUES) + content[end:])[:max_size]

    warnings.simplefilter("ignore")  # Pillow's, about damaged images.
    with tempfile.TemporaryDirectory() as scratch:
        roots = [write(Path(scratch, str(n)), files) for n, (files, _) in enumerate(TARGETS)]
        for index, (root, (_, name)) in enumerate(zip(roots, TARGETS, strict=True)):
            write(Path(sys.argv[1]), {f"seed-{index}": bytes([index]) + (root / name).read_bytes()})

        def try_input(content):
            if content:
                index = content[0] % len(TARGETS)
                check(read, write(roots[index], {TARGETS[index][1]: content[1:]}))

        atheris.Setup(sys.argv, try_input, custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
