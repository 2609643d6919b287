"""Which images a YOLO dataset has, and which file names its classes."""

import pytest

from detops import data
from tests.data.writers import CAT, DOG, contents, image, write, yolo

PETS = "names: [cat, dog]\n"
EXAMPLE = "path: ../datasets/coco8\ntrain: images/train\nnames: [person, bicycle]\n"


def labelled(folder, thing=CAT):
    """An image at `folder` with "images" for its star, and its label with "labels"."""
    return {
        f"{folder.replace('*', 'images')}/1.jpg": image(),
        f"{folder.replace('*', 'labels')}/1.txt": yolo(thing),
    }


@pytest.mark.parametrize("named", ["the folder", "the file"])
@pytest.mark.parametrize(
    ("file", "places"),
    [
        ("new.yaml", "path: v2\ntrain: train/images"),
        ("new.yaml", "train: v2/train/images"),
        ("cfg/new.yaml", "path: ../v2\ntrain: train/images"),
        ("cfg/deep/new.yaml", "path: {root}/v2\ntrain: train/images"),
        ("v2/data.yaml", "path: /not/here\ntrain: Train/Images"),
    ],
)
def test_a_yaml_file_says_where_the_images_are(tmp_path, file, places, named):
    files = labelled("v1/train/*") | labelled("v1/val/*") | labelled("v2/train/*", DOG)
    write(tmp_path, files | {file: PETS + places.format(root=tmp_path)})
    dataset = data.read(tmp_path / file if named == "the file" else tmp_path)
    assert contents(dataset, tmp_path) == {"v2/train/images/1.jpg": [DOG]}
    assert ("does not list it" in dataset.summary()) >= (named == "the folder")


def test_a_folder_with_only_a_yaml_file_leads_to_its_dataset(tmp_path):
    write(
        tmp_path,
        labelled("store/*/train") | {"cfg/pets.yaml": PETS + "train: ../store/images/train"},
    )
    for path in ("cfg", "cfg/pets.yaml"):
        dataset = data.read(tmp_path / path, "train")
        assert contents(dataset, tmp_path) == {"store/images/train/1.jpg": [CAT]}


def test_of_two_yaml_files_for_other_images_one_must_be_named(tmp_path):
    files = {f"{name}.yaml": f"{PETS}path: {name}\ntrain: images" for name in ("v1", "v2")}
    with pytest.raises(ValueError, match=r"v2\.yaml: it and v1\.yaml are two datasets; name"):
        data.read(write(tmp_path, files | labelled("v1/*") | labelled("v2/*")))


def test_a_split_that_the_yaml_file_does_not_list_is_still_read(tmp_path):
    files = labelled("*/train") | labelled("*/test", DOG)
    write(tmp_path, files | {"data.yaml": PETS + "train: images/train"})
    assert contents(data.read(tmp_path, "test"), tmp_path) == {"images/test/1.jpg": [DOG]}


@pytest.mark.parametrize(
    ("files", "names"),
    [
        ({"set/classes.txt": "cat", "set/yolov5/data/coco8.yaml": EXAMPLE}, ("cat",)),
        ({"set/classes.txt": "cat", "set/tools/coco8.yaml": EXAMPLE}, ("cat",)),
        ({"set/classes.txt": "cat", "set/darknet/data/coco.names": "person"}, ("cat",)),
        ({"set/yolov5/data/coco8.yaml": EXAMPLE, "set/cfg/coco.names": "person"}, ("0",)),
        ({"data.yaml": "train: other/images\nnames: [person]", **labelled("other/*")}, ("0",)),
        ({"data.yaml": "names: [person]", "classes.txt": "person"}, ("0",)),
        ({"data.yaml": "train: set/images/train\nnames: [cat]"}, ("cat",)),
        ({"set/labels/train/classes.txt": "cat", "set/classes.txt": "person"}, ("cat",)),
        ({"set/labels/val/classes.txt": "cat"}, ("cat",)),
        ({"set/cfg/obj.names": "cat"}, ("cat",)),
        ({"set/cfg/pets.yaml": "train: images/train\nnames: [cat]"}, ("cat",)),
        ({"set/data.yaml": "train: /content/photos\nnames: [cat]"}, ("cat",)),
    ],
)
def test_class_names_come_from_a_file_that_covers_the_images(tmp_path, files, names):
    write(tmp_path, labelled("set/*/train") | files)
    assert data.read(tmp_path / "set").class_names == names


def test_a_moved_yaml_file_that_disagrees_with_the_class_list_is_refused(tmp_path):
    write(tmp_path, labelled("*/train") | {"classes.txt": "cat", "coco8.yaml": EXAMPLE})
    with pytest.raises(ValueError, match=r"classes\.txt: its classes differ from .*coco8\.yaml"):
        data.read(tmp_path)


def test_datasets_side_by_side_keep_their_own_numbering(tmp_path):
    for name, classes in {"a": "[cat, dog]", "b": "[dog, cat]"}.items():
        write(tmp_path / name, labelled("*") | {"data.yaml": f"train: images\nnames: {classes}"})
    objects = contents(data.read(tmp_path), tmp_path)
    assert (objects["a/images/1.jpg"], objects["b/images/1.jpg"]) == ([CAT], [("dog", *CAT[1:])])


@pytest.mark.parametrize(
    ("files", "negative"),
    [
        (
            labelled("fires/*") | {"data.yaml": PETS + "train: [fires/images, sunsets/images]"},
            "sunsets/images/2.jpg",
        ),
        (
            labelled("*/train") | {"data.yaml": PETS + "train: images/train"},
            "images/train/sky/2.jpg",
        ),
        (labelled("*/train/fires") | {"data.yaml": PETS}, "images/train/sunsets/2.jpg"),
        (labelled("train") | {"data.yaml": PETS}, "train/sunsets/2.jpg"),
        (labelled("obj") | {"obj.names": "cat", "train.txt": "obj/1.jpg\nsky/2.jpg"}, "sky/2.jpg"),
    ],
)
def test_folders_of_images_without_labels_are_negatives(tmp_path, files, negative):
    objects = contents(data.read(write(tmp_path, files | {negative: image()}), "train"), tmp_path)
    assert (objects.pop(negative), list(objects.values())) == ([], [[CAT]])


@pytest.mark.parametrize(
    "other",
    ["1-detections.jpg", "1-detections-2.jpg", "detops-chart.png", "out/1.jpg", "1.heic"],
)
def test_drawings_and_copies_are_not_negatives(tmp_path, other):
    dataset = data.read(write(tmp_path, labelled(".") | {"data.yaml": PETS, other: image()}))
    assert contents(dataset, tmp_path) == {"1.jpg": [CAT]}
    assert [(x.kind, x.file) for x in dataset.problems] == [("skipped file", tmp_path / other)]


def test_a_label_beside_others_is_read_though_its_image_is_missing(tmp_path):
    files = labelled(".") | {"data.yaml": PETS, "2.txt": yolo(DOG), "notes.txt": "Took 2 days."}
    dataset = data.read(write(tmp_path, files))
    assert [(x.kind, x.file.name) for x in dataset.problems] == [("missing picture", "2.jpg")]
