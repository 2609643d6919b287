"""Fits a small model that uses the five core layers to one photo, and draws what they did.

The model is then exported, and must give the same outputs when a new process loads it.
Needs scikit-image and matplotlib.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import numpy as np
import skimage.data
from PIL import Image, ImageOps
from tour_drawing import draw
from tour_labels import MAX_OBJECTS, Objects, find_objects

import detops
from detops import layers

LONG_SIDE = 384
STRIDE = 16
CLASSES = 1 + MAX_OBJECTS
BINS = 3
ROIS_PER_OBJECT = 4

RELOAD = """
import detops, numpy as np, tensorflow as tf  # importing detops registers its ops
model = tf.saved_model.load("model")
np.savez("outputs.npz", **model.serve(dict(np.load("inputs.npz"))))
"""


def load_photo(path: Path | None) -> np.ndarray:
    """Returns RGB pixels whose height and width are multiples of the stride."""
    photo = Image.open(path) if path else Image.fromarray(skimage.data.coffee())
    photo = ImageOps.exif_transpose(photo).convert("RGB")
    cells = np.array(photo.size) * LONG_SIDE / max(photo.size) / STRIDE
    width, height = np.maximum(cells.round(), 1).astype(int) * STRIDE
    return np.asarray(photo.resize((width, height)))


def make_inputs(photo: np.ndarray, objects: Objects) -> dict[str, np.ndarray]:
    """Returns a batch of one. Its regions are badly aimed copies of the objects' boxes."""
    rng = np.random.default_rng(0)
    grid_size = np.array(photo.shape[:2]) // STRIDE
    matches = np.repeat(np.arange(len(objects.boxes), dtype=np.int32), ROIS_PER_OBJECT)
    rois = detops.decode_boxes(objects.boxes[matches], rng.normal(0, 1, (len(matches), 4)))
    inputs = {
        "image": photo,
        "boxes": objects.boxes,
        "anchors": detops.anchors(grid_size, STRIDE, sizes=[48, 112], ratios=[0.5, 1, 2]),
        "rois": rois,
        "encoded_boxes": detops.encode_boxes(rois, objects.boxes[:, None]),
    }
    batch = {name: np.asarray(array, np.float32)[None] for name, array in inputs.items()}
    labels = np.arange(len(objects.boxes), dtype=np.int32)
    return batch | {"labels": labels[None], "matches": matches[None]}


def anchor_head(features: keras.KerasTensor, inputs: dict) -> dict:
    """SSD: each anchor predicts a box and a class, against targets mined from its mistakes."""
    head = keras.layers.Conv2D(6 * (4 + CLASSES), 3, padding="same")(features)
    head = keras.layers.Reshape((-1, 4 + CLASSES))(head)
    deltas, logits = head[..., :4], head[..., 4:]
    matcher = layers.MultiBoxTarget(overlap_threshold=0.6, negative_mining_ratio=3)
    targets = matcher(inputs["anchors"], inputs["boxes"], inputs["labels"], logits)
    loss = layers.MultiBoxLoss()(targets, deltas, logits)
    return {"anchor_labels": targets.labels, "anchor_loss": loss}


def region_head(features: keras.KerasTensor, inputs: dict) -> dict:
    """R-FCN: each region predicts a box from moving bins, and a class from max-pooled ones."""
    score_maps = keras.layers.Conv2D(4 * BINS**2, 1, name="score_maps")(features)
    deformable = layers.DeformablePSROIPooling(
        BINS, spatial_scale=1 / STRIDE, offset_scale=0.02, name="deformable"
    )
    deltas = keras.ops.mean(deformable(score_maps, inputs["rois"]), axis=(2, 3))
    pooled = layers.ROIPooling(BINS, spatial_scale=1 / STRIDE)(features, inputs["rois"])
    logits = keras.layers.Dense(CLASSES)(keras.ops.mean(pooled, axis=(2, 3)))
    targets = layers.TargetAssign()(
        inputs["encoded_boxes"], inputs["labels"] + 1, inputs["matches"]
    )
    loss = layers.MultiBoxLoss()(targets, deltas, logits)
    return {"score_maps": score_maps, "region_loss": loss}


