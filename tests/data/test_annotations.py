"""Annotation files as people save them: read right, mended aloud, or refused by name."""

import re

import numpy as np
import pytest
from PIL import Image

from detops import data
from tests.data.writers import (
    CAT,
    DOG,
    coco,
    contents,
    encoded,
    image,
    kinds,
    voc,
    write,
    yolo,
)

CAKE = ("crème brûlée", *CAT[1:])
CLASSES = (CAKE[0], "dog")
FORMATS = {
    "voc": {"a.xml": '<?xml version="1.0" encoding="utf-8"?>\n' + voc(CAKE, DOG)},
    "coco": {"a.json": coco({"a.jpg": [CAKE, DOG]}, CLASSES)},
    "yolo": {"a.txt": yolo(CAKE, DOG, classes=CLASSES), "classes.txt": "\n".join(CLASSES)},
    "yaml": {"a.txt": yolo(CAKE, DOG, classes=CLASSES), "a.yaml": f"names:\n - {CAKE[0]}\n - dog"},
}
SAVINGS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a BOM": lambda text: text.encode("utf-16-be"),
    "Windows-1252": lambda text: text.encode("cp1252"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", " \n\n") + "\n\n",
    "tabs": lambda text: text.replace(" ", "\t"),
    "decomposed accents": lambda text: text.replace("è", "e\u0300"),
}


def read(root, files, **options):
    return data.read(write(root, {"a.jpg": image(), **files}), **options)


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("format", FORMATS)
def test_text_as_saved(tmp_path, format, saving):
    dataset = read(tmp_path, {name: SAVINGS[saving](t) for name, t in FORMATS[format].items()})
    assert contents(dataset, tmp_path) == {"a.jpg": [CAKE, DOG]}
    assert kinds(dataset) == (["assumption"] if saving == "Windows-1252" else [])


def test_xml_in_the_encoding_that_it_declares(tmp_path):
    text = '<?xml version="1.0" encoding="GB2312"?>' + voc(("猫", *CAT[1:]))
    assert read(tmp_path, {"a.xml": text.encode("gb2312")}).class_names == ("猫",)


def one_cat(**each):
    return {"a.json": coco({"a.jpg": [CAT]}, each=each)}


def row(text, settings="names: [cat, dog]"):
    return {"a.txt": text, "data.yaml": settings}


@pytest.mark.parametrize(
    "files",
    [
        {"a.xml": voc((" cat\n", "4,0", " 2.0 ", "2e1", "10,000"))},
        {"a.xml": voc(CAT).replace("<annotation>", '<annotation xmlns="urn:labels">')},
        {"a.xml": voc(CAT, size=None)},
        {"a.xml": voc(CAT, size=(0, 0))},
        {"a.xml": voc(CAT, size=("", "unknown"))},
        one_cat(bbox=["4", "2,0", 16.0, "8"], image_id="0", category_id=1.0),
        one_cat(bbox=[], segmentation=[[4, 2, 9, 3, 5, 5], [20, 10, 19, 9, 8, 8]]),
        {"a.json": coco({"a.jpg": [("cat\0", *CAT[1:])]}, ("cat\0",))},
        row("0 0,3 0,3 0,4 0,4"),
        row("0,0.3,0.3,0.4,0.4"),
        row("0, 0.3, 0.3, 0.4, 0.4"),
        row("0;0,3;0,3;0,4;0,4"),
        row("# class x y w h\n0.0 3e-1 .3 .4 .4"),
        row("0 0.1 0.1 0.5 0.2 0.3 0.5"),
        row("0 0.3 0.3 0.4 0.4 0.9 0.9 2 0.8 0.8 2", "names: [cat]\nkpt_shape: [2, 3]"),
    ],
)
def test_spellings_of_one_box(tmp_path, files):
    dataset = read(tmp_path, files)
    assert contents(dataset, tmp_path) == {"a.jpg": [CAT]}
    assert dataset.problems == ()


