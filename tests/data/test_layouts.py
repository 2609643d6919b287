"""Formats, splits and classes are recognised from the files alone."""

import unicodedata

import pytest

from detops import data
from tests.data.writers import CAT, DOG, coco, contents, image, kinds, voc, write, yolo

NAMES = "cat\ndog\n"
YAML = "names: [cat, dog]\n"

# The images of the cat and of the dog, then the other files. Many pairs share their names.
LAYOUTS = {
    "voc": (
        "VOC/JPEGImages/a b.jpg",
        "VOC/JPEGImages/b.1.jpg",
        {
            "VOC/Annotations/a b.xml": voc(CAT),
            "VOC/Annotations/b.1.xml": voc(DOG),
            "VOC/SegmentationClass/b.1.png": image(),
            "VOC/ImageSets/Main/train.txt": "a b\r\n\r\n",
            "VOC/ImageSets/Main/val.txt": "b.1",
            "VOC/ImageSets/Main/dog_val.txt": "b.1  1\n",
            "VOC/ImageSets/Segmentation/train.txt": "b.1\n",
        },
    ),
    "voc, images beside annotations": (
        "train/images/1.jpg",
        "val/images/1.jpg",
        {"train/annotations/1.xml": voc(CAT), "val/annotations/1.xml": voc(DOG)},
    ),
    "voc, beside the images": (
        "Train/1.JPG",
        "validation/1.Jpeg",
        {"Train/1.XML": voc(CAT), "validation/1.xml": voc(DOG), "Train/._1.xml": b"\0\5"},
    ),
    "coco": (
        "images/train2017/1.jpg",
        "images/val2017/1.jpg",
        {
            "annotations/instances_train2017.json": coco({"1.jpg": [CAT]}),
            "annotations/instances_val2017.json": coco({"1.jpg": [DOG]}),
            "annotations/person_keypoints_val2017.json": coco({"1.jpg": [CAT]}),
            "notes.json": "{}",
        },
    ),
    "coco, one folder cut in two": (
        "train/a.jpg",
        "train/b.jpg",
        {"train.json": coco({"C:\\x\\a.jpg": [CAT]}), "val.JSON": coco({"/x/b.jpg": [DOG]})},
    ),
    "coco, from roboflow": (
        "train/1.jpg",
        "valid/1.jpg",
        {
            "train/_annotations.coco.json": coco({"1.jpg": [CAT]}),
            "valid/_annotations.coco.json": coco({"1.jpg": [DOG]}),
        },
    ),
    "yolo": (
        "images/train/1.jpg",
        "images/val/1.jpg",
        {"labels/train/1.txt": yolo(CAT), "labels/val/1.TXT": yolo(DOG), "classes.txt": NAMES},
    ),
    "yolo, folders named in the settings": (
        "images/day/1.jpg",
        "images/night/1.jpg",
        {
            "labels/day/1.txt": yolo(CAT),
            "labels/night/1.txt": yolo(DOG),
            "pets.yaml": YAML + "train: [../images/day]\nval: /content/pets/images/night\ntest:\n",
        },
    ),
    "yolo, lists named in the settings": (
        "a.jpg",
        "b.jpg",
        {
            "a.txt": yolo(CAT),
            "b.txt": yolo(DOG),
            "data.yml": "names:\n\t1: dog\n\t0: cat\ntrain: most.txt\nval: test.txt\n",
            "most.txt": "./a.jpg\n",
            "test.txt": "D:\\pets\\b.jpg\n",
        },
    ),
    "voc, from VoTT": (
        "JPEGImages/a 1.png",
        "JPEGImages/b.png",
        {
            "Annotations/a 1.xml": voc(CAT),
            "Annotations/b.xml": voc(DOG),
            "ImageSets/Main/cat_train.txt": "a 1.png 1",
            "ImageSets/Main/cat_val.txt": "b.png -1",
            "ImageSets/Main/dog_train.txt": "a 1.png -1",
        },
    ),
    "voc, in folders of any name": (
        "pets_train/img/1.jpg",
        "pets_val/img/1.jpg",
        {"pets_train/xml/1.xml": voc(CAT), "pets_val/xml/1.xml": voc(DOG)},
    ),
    "voc, split again after labelling": (
        "JPEGImages/train/a.jpg",
        "JPEGImages/val/b.jpg",
        {
            "Annotations/a.xml": voc(CAT, head="<folder>train</folder>"),
            "Annotations/b.xml": voc(DOG, head="<folder>train</folder>"),
        },
    ),
    "yolo, with scenes that sound like splits": (
        "images/train/test_track/1.jpg",
        "images/valid/train/1.jpg",
        {
            "labels/train/test_track/1.txt": yolo(CAT),
            "labels/valid/train/1.txt": yolo(DOG),
            "classes.txt": NAMES,
        },
    ),
    "yolo, in a folder that sounds like a split": (
        "training/train/images/1.jpg",
        "training/val/images/1.jpg",
        {
            "training/train/labels/1.txt": yolo(CAT),
            "training/val/labels/1.txt": yolo(DOG),
            "classes.txt": NAMES,
        },
    ),
    "yolo, from darknet": (
        "obj/a.jpg",
        "obj/b.jpg",
        {
            "obj/a.txt": yolo(CAT),
            "obj/b.txt": yolo(DOG),
            "obj.names": NAMES,
            "train.txt": "data/obj/a.jpg\n",
            "valid.txt": "data/obj/b.jpg\n",
        },
    ),
}


