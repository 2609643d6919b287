"""How long `detops inspect` and the first training step take on a dataset of COCO's size.

It writes such a dataset in each format, about 1.5 GB in all. The images are hard links to a few
JPEG files, so the disk's speed does not count.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.report import markdown_table, progress

WIDTH, HEIGHT, CLASSES = 640, 480, 80
BOXES_PER_IMAGE = 860_000 / 118_000
CORNERS = 30  # of a polygon, as on average in COCO
LINKS_PER_FILE = 10_000

Objects = list[tuple[int, list[float]]]  # (class, [x, y, width, height])


def scenes(count: int, images: Path) -> Iterator[tuple[str, Objects]]:
    """Links each image into `images`, and yields its name and its objects."""
    random = np.random.default_rng(0)
    images.mkdir(parents=True)
    for index in range(count):
        file = images / f"{index:012}.jpg"
        if index % LINKS_PER_FILE == 0:
            noise = random.integers(0, 256, (HEIGHT // 4, WIDTH // 4, 3), np.uint8)
            Image.fromarray(noise).resize((WIDTH, HEIGHT)).save(original := file, quality=90)
        else:
            os.link(original, file)
        boxes = random.uniform(
            (0, 0, 8, 8), (400, 300, 240, 180), (random.poisson(BOXES_PER_IMAGE), 4)
        )
        labels = random.integers(CLASSES, size=len(boxes)).tolist()
        yield file.stem, list(zip(labels, boxes.round(2).tolist(), strict=True))


def write_coco(root: Path, count: int) -> None:
    images = []
    annotations: list[str] = []
    polygon = json.dumps([np.linspace(100, 400, 2 * CORNERS).round(2).tolist()])
    for key, (name, objects) in enumerate(scenes(count, root / "train2017")):
        images.append({"id": key, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT})
        annotations += [
            f'{{"segmentation": {polygon}, "area": {box[2] * box[3]}, "iscrowd": 0, '
            f'"image_id": {key}, "bbox": {box}, "category_id": {label}, "id": {len(annotations)}}}'
            for label, box in objects
        ]
    categories = [{"id": label, "name": f"class {label}"} for label in range(CLASSES)]
    head = json.dumps({"images": images, "categories": categories})[:-1]
    (root / "annotations").mkdir()
    text = f'{head}, "annotations": [{", ".join(annotations)}]}}'
    (root / "annotations" / "instances_train2017.json").write_text(text)


def write_voc(root: Path, count: int) -> None:
    (root / "Annotations").mkdir(parents=True)
    (root / "ImageSets" / "Main").mkdir(parents=True)
    names = []
    for name, objects in scenes(count, root / "JPEGImages"):
        names.append(name)
        rows = (
            f"<object><name>class {label}</name><pose>Unspecified</pose><truncated>0</truncated>"
            f"<difficult>0</difficult><bndbox><xmin>{x:.0f}</xmin><ymin>{y:.0f}</ymin>"
            f"<xmax>{x + width:.0f}</xmax><ymax>{y + height:.0f}</ymax></bndbox></object>\n"
            for label, (x, y, width, height) in objects
        )
        (root / "Annotations" / f"{name}.xml").write_text(
            f"<annotation><filename>{name}.jpg</filename><size><width>{WIDTH}</width>"
            f"<height>{HEIGHT}</height></size>\n{''.join(rows)}</annotation>"
        )
    (root / "ImageSets" / "Main" / "train.txt").write_text("\n".join(names))


def write_yolo(root: Path, count: int) -> None:
    (root / "labels" / "train").mkdir(parents=True)
    for name, objects in scenes(count, root / "images" / "train"):
        rows = (
            f"{label} {(x + width / 2) / WIDTH:.6f} {(y + height / 2) / HEIGHT:.6f} "
            f"{width / WIDTH:.6f} {height / HEIGHT:.6f}\n"
            for label, (x, y, width, height) in objects
        )
        (root / "labels" / "train" / f"{name}.txt").write_text("".join(rows))
    names = [f"class {label}" for label in range(CLASSES)]
    (root / "data.yaml").write_text(f"train: images/train\nnames: {names}\n")


WRITERS = {"COCO": write_coco, "Pascal VOC": write_voc, "YOLO": write_yolo}

# The command's own code, with a checkpoint and so a line of progress after every step.
TRAIN_ONE_STEP = """
import os, sys
from detops.training import run
from detops_cli.__main__ import main
run.SECONDS_BETWEEN_CHECKPOINTS = 0
run.RunFolder.save_checkpoint = lambda *_: os._exit(0)
main(sys.argv[1:])
"""


def cost_of(*arguments: str | Path) -> list[str]:
    """The wall time and the peak memory of a Python process."""
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, *arguments], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"The command failed, with status {os.waitstatus_to_exitcode(status)}.")
    return [f"{time.monotonic() - started:.0f}", f"{usage.ru_maxrss / 2**20:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.datasets", description=__doc__)
    parser.add_argument("--images", type=int, default=118_000, help="default: %(default)s")
    count, rows = parser.parse_args().images, []
    for name, write in WRITERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            progress(f"writing {name}")
            root = Path(scratch, "data")
            # In a child, since the commands would inherit this process's peak memory.
            with ProcessPoolExecutor(1) as pool:
                pool.submit(write, root, count).result()
            train = "train", root, "--model", "ssd", "--out", Path(scratch, "run")
            inspecting = cost_of("-m", "detops_cli", "inspect", root)
            rows.append([name, *inspecting, *cost_of("-c", TRAIN_ONE_STEP, *train)])
    header = "Format", "`inspect`, s", "GiB", "To the first training step, s", "GiB"
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
