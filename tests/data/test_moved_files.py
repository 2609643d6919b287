"""Exports whose files were moved, lost or joined by others."""

import sys

import pytest

from detops import data
from tests.data.writers import CAT, coco, image, voc, write, yolo

NAMES = {"classes.txt": "cat\ndog"}
PETS = "names: [cat, dog]\n"
PERSON = "person\nbicycle"


def laid_out(root, paths, files):
    """Each of `paths` gets an image or a label of a cat, by its suffix."""
    usual = {"txt": yolo(CAT), "xml": voc(CAT)}
    return write(root, {x: usual.get(x.rpartition(".")[2], image()) for x in paths.split()} | files)


def cats(*names):
    return coco({name: [CAT] for name in names})


def in_folder(name):
    return voc(CAT, head=f"<folder>{name}</folder>")


def labelled_images(dataset, root):
    found = (x.path for x in dataset.samples if len(x.labels) and x.path.exists())
    return " ".join(sorted(path.relative_to(root).as_posix() for path in found))


@pytest.mark.parametrize(
    ("paths", "files", "expected"),
    [
        (
            "labels/a/day/0.txt labels/b/day/1.txt images/b/day/0.jpg images/b/day/1.jpg",
            NAMES,
            "images/b/day/1.jpg",
        ),
        (
            "images/default/b.jpg images/old/a.jpg",
            {"annotations/instances_default.json": cats("a.jpg", "b.jpg")},
            "images/default/b.jpg",
        ),
        ("monday/8.jpg tuesday/7.jpg", {"monday.json": cats("7.jpg", "8.jpg")}, "monday/8.jpg"),
        ("labels/1.xml labels/2.xml data/2.jpg other/1.jpg", {}, "data/2.jpg"),
        ("data/2.jpg thumbs/1.jpg", {"labels.json": cats("1.jpg", "2.jpg")}, "data/2.jpg"),
        ("B/0.jpg B/1.jpg", {"A/c.json": cats("0.jpg"), "B/c.json": cats("1.jpg")}, "B/1.jpg"),
        ("monday/8.jpg tuesday/7.jpg", {"mine/7.xml": in_folder("monday")}, ""),
        ("xml/a.xml xml/b.xml photos/a.jpg SegmentationClass/b.png", {}, "photos/a.jpg"),
    ],
)
def test_a_lost_image_stays_missing(tmp_path, paths, files, expected):
    dataset = data.read(laid_out(tmp_path, paths, files))
    assert labelled_images(dataset, tmp_path) == expected
    assert "missing picture: 1" in dataset.summary()


@pytest.mark.parametrize(
    ("paths", "files", "expected"),
    [
        (
            "JPEGImages/a.jpg JPEGImages/cats/z.jpg",
            {"Annotations/a.xml": in_folder("cats")},
            "JPEGImages/a.jpg",
        ),
        ("a.jpg originals/a.jpg", {"a.xml": in_folder("originals")}, "a.jpg"),
        (
            "photos/a.jpg photos/b.jpg",
            {"xml/a.xml": in_folder("photos"), "xml/b.xml": in_folder("Desktop")},
            "photos/a.jpg photos/b.jpg",
        ),
        (
            "train/a.jpg val/b.jpg",
            {"val.json": cats("/c/train/a.jpg"), "train.json": cats("/c/val/b.jpg")},
            "train/a.jpg val/b.jpg",
        ),
        (
            "images/a.jpg labels/a.txt runs/detect/p/a.jpg runs/detect/p/labels/a.txt",
            NAMES,
            "images/a.jpg",
        ),
    ],
)
def test_stale_names_and_predictions_do_not_mislead(tmp_path, paths, files, expected):
    assert labelled_images(data.read(laid_out(tmp_path, paths, files)), tmp_path) == expected


@pytest.mark.parametrize(
    ("paths", "files", "expected"),
    [
        (
            "images/a.jpg labels/a.txt",
            {"data.yaml": PETS + "train: images\nval: holdout/images"},
            {"train": 1},
        ),
        (
            "images/c2/1.jpg labels/c2/1.txt",
            {"train.txt": "images/c3/1.jpg", "val.txt": "images/c2/1.jpg"},
            {"val": 1},
        ),
        (
            "a.jpg a.txt b.jpg b.txt",
            {
                "data.yaml": PETS + "train: f2/train.txt\nval: f2/val.txt",
                "f1/train.txt": "a.jpg",
                "f1/val.txt": "b.jpg",
                "f2/train.txt": "b.jpg",
                "f2/val.txt": "a.jpg",
            },
            {"train": 1, "val": 1},
        ),
        ("a/images/1.jpg a/labels/1.txt", {"data.yaml": "nc: 1\nval: a/images"}, {"val": 1}),
        ("train/car/1.jpg train/car/1.xml train/test/2.jpg train/test/2.xml", {}, {"train": 2}),
        (
            "train/train/1.jpg train/train/1.xml train/val/2.jpg train/val/2.xml test/3.jpg",
            {},
            {"train": 1, "val": 1},
        ),
        ("train_aug/1.jpg train_aug/1.xml val/2.jpg val/2.xml", {}, {"train": 1, "val": 1}),
        ("a.jpg b.jpg", {"test_tubes.json": cats("a.jpg"), "beakers.json": cats("b.jpg")}, {}),
        (
            "train/images/a.jpg train/labels/a.txt train/vis/a_mask.png train/empty/b.jpg",
            NAMES,
            {"train": 2},
        ),
        (
            "images/train/hats/1.jpg labels/train/hats/1.txt images/train/masks/1.jpg",
            NAMES,
            {"train": 2},
        ),
    ],
)
def test_each_split_has_its_own_images(tmp_path, paths, files, expected):
    root = laid_out(tmp_path, paths, files)
    assert {x: len(data.read(root, x).samples) for x in data.splits(root)} == expected