def lay_out(root, layout):
    cat, dog, files = LAYOUTS[layout]
    write(root, {cat: image(), dog: image(), **files})
    return cat, dog


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(tmp_path, layout):
    cat, dog = lay_out(tmp_path, layout)
    assert len(data.splits(tmp_path)) == 2
    expected = {"train": {cat: [CAT]}, "val": {dog: [DOG]}, None: {cat: [CAT], dog: [DOG]}}
    for split, objects in expected.items():
        dataset = data.read(tmp_path, split)
        assert contents(dataset, tmp_path) == objects
        assert dataset.class_names == ("cat", "dog")
        assert dataset.problems == ()


@pytest.mark.parametrize(
    ("layout", "part"),
    [
        ("voc", "VOC/Annotations/b.1.xml"),
        ("voc, images beside annotations", "val/annotations"),
        ("coco", "annotations/instances_val2017.json"),
        ("coco, from roboflow", "valid"),
        ("yolo", "labels/val"),
    ],
)
def test_a_part_of_a_dataset_finds_its_images(tmp_path, layout, part):
    _, dog = lay_out(tmp_path, layout)
    dataset = data.read(tmp_path / part)
    assert contents(dataset, tmp_path) == {dog: [DOG]}
    assert dataset.problems == ()


def test_yolo_settings_stand_for_their_folder(tmp_path):
    _, dog = lay_out(tmp_path, "yolo, folders named in the settings")
    assert contents(data.read(tmp_path / "pets.yaml", "val"), tmp_path) == {dog: [DOG]}


@pytest.mark.parametrize(
    "layout", ["voc, images beside annotations", "coco", "coco, from roboflow", "yolo"]
)
def test_a_missing_image_is_not_taken_from_another_split(tmp_path, layout):
    _, dog = lay_out(tmp_path, layout)
    (tmp_path / dog).unlink()
    dataset = data.read(tmp_path, "val")
    assert kinds(dataset) == ["missing picture"]
    with pytest.raises(ValueError, match=r"val.*1\.jpg: the image is missing"):
        dataset.require_pictures()


def test_two_splits_that_disagree_on_an_image_are_refused(tmp_path):
    files = {"train.json": coco({"1.jpg": [CAT]}), "val.json": coco({"1.jpg": [DOG]})}
    with pytest.raises(ValueError, match=r"val.json: 1.jpg is also .*train.json, with other boxes"):
        data.read(write(tmp_path, files | {"1.jpg": image()}), "val")


def test_splits_without_images_stay_apart(tmp_path):
    write(tmp_path, LAYOUTS["coco"][2])
    assert contents(data.read(tmp_path), tmp_path) == {
        "train2017/1.jpg": [CAT],
        "val2017/1.jpg": [DOG],
    }