def test_ids_past_what_a_float_tells_apart(tmp_path):
    images = [{"id": 2**64 + n, "file_name": f"{name}.jpg"} for n, name in enumerate("ba")]
    text = coco({"": [CAT]}, each={"image_id": 2**64 + 1}, images=images)
    assert contents(read(tmp_path, {"a.json": text}), tmp_path) == {"b.jpg": [], "a.jpg": [CAT]}


@pytest.mark.parametrize(
    ("files", "crowd", "difficult"),
    [
        ({"a.xml": voc(CAT, each="<difficult>1</difficult>")}, False, True),
        ({"a.xml": voc(CAT, each="<difficult>True</difficult>")}, False, True),
        ({"a.xml": voc(CAT, each="<difficult>Unspecified</difficult>")}, False, False),
        (one_cat(iscrowd=1), True, False),
        (one_cat(iscrowd="0", ignore=True), False, True),
    ],
)
def test_flags(tmp_path, files, crowd, difficult):
    (sample,) = read(tmp_path, files).samples
    assert (sample.crowd.tolist(), sample.difficult.tolist()) == ([crowd], [difficult])


@pytest.mark.parametrize(
    ("files", "kept", "kind", "cause"),
    [
        ({"a.xml": voc(("cat", 4, 2, 4, 10))}, [], "dropped box", "(4, 2, 4, 10) has no area"),
        ({"a.xml": voc(("cat", 4, 2, 4 + 1e-9, 10))}, [], "dropped box", "has no area"),
        ({"a.xml": voc(("cat", 50, 2, 60, 9))}, [], "dropped box", "lies outside"),
        (one_cat(bbox=[1e308, 1, 1e308, 1]), [], "dropped box", "lies outside"),
        (one_cat(image_id=9), [], "dropped box", '"images" has no id 9'),
        ({"a.xml": voc(("cat", 20, 10, 4, 2))}, [CAT], "mended box", "wrong way round"),
        (one_cat(bbox=[20, 2, -16, 8]), [CAT], "mended box", "wrong way round"),
        ({"a.xml": voc(("dog", 20, 5, 99, 21))}, [DOG], "mended box", "clipped"),
        ({"a.xml": voc(CAT, size=(640, 480))}, [CAT], "wrong size", "40x20, not 640x480"),
        ({"a.xml": voc(DOG, size=(20, 40))}, [DOG], "wrong size", "40x20, not 20x40"),
        (row("0 .3 .3 .4 .4 17"), [CAT], "assumption", "sixth value"),
    ],
)
def test_what_is_dropped_or_mended_is_reported(tmp_path, files, kept, kind, cause):
    dataset = read(tmp_path, files)
    assert contents(dataset, tmp_path) == {"a.jpg": kept}
    assert (dataset.samples[0].width, dataset.samples[0].height) == (40, 20)
    (problem,) = dataset.problems
    assert (problem.kind, problem.file.name) == (kind, next(iter(files)))
    assert cause in problem.cause


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("drawn_on", ["stored", "upright"])
def test_boxes_land_on_their_object_in_a_turned_image(tmp_path, orientation, drawn_on):
    stored = np.zeros((20, 40), np.uint8)
    stored[2:10, 4:20] = 255
    write(tmp_path, {"a.png": encoded(stored, orientation=orientation)})
    box = Image.fromarray(data.load_picture(tmp_path / "a.png")).getbbox()
    text = voc(CAT) if drawn_on == "stored" else voc(("cat", *box), size=(20, 40))
    dataset = data.read(write(tmp_path, {"a.xml": text}))
    assert contents(dataset, tmp_path) == {"a.png": [("cat", *box)]}
    assert (dataset.samples[0].width, dataset.samples[0].height) == (20, 40)
    assert kinds(dataset) == (["assumption"] if drawn_on == "stored" else [])


def test_yolo_fractions_are_of_the_upright_image(tmp_path):
    dataset = read(tmp_path, row(yolo(CAT)) | {"a.jpg": image((20, 40), orientation=6)})
    assert contents(dataset, tmp_path) == {"a.jpg": [CAT]}
    assert "the boxes are taken as upright" in dataset.summary()


