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
        ({"a.xml": voc(("cat", 8, 4, 40, 20), size=(80, 40))}, [CAT], "wrong size", "scaled"),
        ({"a.xml": voc(("cat", 2, 1, 10, 5), size=(20, 10))}, [CAT], "wrong size", "scaled"),
        (
            {"a.json": coco({"a.jpg": [("cat", 2, 1, 10, 5)]}, size=(20, 10))},
            [CAT],
            "wrong size",
            "40x20, not 20x10",
        ),
        ({"a.xml": voc(DOG, size=(20, 10))}, [DOG], "wrong size", "taken as they are"),
        (
            {"a.xml": voc(CAT, CAT)},
            [CAT],
            "dropped box",
            "object 2: the 'cat' is a copy of object 1",
        ),
        (
            {"a.json": coco({"a.jpg": [CAT, CAT]})},
            [CAT],
            "dropped box",
            "is a copy of annotations[0]",
        ),
        (
            row(yolo(CAT, DOG, CAT)),
            [CAT, DOG],
            "dropped box",
            "line 3: the 'cat' is a copy of line 1",
        ),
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


def test_boxes_follow_an_image_that_was_both_turned_and_resized(tmp_path):
    files = {"a.jpg": image(orientation=6), "a.xml": voc(("cat", 8, 4, 40, 20), size=(80, 40))}
    assert contents(read(tmp_path, files), tmp_path) == {"a.jpg": [("cat", 10, 4, 18, 20)]}


ROTATION = (
    "<attributes><attribute><name>rotation</name><value>30.0</value></attribute></attributes>"
)
ROTATED_BOX = (
    "<robndbox><cx>100</cx><cy>100</cy><w>100</w><h>20</h><angle>0.523599</angle></robndbox>"
)
BAR, SQUARE = ("cat", 50, 90, 150, 110), (200, 200)


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": coco({"a.jpg": [BAR]}, size=SQUARE, each={"attributes": {"rotation": 30.0}})},
        {"a.json": coco({"a.jpg": [BAR]}, size=SQUARE, each={"attributes": {"rotation": 330}})},
        {"a.xml": voc(BAR, size=SQUARE, each=ROTATION)},
        {"a.xml": re.sub("<bndbox>.*</bndbox>", ROTATED_BOX, voc(BAR, size=SQUARE))},
        row("0 .308494 .331699 .741506 .581699 .691506 .668301 .258494 .418301"),
    ],
    ids=["CVAT's COCO", "the other way", "CVAT's VOC", "roLabelImg", "YOLO-OBB"],
)
def test_a_rotated_box_gives_the_box_around_it(tmp_path, files):
    (sample,) = read(tmp_path, files | {"a.jpg": image(SQUARE)}).samples
    np.testing.assert_allclose(sample.boxes, [[51.699, 66.340, 148.301, 133.660]], atol=1e-3)


@pytest.mark.parametrize(
    "keypoints",
    [
        "0.78 0.4 0.82 0.6",
        "0.78 0.4 2 0.82 0.6 2",
        "0.78 0.4 1 0 0 0 0.82 0.6 1",
        "0.78 0.4 0.93 0.82 0.6 0.71",
        "0.78 0.4 0.82 0.4 0.8 0.5 -1 -1 -1 -1",
    ],
    ids=["bare", "visible", "one unlabelled", "with scores", "a face's landmarks"],
)
def test_a_row_with_keypoints_gives_its_box(tmp_path, keypoints):
    files = {"a.jpg": image((200, 100)), "a.txt": f"0 0.8 0.5 0.1 0.4 {keypoints}"}
    dataset = read(tmp_path, files | {"classes.txt": "cat"})
    assert contents(dataset, tmp_path) == {"a.jpg": [("cat", 150, 30, 170, 70)]}
    assert "read as boxes with keypoints; no `kpt_shape`" in dataset.summary()


def test_a_polygon_near_the_centre_stays_a_polygon(tmp_path):
    square = "0 .4 .4 .6 .4 .6 .6 .4 .6\n"
    alone = read(tmp_path, row(square))
    assert contents(alone, tmp_path) == {"a.jpg": [("cat", 16, 8, 24, 12)]}
    assert "could be boxes with keypoints" in alone.summary()
    assert read(tmp_path, row(square + "1 .1 .1 .2 .1 .2 .2")).problems == ()


@pytest.mark.parametrize("empty", [b"", "".encode("utf-8-sig"), "".encode("utf-16")])
def test_an_empty_label_file_draws_no_word(tmp_path, caplog, empty):
    dataset = read(tmp_path, row(empty))
    assert (contents(dataset, tmp_path), dataset.problems) == ({"a.jpg": []}, ())
    assert not caplog.records


def test_coco_classes_are_in_the_order_of_their_ids(tmp_path):
    def file(ids, name):
        names = {0: "project", 2: "tree", 10: "fruit", 30: "leaf"}
        parents = {2: "project", 10: "tree"}
        categories = [{"id": n, "name": names[n], "supercategory": parents.get(n)} for n in ids]
        return coco({name: [CAT]}, each={"category_id": ids[0]}, categories=categories)

    files = {"train.json": file([10, 30, 0], "a.jpg"), "val.json": file([2, 10, 0], "b.jpg")}
    assert read(tmp_path, files).class_names == ("tree", "fruit", "leaf")


def test_two_classes_of_one_name_are_reported(tmp_path):
    text = coco({"a.jpg": [CAT, DOG]}, categories=[{"id": n, "name": "crane"} for n in (1, 2)])
    assert "categories 1, 2 are all 'crane'" in read(tmp_path / "coco", {"a.json": text}).summary()
    files = row(yolo(CAT, DOG), "names: [crane, crane]")
    assert "2 classes are called 'crane'" in read(tmp_path / "yolo", files).summary()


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
    ({"a.xml": voc(CAT, size=(640, 480))}, "40x20, not 640x480. If it was stretched, cropped"),
    (
        {"a.xml": voc(CAT, size=(20, 40))},
        "40x20, not 20x40. If it was stretched, cropped or turned",
    ),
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
