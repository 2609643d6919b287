"""A label goes with its own image, or with none."""

import json
import sys

import pytest

from detops import data
from tests.data.writers import CAT, DOG, coco, contents, encoded, image, kinds, voc, write, yolo

NAMES = {"classes.txt": "cat\ndog"}


def _each_in_a_file(folder, suffix, text):
    def files(labels):
        return {
            f"{folder}/{name.rpartition('.')[0]}{suffix}": text(x) for name, x in labels.items()
        }

    return files


def _flat_voc(tag):
    def files(labels):
        heads = {
            "filename": "<filename>{0}/{1}</filename>",
            "folder": "<folder>{0}</folder><filename>{1}</filename>",
        }
        return {
            f"Annotations/{number}.xml": voc(
                thing, head=heads[tag].format(*name.rpartition("/")[::2])
            )
            for number, (name, thing) in enumerate(labels.items())
        }

    return files


def _coco(prefix):
    return lambda labels: {"labels.json": coco({prefix + name: [x] for name, x in labels.items()})}


# The folder of the images, and the files that label those of a {name: object}.
FORMATS = {
    "coco": ("images", _coco("")),
    "coco from another machine": ("photos", _coco("D:/shoot/")),
    "voc": ("JPEGImages", _each_in_a_file("Annotations", ".xml", voc)),
    "voc in other folders": ("photos", _each_in_a_file("xml", ".xml", voc)),
    "voc by filename": ("JPEGImages", _flat_voc("filename")),
    "yolo": ("images", lambda labels: _each_in_a_file("labels", ".txt", yolo)(labels) | NAMES),
}
each_format = pytest.mark.parametrize("format", FORMATS)


def labelled(root, format, images, labels):
    """The objects of the images that exist, and the names of those that are missing."""
    top, files = FORMATS[format]
    dataset = data.read(write(root, {f"{top}/{name}": image() for name in images} | files(labels)))
    found = {
        name.removeprefix(f"{top}/"): objects
        for name, objects in contents(dataset, root).items()
        if (root / name).exists() and objects
    }
    return found, [x.file.stem for x in dataset.problems if x.kind == "missing picture"]


@pytest.mark.parametrize("format", [*FORMATS, "voc by folder"])
def test_a_missing_image_is_not_replaced_by_a_namesake(tmp_path, format, monkeypatch):
    monkeypatch.setitem(FORMATS, "voc by folder", ("JPEGImages", _flat_voc("folder")))
    images = ["monday/shot8.jpg", "tuesday/shot7.jpg"]
    found, missing = labelled(tmp_path, format, images, {"monday/shot7.jpg": CAT})
    assert (found, len(missing)) == ({}, 1)


@each_format
def test_nor_when_its_whole_folder_is_gone(tmp_path, format):
    images = ["tuesday/shot7.jpg", "tuesday/shot8.jpg"]
    labels = {"monday/shot7.jpg": CAT, "tuesday/shot8.jpg": DOG}
    found, missing = labelled(tmp_path, format, images, labels)
    assert (found, len(missing)) == ({"tuesday/shot8.jpg": [DOG]}, 1)


@each_format
@pytest.mark.parametrize(
    "names",
    [
        ("2024/03/04/0.png", "2024/04/03/0.png"),
        ("masks/1.png", "helmets/1.png"),
        ("pets/cat.png.jpg", "pets/cat.png"),
    ],
    ids=["deep", "a class called masks", "two extensions"],
)
def test_each_label_goes_with_the_image_at_its_own_path(tmp_path, format, names):
    labels = dict(zip(names, (CAT, DOG), strict=True))
    assert labelled(tmp_path, format, names, labels) == ({x: [labels[x]] for x in names}, [])


@each_format
def test_images_that_were_moved_into_one_folder_are_found(tmp_path, format):
    found = labelled(tmp_path, format, ["a.jpg", "b.jpg"], {"x/a.jpg": CAT, "y/b.jpg": DOG})
    assert found == ({"a.jpg": [CAT], "b.jpg": [DOG]}, [])