def with_lists(**lists):
    return {"a.json": coco({"a.jpg": [CAT]}, **lists)}


BROKEN = [
    ({"a.xml": ""}, "not well-formed XML: no element found"),
    ({"a.xml": voc(CAT)[:-5]}, "not well-formed XML"),
    ({"a.xml": '<!DOCTYPE a [<!ENTITY e "cat">]>' + voc(("&e;", 1, 2, 3, 4))}, "XML entities"),
    ({"a.xml": '<!DOCTYPE a [<!ENTITY e SYSTEM "a.jpg">]>' + voc(CAT)}, "XML entities"),
    ({"a.xml": voc(("", 1, 2, 3, 4))}, "object 1: <name> must be a class name, but is ''"),
    ({"a.xml": voc(CAT, ("cat", 1, "nan", 3, 4))}, "object 2: <ymin> must be a finite number"),
    ({"a.xml": voc(CAT).replace("bndbox", "polygon")}, "must have one <bndbox>, but has 0"),
    ({"a.xml": voc(("cat", 1, 2, "1,234", 4), size=(2000, 9))}, "write 1234 or 1.234"),
    ({"a.xml": voc(("cat", 0.1, 0.1, 0.5, 0.5))}, "fractions of its size"),
    ({"a.xml": voc(("cat", 8, 4, 70, 30), size=(80, 40))}, "resized or turned after labelling"),
    ({"a.json": coco({"a.jpg": [CAT]})[:-9]}, "not valid JSON"),
    ({"instances.json": ""}, "not valid JSON"),
    ({"a.json": '{"images": ' + "[" * 200_000}, "nested too deeply"),
    (one_cat(bbox=[1, 2, 3]), '"bbox" must be [x, y, width, height], but is [1, 2, 3]'),
    (one_cat(bbox=[1, 2, 3, float("inf")]), "must be a finite number, but is inf"),
    (one_cat(category_id=7), 'annotations[0]: "categories" has no id 7'),
    (one_cat(iscrowd="perhaps"), '"iscrowd" must be'),
    (with_lists(images=[{"id": 0}]), '"file_name" must name a file'),
    (with_lists(images=[{"id": 0, "file_name": n} for n in "ab"]), "belongs to two images"),
    (with_lists(categories=[{"id": 1, "name": n} for n in "ab"]), "id 1 is both 'a' and 'b'"),
    (with_lists(categories=["cat"]), '"categories" must be a list of objects'),
    (row("0 .5 .5 .5"), "line 1 must be `class x y width height`"),
    (row("\n0 12 6 16 8"), "line 2: 16 is no fraction"),
    (row("2 .5 .5 .5 .5"), "class 2 is not among the 2 that have names"),
    (row("-1 .5 .5 .5 .5"), "must be a whole number from 0"),
    ({"data.yaml": "names: [cat", "a.txt": ""}, "not valid YAML"),
    ({"data.yaml": "names: cat", "a.txt": ""}, "`names` must be a list"),
    ({"data.yaml": "names: []", "classes.txt": "cat", "a.txt": ""}, "`names` lists no classes"),
    ({"b.names": "dog\ncat", "a.names": "cat\ndog", "a.txt": ""}, "its classes differ"),
]


@pytest.mark.parametrize(("files", "cause"), BROKEN, ids=[cause for _, cause in BROKEN])
def test_a_broken_file_is_named_with_its_cause(tmp_path, files, cause):
    with pytest.raises(ValueError, match=f"/{next(iter(files))}: .*{re.escape(cause)}"):
        read(tmp_path, files)


def test_every_broken_file_is_found_in_one_run(tmp_path):
    files = {"a.xml": voc(CAT), "b.xml": "<", "c.xml": "<"}
    with pytest.raises(ValueError, match=r"b\.xml: .*\(and 1 more"):
        read(tmp_path, files)
    dataset = read(tmp_path, files, strict=False)
    assert contents(dataset, tmp_path) == {"a.jpg": [CAT]}
    assert kinds(dataset) == ["broken file"] * 2