def test_overlapping_splits_give_each_image_once(tmp_path):
    both = coco({"a.jpg": [CAT], "b.jpg": [DOG]})
    files = {"a.jpg": image(), "b.jpg": image(), "train.json": coco({"a.jpg": [CAT]})}
    write(tmp_path, files | {"trainval.json": both})
    assert [len(data.read(tmp_path, s).samples) for s in (None, "train", "trainval")] == [2, 1, 2]


def test_a_list_does_not_claim_another_splits_namesake(tmp_path):
    _, dog = lay_out(tmp_path, "yolo")
    write(tmp_path, {"images/train/2.jpg": image(), "labels/train/2.txt": ""})
    write(tmp_path, {"val.txt": "images/val/1.jpg\nimages/val/2.jpg"})
    dataset = data.read(tmp_path, "val")
    assert contents(dataset, tmp_path) == {dog: [DOG]}
    assert "line 2 lists 'images/val/2.jpg', which has no annotations" in dataset.summary()


@pytest.mark.parametrize("split", ["test", "val2014"])
def test_an_unknown_split_names_the_others(tmp_path, split):
    lay_out(tmp_path, "coco")
    with pytest.raises(ValueError, match=f"no split '{split}'; its splits are train2017, val2017"):
        data.read(tmp_path, split)


def test_classes_that_sound_like_splits_are_none(tmp_path):
    for name in ("beaker", "test_tube", "train_station"):
        write(tmp_path, {f"{name}/1.jpg": image(), f"{name}/1.xml": voc(CAT)})
    assert (data.splits(tmp_path), len(data.read(tmp_path).samples)) == ((), 3)


@pytest.mark.parametrize("settings", [YAML, YAML + "train: train\ntrain2: train2"])
def test_a_second_training_split_is_not_left_out_in_silence(tmp_path, settings):
    for split in ("train", "train2"):
        write(tmp_path, {f"{split}/1.jpg": image(), f"{split}/1.txt": yolo(CAT)})
    dataset = data.read(write(tmp_path, {"data.yaml": settings}), "train")
    assert (len(dataset.samples), dataset.splits) == (1, ("train", "train2"))
    assert "'train2' is a split of its own" in dataset.summary()


def test_an_archive_is_to_be_unpacked(tmp_path):
    write(tmp_path, {"pets.zip": b"PK"})
    for path in (tmp_path, tmp_path / "pets.zip"):
        with pytest.raises(ValueError, match=r"pets\.zip: it is an archive; unpack it"):
            data.read(path)


def test_what_is_left_out_is_reported(tmp_path):
    lay_out(tmp_path, "voc")
    extra = {
        "JPEGImages/bare.jpg": image(),
        "JPEGImages/unlisted.jpg": image(),
        "Annotations/unlisted.xml": voc(CAT),
        "ImageSets/Main/test.txt": "",
        "labels/unlisted.txt": yolo(CAT),
        "project.xml": "<project/>",
    }
    dataset = data.read(write(tmp_path / "VOC", extra), "train")
    assert {problem.file.name: problem.cause for problem in dataset.problems} == {
        "bare.jpg": "the image has no annotations",
        "unlisted.jpg": "it is in no split",
        "test.txt": "it lists no images",
        "unlisted.txt": "the dataset is read as Pascal VOC, so no YOLO file is read",
        "project.xml": "its root is <project>, not <annotation>",
    }


def test_voc_trusts_the_files_own_name_then_its_filename(tmp_path):
    stale = "<filename>b.jpg</filename><path>C:\\Users\\me\\b.jpg</path>"
    files = {"a.xml": voc(CAT, head=stale), "other.xml": voc(DOG, head=stale)}
    write(tmp_path, files | {"a.png": image(), "b.jpg": image()})
    assert contents(data.read(tmp_path), tmp_path) == {"a.png": [CAT], "b.jpg": [DOG]}


def test_names_match_however_their_accents_are_composed(tmp_path):
    on_disk = unicodedata.normalize("NFD", "Été 猫.JPG")
    write(tmp_path, {on_disk: image(), "a.json": coco({"été 猫.jpg": [CAT]})})
    assert contents(data.read(tmp_path), tmp_path) == {on_disk: [CAT]}