def mask_head(features: keras.KerasTensor, inputs: dict) -> dict:
    """CRF-as-RNN: one prediction per cell, which the CRF pulls onto the photo's edges."""
    coarse = keras.layers.UpSampling2D(STRIDE)(keras.layers.Conv2D(CLASSES, 1)(features))
    kernels = [detops.CRFKernel(2, weight=2), detops.CRFKernel(16, color_std=14, weight=8)]
    return {"coarse": coarse, "refined": layers.DenseCRF(kernels)(coarse, inputs["image"])}


def build_model() -> keras.Model:
    shapes = {
        "image": (None, None, 3),
        "encoded_boxes": (None, None, 4),
        **dict.fromkeys(["boxes", "anchors", "rois"], (None, 4)),
    }
    inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
    inputs |= {
        name: keras.Input((None,), dtype="int32", name=name) for name in ("labels", "matches")
    }

    features = keras.layers.Rescaling(1 / 64, offset=-2)(inputs["image"])
    for filters, strides in (16, 2), (24, 2), (32, 2), (48, 2), (48, 1):
        features = keras.layers.Conv2D(filters, 3, strides, "same", activation="relu")(features)
    outputs: dict = {}
    for head in anchor_head, region_head, mask_head:
        outputs |= head(features, inputs)
    return keras.Model(inputs, outputs)


def fit(model: keras.Model, inputs: dict, mask: np.ndarray, steps: int) -> list[float]:
    """Returns the loss of each step. `MultiBoxLoss` has already added the boxes' part."""
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    masks = dict.fromkeys(["coarse", "refined"], mask[None])
    model.compile(keras.optimizers.Adam(3e-3), loss=dict.fromkeys(masks, cross_entropy))
    return [model.train_on_batch(inputs, masks, return_dict=True)["loss"] for _ in range(steps)]


def check_export(model: keras.Model, inputs: dict, outputs: dict) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model.export(Path(folder, "model"), verbose=False)
        np.savez(Path(folder, "inputs.npz"), **inputs)
        subprocess.run([sys.executable, "-c", RELOAD], cwd=folder, check=True)
        reloaded = dict(np.load(Path(folder, "outputs.npz")))
    for name, output in outputs.items():
        np.testing.assert_allclose(reloaded[name], output, rtol=1e-4, atol=1e-4, err_msg=name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo", nargs="?", type=Path, help="default: scikit-image's coffee cup")
    parser.add_argument("--out", type=Path, default="tour.jpg", help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=60, help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.steps < 1:
        parser.error(f"--steps must be at least 1, but it is {arguments.steps}")
    if arguments.out.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        parser.error(f"--out must end in .jpg or .png, but it is {arguments.out}")
    if arguments.photo and arguments.photo.resolve() == arguments.out.resolve():
        parser.error(f"--out would overwrite the photo {arguments.photo}")
    try:
        arguments.out.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot write --out: {error}")
    try:
        photo = load_photo(arguments.photo)
    except OSError as error:
        parser.error(f"cannot read the photo: {error}")
    objects = find_objects(photo)
    if not len(objects.boxes):
        parser.error(f"{arguments.photo} has no patch of colour to use as an object")

    keras.utils.set_random_seed(0)
    model, inputs = build_model(), make_inputs(photo, objects)
    losses = fit(model, inputs, objects.mask, arguments.steps)
    print(f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f} in {len(losses)} steps.")

    outputs = model.predict_on_batch(inputs)
    check_export(model, inputs, outputs)
    print("A new process loaded the SavedModel and gave the same outputs.")

    deformable = model.get_layer("deformable")
    offsets = deformable.predict_offsets(outputs["score_maps"], inputs["rois"])
    shown = inputs | outputs
    shown["shifts"] = offsets * deformable.offset_scale
    shown["pooled"] = layers.ROIPooling(12)(inputs["image"], inputs["rois"])
    results = {name: np.asarray(batch[0]) for name, batch in shown.items()}
    draw(photo, objects, results, losses).savefig(arguments.out)
    print(f"Wrote {arguments.out}.")


if __name__ == "__main__":
    main()