@each_format
def test_a_moved_image_that_could_be_either_of_two_names_both(tmp_path, format):
    with pytest.raises(ValueError, match=r"could mean .*/x/a\.jpg or .*/y/a\.jpg"):
        labelled(tmp_path, format, ["x/a.jpg", "y/a.jpg"], {"gone/a.jpg": CAT})


def test_another_labels_image_is_not_taken(tmp_path):
    layouts = {
        "coco": {"a.json": coco({"b.jpg": [CAT], "b.png": [DOG]})},
        "voc": {"a.xml": voc(CAT, head="<filename>b.png</filename>"), "b.xml": voc(DOG)},
    }
    for name, files in layouts.items():
        dataset = data.read(write(tmp_path / name, files | {"b.png": image()}))
        assert contents(dataset, tmp_path / name)["b.png"] == [DOG]
        assert kinds(dataset) == ["missing picture"]


def test_a_mask_does_not_stand_in_for_its_image(tmp_path):
    images = dict.fromkeys(["photos/a.jpg", "masks/a.png", "masks/b.png"], image())
    dataset = data.read(write(tmp_path, images | {"xml/a.xml": voc(CAT), "xml/b.xml": voc(DOG)}))
    assert contents(dataset, tmp_path) == {"photos/a.jpg": [CAT], "xml/b.jpg": [DOG]}
    assert kinds(dataset) == ["skipped file", "missing picture"]


def test_images_outside_the_folder_are_found_by_their_path(tmp_path):
    names = {str(tmp_path / "far/a.jpg"): [CAT], "../near/b.jpg": [DOG]}
    write(tmp_path, {"far/a.jpg": image(), "near/b.jpg": image(), "set/a.json": coco(names)})
    assert contents(data.read(tmp_path / "set"), tmp_path) == {
        "far/a.jpg": [CAT],
        "near/b.jpg": [DOG],
    }


@each_format
def test_two_datasets_side_by_side_keep_their_own_images_and_are_reported(tmp_path, format):
    top, files = FORMATS[format]
    for name, thing in {"v1": CAT, "v2": DOG}.items():
        write(tmp_path / name, {f"{top}/x/1.jpg": image()} | files({"x/1.jpg": thing}))
    dataset = data.read(tmp_path)
    assert contents(dataset, tmp_path) == {f"v1/{top}/x/1.jpg": [CAT], f"v2/{top}/x/1.jpg": [DOG]}
    assert "2 datasets, which are read as one: ['v1', 'v2']" in dataset.summary()


@each_format
def test_other_image_formats_are_read_or_named(tmp_path, format):
    top, files = FORMATS[format]
    pixels = data.load_picture(write(tmp_path / "source", {"a.jpg": image()}) / "a.jpg")
    images = {
        "a.avif": encoded(pixels, "AVIF"),
        "b.ppm": encoded(pixels, "PPM"),
        "c.HEIC": b"\0\0\0\x18ftypheic",
        "d.heic": b"\0\0\0\x18ftypheic",
        "d.jpg": image(),
    }
    root = write(tmp_path / "set", files({f"x/{name}.jpg": CAT for name in "abcd"}))
    dataset = data.read(write(root, {f"{top}/x/{name}": x for name, x in images.items()}))
    assert [sample.path.name for sample in dataset.samples] == [
        "a.avif",
        "b.ppm",
        "c.HEIC",
        "d.jpg",
    ]
    with pytest.raises(ValueError, match=r"c\.HEIC: .*HEIC files are not read; convert it[^(]*$"):
        dataset.require_pictures()


def _calls_to_read(root):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        data.read(root)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("prefix", ["", "/elsewhere/"])
def test_frames_of_videos_cost_what_unique_names_do(tmp_path, prefix):
    costs = []
    for pattern in ("clip{0}/{1}.jpg", "clip{0}/{0}-{1}.jpg"):
        names = [pattern.format(clip, frame) for clip in range(150) for frame in range(3)]
        # A third of the clips have not been downloaded.
        root = write(tmp_path / str(len(costs)), dict.fromkeys(names[150:], image()))
        document = json.loads(coco({prefix + name: [CAT] for name in names}))
        (root / "labels.json").write_text(json.dumps(document))
        costs.append(_calls_to_read(root))
    assert costs[0] < 1.2 * costs[1]
