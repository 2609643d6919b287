"""Writes small datasets."""

import io
import json
import struct
import zlib

import numpy as np
from PIL import Image

SIZE = (40, 20)
CAT = ("cat", 4, 2, 20, 10)
DOG = ("dog", 20, 5, 40, 20)


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def encoded(image, format="PNG", orientation=None, **options):
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def png_chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def png_of_16_bits(samples):
    """Pillow writes only grey ones."""
    height, width, channels = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(png_chunk, chunks))


def image(size=SIZE, **options):
    return encoded(Image.new("RGB", size, "teal"), "JPEG", **options)


def voc(*objects, size=SIZE, head="", each=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    lines = ["<annotation>", head]
    if size:
        lines.append("<size><width>{}</width><height>{}</height></size>".format(*size))
    for name, *box in objects:
        corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
        lines.append(f"<object><name>{name}</name>{each}<bndbox>{corners}</bndbox></object>")
    return "\n".join([*lines, "</annotation>"])


def coco(images, /, classes=("cat", "dog"), size=SIZE, each=None, **overrides):
    """`images` maps file names to objects."""
    document = {
        "images": [
            {"id": index, "file_name": name, "width": size[0], "height": size[1]}
            for index, name in enumerate(images)
        ],
        "annotations": [
            {
                "image_id": index,
                "category_id": 1 + classes.index(name),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            | (each or {})
            for index, objects in enumerate(images.values())
            for name, x1, y1, x2, y2 in objects
        ],
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes, 1)],
    }
    return json.dumps(document | overrides, indent=1, ensure_ascii=False)


def yolo(*objects, classes=("cat", "dog")):
    width, height = SIZE
    return "".join(
        f"{classes.index(name)} {(x1 + x2) / 2 / width} {(y1 + y2) / 2 / height} "
        f"{(x2 - x1) / width} {(y2 - y1) / height}\n"
        for name, x1, y1, x2, y2 in objects
    )


def contents(dataset, root):
    """Each image's objects, in the form that the writers take."""
    return {
        sample.path.relative_to(root).as_posix(): [
            (dataset.class_names[label], *box)
            for label, box in zip(sample.labels, sample.boxes.round(3).tolist(), strict=True)
        ]
        for sample in dataset.samples
    }


def kinds(dataset):
    return [problem.kind for problem in dataset.problems]
