import dataclasses

import keras
import numpy as np
import pytest

from detops import data
from detops._images import resize_image
from tests.data.writers import CAT, coco, encoded, image, write
from tests.support.processes import run_command

SIZE = (48, 64)
COLORS = ("red", "green", "blue")
NO_COLOR_CHANGE = {"brightness": 0, "contrast": 0, "saturation": 0}
NO_MOVE = {"horizontal_flip": False, "zoom": 0, "shift": 0}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Images of many sizes, with a rectangle of its own in each of some colour channels."""
    random, files, objects = np.random.default_rng(0), {}, {}
    for index in range(11):
        size = random.integers(60, 160, 2)
        pixels = np.zeros((*size[::-1], 3), np.uint8)
        objects[f"{index}.png"] = []
        for channel in range(index % 4):
            side = (size * random.uniform(0.2, 0.4, 2)).astype(int)
            corner = random.integers(0, size - side)
            x1, y1, x2, y2 = map(int, (*corner, *(corner + side)))
            pixels[y1:y2, x1:x2, channel] = 255
            objects[f"{index}.png"].append((COLORS[channel], x1, y1, x2, y2))
        files[f"{index}.png"] = encoded(pixels)
    files["labels.json"] = coco(objects, COLORS, size=(0, 0))
    return data.read(write(tmp_path_factory.mktemp("colors"), files))


def epoch(dataset, **options):
    """Images, boxes and labels, joined over the batches."""
    batches = data.batches(dataset, SIZE, 4, **{"seed": 0, **options}).as_numpy_iterator()
    rows = [
        (b["images"], b["bounding_boxes"]["boxes"], b["bounding_boxes"]["labels"]) for b in batches
    ]
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def box_around(channel):
    ys, xs = np.nonzero(channel > 140)
    return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def test_plain_batches_hold_the_dataset_as_serving_would_resize_it(dataset):
    batches = data.batches(dataset, SIZE, 4)
    assert len(batches) == 3
    assert batches.element_spec["images"].shape == (None, *SIZE, 3)
    assert batches.element_spec["bounding_boxes"]["boxes"].shape == (None, 3, 4)
    images, boxes, labels = epoch(dataset)
    assert (images.dtype, boxes.dtype, labels.dtype) == (np.float32, np.float32, np.int32)
    for index, sample in enumerate(dataset.samples):
        served = resize_image(data.load_picture(sample.path), SIZE)
        np.testing.assert_allclose(images[index], served, atol=1e-3)
        count, scale = len(sample.labels), [64 / sample.width, 48 / sample.height] * 2
        assert labels[index].tolist() == [*range(count), *[-1] * (3 - count)]
        np.testing.assert_allclose(boxes[index, :count], sample.boxes * scale, rtol=1e-6)


@pytest.mark.parametrize(
    "augment",
    [True, data.Augmentation(vertical_flip=True, zoom=0.8, shift=0.3, **NO_COLOR_CHANGE)],
    ids=["default", "strong"],
)
def test_boxes_follow_the_pixels(dataset, augment):
    many = dataclasses.replace(dataset, samples=dataset.samples * 8)
    images, boxes, labels = epoch(many, augment=augment, shuffle=True)
    assert 0 <= images.min() <= images.max() <= 255
    found = np.argwhere(labels >= 0)
    assert len(found) > 60
    for index, place in found:
        seen = box_around(images[index, ..., labels[index, place]])
        np.testing.assert_allclose(boxes[index, place], seen, atol=1)


def test_a_box_is_dropped_once_it_is_mostly_out_of_view():
    augmentation = data.Augmentation(zoom=0, shift=0.5, min_visible=0.4, horizontal_flip=False)
    pixels = np.zeros((100, 100, 3), np.uint8)
    pixels[10:30, 10:30] = 255
    boxes, outcomes = np.array([[0.1, 0.1, 0.3, 0.3]]), set()
    for seed in range(100):
        view = augmentation.choose_view(pixels, np.random.default_rng(seed))
        _, kept = view.of_boxes(boxes)
        visible = (view.of_pixels(pixels)[..., 0] == 255).sum() / 400
        assert kept[0] == (visible > 0.4) or visible == 0.4
        outcomes.add((bool(kept[0]), bool(0 < visible < 1)))
    assert len(outcomes) == 4


@pytest.mark.parametrize("vertical", [False, True])
def test_images_are_turned_upside_down_only_on_request(vertical):
    augmentation = data.Augmentation(zoom=0, shift=0, horizontal_flip=True, vertical_flip=vertical)
    pixels = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    views = [augmentation.choose_view(pixels, np.random.default_rng(s)) for s in range(30)]
    assert {view.of_pixels(pixels)[0, 0, 0] for view in views} == (
        {0, 3, 6, 9} if vertical else {0, 3}
    )


@pytest.mark.parametrize("change", NO_COLOR_CHANGE)
def test_each_color_change_keeps_to_its_own_and_its_range(change):
    augmentation = data.Augmentation(**NO_COLOR_CHANGE | {change: 0.2})
    pixels = np.random.default_rng(0).integers(0, 256, (64, 64, 3))
    grey = (pixels @ [0.299, 0.587, 0.114])[..., None]
    pivot = {"brightness": 0, "contrast": grey[::8, ::8].mean(), "saturation": grey}[change]
    factors = []
    for seed in range(30):
        colors = augmentation.recolor(pixels, np.random.default_rng(seed))
        before, after = pixels - pivot, pixels @ colors[:3] + colors[3] - pivot
        factors.append((before * after).sum() / (before**2).sum())
        np.testing.assert_allclose(after, factors[-1] * before, atol=1e-3)
    assert 0.8 <= min(factors) < 0.9
    assert 1.1 < max(factors) <= 1.2


def test_color_changes_reach_the_batches(dataset):
    plain, changed = epoch(dataset), epoch(dataset, augment=data.Augmentation(**NO_MOVE))
    assert 5 < np.abs(plain[0] - changed[0]).max() < 120
    np.testing.assert_allclose(plain[1], changed[1], atol=1e-5)


def test_an_epoch_is_a_function_of_its_seed(dataset):
    first, again, other = (epoch(dataset, augment=True, shuffle=True, seed=s) for s in (1, 1, 2))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first[0], other[0])


@pytest.mark.parametrize("change", ["augment", "shuffle"])
def test_without_a_seed_every_epoch_of_fit_differs(dataset, change):
    batches = data.batches(dataset, SIZE, 11, **{change: True})

    def two_epochs():
        keras.utils.set_random_seed(0)
        return [batch["images"].numpy() for _ in range(2) for batch in batches]

    first, second = two_epochs()
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(two_epochs(), [first, second])


def test_shuffling_gives_every_image_once(dataset):
    plain, shuffled = (epoch(dataset, shuffle=s)[0].sum(axis=(1, 2, 3)).tolist() for s in (0, 1))
    assert plain != shuffled
    assert sorted(plain) == sorted(shuffled)


def test_no_autotuning_thread_can_hold_up_the_end_of_a_pass(dataset):
    assert data.batches(dataset, SIZE, 2).skip(1).options().autotune.enabled is False


def test_crowds_are_not_trained_on(tmp_path):
    write(tmp_path, {"a.jpg": image(), "a.json": coco({"a.jpg": [CAT]}, each={"iscrowd": 1})})
    assert epoch(data.read(tmp_path), augment=True)[2].tolist() == [[-1]]


def test_keras_layers_take_the_batches(dataset):
    resize = keras.layers.Resizing(24, 32, bounding_box_format="xyxy")
    batch = resize(next(iter(data.batches(dataset, SIZE, 4))))
    np.testing.assert_allclose(batch["bounding_boxes"]["boxes"][3], epoch(dataset)[1][3] / 2, 1e-6)


def test_bad_arguments(dataset):
    for name, value in [
        ("image_size", 32),
        ("image_size", (0, 4)),
        ("batch_size", 0),
        ("seed", -1),
        ("seed", 2**63),
    ]:
        with pytest.raises(ValueError, match=f"`{name}` must be"):
            data.batches(dataset, **{"image_size": SIZE, "batch_size": 2, name: value})
    with pytest.raises(TypeError, match="`augment` must be"):
        data.batches(dataset, SIZE, 2, augment="yes")
    with pytest.raises(ValueError, match="has no images"):
        data.batches(dataclasses.replace(dataset, samples=()), SIZE, 2)
    with pytest.raises(ValueError, match="`zoom` must be from 0 to 1, but is -1"):
        data.Augmentation(zoom=-1)


def test_python_exits_while_images_are_being_read_ahead(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (960, 1280, 3), np.uint8)
    write(tmp_path, {"a.png": encoded(noise, compress_level=1), "a.txt": "0 .5 .5 .4 .4"})
    script = (
        "import dataclasses, sys; from detops import data; one = data.read(sys.argv[1]);"
        "many = dataclasses.replace(one, samples=one.samples * 99);"
        "iterator = iter(data.batches(many, (64, 64), 4)); next(iterator); sys.exit(3)"
    )
    assert run_command("-c", script, tmp_path, seconds=120).returncode == 3