def test_an_image_that_could_be_either_of_two_is_refused(tmp_path):
    write(tmp_path, {"a.jpg": image(), "a.png": image(), "a.txt": yolo(CAT)})
    with pytest.raises(ValueError, match=r"a\.txt: .* could mean .*a\.jpg or .*a\.png"):
        data.read(tmp_path)


def test_links_are_followed_but_not_in_circles(tmp_path):
    root = write(tmp_path / "set", {"Annotations/a.xml": voc(CAT)})
    store = write(tmp_path / "store", {"a.jpg": image()})
    for link, target in {"JPEGImages": store, "images": store, "images/back": root}.items():
        (root / link).symlink_to(target)
    assert contents(data.read(root), root) == {"JPEGImages/a.jpg": [CAT]}


def test_images_without_objects(tmp_path):
    layouts = {
        "voc": {"a.xml": voc(CAT), "b.xml": voc()},
        "coco": {"a.json": coco({"a.jpg": [CAT], "b.jpg": []})},
        "yolo": {"a.txt": yolo(CAT), "b.txt": "", "classes.txt": NAMES},
        "yolo without a file": {"a.txt": yolo(CAT), "classes.txt": NAMES},
    }
    for name, files in layouts.items():
        root = write(tmp_path / name, files | {"a.jpg": image(), "b.jpg": image()})
        dataset = data.read(root)
        assert contents(dataset, root) == {"a.jpg": [CAT], "b.jpg": []}
        assert dataset.samples[1].boxes.shape == (0, 4)


def test_labels_follow_a_models_class_names(tmp_path):
    write(tmp_path, {"a.jpg": image(), "a.xml": voc(CAT, DOG)})
    dataset = data.read(tmp_path, class_names=["bird", "cow", "dog"])
    assert dataset.class_names == ("bird", "cow", "dog")
    assert dataset.samples[0].labels.tolist() == [2]
    assert [problem.cause for problem in dataset.problems] == [
        "object 1: 'cat' is not among the classes"
    ]
    with pytest.raises(ValueError, match=r"none of its classes \['cat', 'dog'\] is in \['cow'\]"):
        data.read(tmp_path, class_names=["cow"])
    with pytest.raises(ValueError, match="`class_names` must be a list of distinct names"):
        data.read(tmp_path, class_names=["cat", "cat"])


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({}, ("2", "10")),
        ({"data.yaml": "names: {10: 007, 2: no}"}, ("no", "007")),
    ],
)
def test_yolo_class_names(tmp_path, files, names):
    write(tmp_path, files | {"a.jpg": image(), "a.txt": "10 .5 .5 1 1\n2 .5 .5 1 1"})
    dataset = data.read(tmp_path)
    assert dataset.class_names == names
    assert dataset.samples[0].labels.tolist() == [1, 0]


@pytest.mark.parametrize("text", ["", "\ufeff \r\n"], ids=["empty", "blank"])
@pytest.mark.parametrize(
    ("empty", "files", "names"),
    [
        ("classes.txt", {"a.txt": yolo(DOG)}, ("1",)),
        ("obj.names", {"a.txt": yolo(DOG), "classes.txt": NAMES}, ("cat", "dog")),
        ("labelmap.txt", {"a.xml": voc(DOG)}, ("dog",)),
    ],
)
def test_an_empty_list_of_classes_is_reported(tmp_path, empty, files, names, text):
    dataset = data.read(write(tmp_path, files | {"a.jpg": image(), empty: text}))
    assert dataset.class_names == names
    assert f"{tmp_path / empty}: it lists no classes" in dataset.summary()


def test_names_that_differ_in_case_are_pointed_out(tmp_path):
    write(tmp_path, {"a.jpg": image(), "a.xml": voc(CAT, ("Cat", *CAT[1:]))})
    assert "'Cat' and 'cat' are two classes" in data.read(tmp_path).summary()


def test_no_dataset(tmp_path):
    with pytest.raises(ValueError, match="absent: there is no such file or folder"):
        data.read(tmp_path / "absent")
    with pytest.raises(ValueError, match=r"found no Pascal VOC, .*a\.json: it is empty"):
        data.read(write(tmp_path, {"a.jpg": image(), "a.json": ""}))
