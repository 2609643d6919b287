"""Large images: cut for training, searched in tiles, and merged across the seams."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from scipy import ndimage

from detops import data, training
from detops.boxes import Detections
from detops.data.tiles import tiles_of, write_tiles
from detops.models import SSD
from detops.models.fitting import fit_tile_size
from detops.models.training_images import TrainingImages
from detops.training import seams
from detops.training.preparation import prepare
from tests.models import tiny

SIDE, MOST = 64, 40


class FindsWhiteBoxes(keras.Model):
    """Exact, but blind to what is under 4 pixels in its input."""

    def call(self, images):
        def find(image):
            regions = ndimage.find_objects(ndimage.label(image[..., 0] > 127)[0])
            boxes = np.float32([[x.start, y.start, x.stop, y.stop] for y, x in regions])
            boxes = np.reshape([x for x in boxes if (x[2:] - x[:2]).max() >= 4], (-1, 4))
            return np.float32(np.pad(boxes, [(0, MOST - len(boxes)), (0, 0)])), np.int32(len(boxes))

        types = (tf.float32, tf.int32)
        boxes, counts = tf.map_fn(
            lambda x: tuple(tf.numpy_function(find, [x], types)), images, fn_output_signature=types
        )
        shape = (tf.shape(images)[0], MOST)
        return Detections(boxes, tf.fill(shape, 0.9), tf.zeros(shape, tf.int32), counts)


def scene(boxes, size=(300, 400)):
    pixels = np.zeros((*size, 3), np.uint8)
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = 255
    return pixels


SMALL = [[x, y, x + 10, y + 10] for x in range(0, 391, 26) for y in range(0, 291, 29)]


def search(pixels, learned=None, **options):
    model = FindsWhiteBoxes()
    model.training_images = learned
    (found,) = training.Predictor(model, image_size=SIDE, **options)([pixels])
    return sorted(found.boxes.round().astype(int).tolist())


def test_each_object_is_found_once_across_the_seams():
    assert search(scene(SMALL)) == []
    assert search(scene(SMALL), tile_size=SIDE) == SMALL


def test_an_object_longer_than_a_tile_is_put_together():
    learned, long = TrainingImages("", (SIDE, SIDE), SIDE**2, tiled=True), [[20, 100, 350, 120]]
    assert search(scene(long), learned) == long


@pytest.mark.parametrize("overlap", [0.2, 0.35, 0.5])
@pytest.mark.parametrize("box", [[50, 40, 150, 60], [40, 40, 170, 170], [30, 40, 300, 60]])
def test_pieces_are_joined_and_neighbours_are_not(box, overlap):
    boxes, parts = np.float32([box, np.add(box, [0, 200, 0, 200])]), []
    for view in tiles_of((400, 400), (100, 100), overlap):
        seen = boxes.clip(np.tile(view.corner, 2), np.tile(view.corner + view.size, 2))
        seen = seen[(seen[:, 2:] > seen[:, :2]).all(axis=1)]
        ones = np.ones(len(seen), np.int32)
        parts.append((view, training.Found(seen, np.float32(ones), ones)))
    assert sorted(seams.merge(parts, overlap, 0.5).boxes.tolist()) == boxes.tolist()


def test_a_far_larger_image_is_searched_whole_and_in_tiles():
    learned = TrainingImages("", (SIDE, SIDE), SIDE**2, tiled=False)
    boxes = [[5, 5, 15, 15], [64, 64, 320, 320]]
    assert search(scene(boxes, (512, 512)), learned) == boxes
    assert search(scene(boxes, (512, 512)), learned, tile_size=False) == boxes[1:]


def test_a_smaller_image_keeps_the_scale_of_the_tiles():
    learned = TrainingImages("", (SIDE, SIDE), SIDE**2, tiled=True)
    assert search(scene([[3, 3, 13, 13]], (20, 30)), learned) == [[3, 3, 13, 13]]


@pytest.mark.parametrize(
    ("size", "side", "tile"),
    [((8000, 10000), 20, (576, 720)), ((8000, 10000), 40, (1152, 1440)), ((3000, 4000), 300, None)],
)
def test_tiles_are_chosen_where_objects_would_shrink_too_far(size, side, tile):
    dataset = data.Dataset((tiny.sample([[0, 0, side, side]], [0], size),), ("car",))
    assert fit_tile_size(dataset, (576, 720)) == tile


@pytest.fixture
def large(tmp_path):
    Image.fromarray(scene(SMALL[::20])).save(tmp_path / "a.png")
    sample = tiny.sample(SMALL[::20], [0] * len(SMALL[::20]), (300, 400))
    return data.Dataset((data.Sample(**{**vars(sample), "path": tmp_path / "a.png"}),), ("box",))


def test_the_tiles_boxes_lie_on_their_objects(large, tmp_path):
    tiles = write_tiles(large, (SIDE, SIDE), tmp_path).samples
    assert sum(len(tile.boxes) for tile in tiles) >= len(large.samples[0].boxes)
    assert any(not len(tile.boxes) for tile in tiles)
    for tile in tiles:
        pixels = data.load_picture(tile.path)
        for x1, y1, x2, y2 in tile.boxes.round().astype(int):
            assert pixels[y1:y2, x1:x2].min() > 200


def test_a_run_chooses_tiles_and_its_model_remembers_them(large, tmp_path):
    recipe = training.Recipe(epochs=1)
    training.train(lambda x: tiny.detector(SSD, x), large, tmp_path / "run", recipe)
    model = training.load_detector(tmp_path / "run")
    assert model.training_images[1:] == (tiny.SIZE, np.prod(tiny.SIZE), True, False)
    assert model.anchor_sizes[-1] == (10, 10)


def test_an_object_that_no_tile_holds_is_learned_from_the_whole_image(large, tmp_path):
    field = [0, 0, 300, 300]
    sample = tiny.sample([*SMALL[::20], field], [0] * len(SMALL[::20]) + [1], (300, 400))
    sample = data.Sample(**{**vars(sample), "path": large.samples[0].path})
    dataset, recipe = data.Dataset((sample,), ("box", "field")), training.Recipe()
    strategy = tf.distribute.get_strategy()
    plan = prepare(lambda x: tiny.detector(SSD, x), dataset, None, recipe, strategy, tmp_path)
    assert plan.recipe.tile_size and plan.dataset.class_counts()["field"] == 1
    assert len(training.Predictor(plan.model)._views(scene([]))[-1].of_pixels(scene([]))) == 300