def test_a_neighbours_folder_is_not_a_missing_split(tmp_path):
    paths = "set/train/images/a.jpg set/train/labels/a.txt valid/images/b.jpg valid/labels/b.txt"
    settings = {"set/data.yaml": PETS + "train: ../train/images\nval: ../valid/images"}
    dataset = data.read(laid_out(tmp_path, paths, settings) / "set")
    assert dataset.splits == ("train",)
    assert "'../valid/images' is not here" in dataset.summary()


@pytest.mark.parametrize(
    ("paths", "files", "words"),
    [
        ("labels/a.txt labels/b.txt imgs/a.jpg vis/b.jpg", NAMES, "in ['imgs', 'vis'] are taken"),
        (
            "val/0.jpg val/1.jpg",
            {"train.json": cats("1.jpg"), "val.json": cats("0.jpg")},
            "in ['val'] are taken",
        ),
        (
            "a.jpg b.jpg",
            {"train.json": cats("a.jpg"), "train_old.json": cats("b.jpg")},
            "read as one split",
        ),
        ("a.jpg", {"train.json": cats("a.jpg"), "val.json": cats("a.jpg")}, "1 images are in each"),
        (
            "a.jpg b.jpg",
            {"stuff_train.json": cats("a.jpg"), "val.json": cats("b.jpg")},
            "stuff_train.json",
        ),
    ],
)
def test_what_is_in_doubt_is_reported(tmp_path, paths, files, words):
    assert words in data.read(laid_out(tmp_path, paths, files)).summary()


@pytest.mark.parametrize(
    "files",
    [
        {"coco.names": PERSON, "cfg/obj.names": "cat"},
        {"images/classes.txt": "cat"},
        {"cfg/pets.names": "cat"},
        {"data.yaml": "nc: 1\ntrain: images", "classes.txt": "cat"},
        {
            "data.yaml": "path: /content/x\ntrain: images\nnames: [cat]",
            "labels/classes.txt": PERSON,
        },
        {
            "coco8.yaml": "path: ../coco8\ntrain: images\nnames: [x]\ndownload: y",
            "classes.txt": "cat",
        },
    ],
)
def test_the_datasets_own_names_are_found(tmp_path, files):
    root = laid_out(tmp_path, "images/a.jpg labels/a.txt", files)
    assert data.read(root).class_names == ("cat",)


def test_a_keypoint_may_stick_out_of_its_box(tmp_path):
    files = {"a.jpg": image((200, 100)), "a.txt": "0 0.8 0.5 0.1 0.4 0.78 0.4 0.86 0.6"}
    (sample,) = data.read(write(tmp_path, files | NAMES)).samples
    assert sample.boxes.round(3).tolist() == [[150, 30, 170, 70]]


def test_a_polygon_may_be_listed_as_pairs(tmp_path):
    corners = {"segmentation": [[4, 2], [20, 2], [20, 10], [4, 10]]}
    root = laid_out(tmp_path, "a.jpg", {"a.json": coco({"a.jpg": [CAT]}, each=corners)})
    assert data.read(root).samples[0].masks().sum() == 16 * 8


@pytest.mark.parametrize("settings", ["a class list in each", "one YAML file"])
def test_the_cost_of_clips_follows_their_number(tmp_path, settings):
    def calls_to_read(count):
        clips = [f"clip{number}" for number in range(count)]
        files = {f"{clip}/classes.txt": "cat" for clip in clips}
        if settings == "one YAML file":
            files = {"data.yaml": f"{PETS}train: [{', '.join(clips)}]"}
        root = laid_out(
            tmp_path / str(count), " ".join(f"{x}/0.jpg {x}/0.txt" for x in clips), files
        )
        calls = []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            data.read(root)
        finally:
            sys.setprofile(None)
        return len(calls)

    assert calls_to_read(120) < 3.3 * calls_to_read(40)
