"""What an exported detector says of itself, so that a client can feed it and read it."""

import json
from typing import Any, NamedTuple, Self

import numpy as np

from detops._images import RESIZE_RULE, TILE_OVERLAP
from detops.models.detector import Detector
from detops.models.training_images import TrainingImages

FILE = "detops.json"
VERSION = 1
MOST_TILE_OVERLAP = 0.5


class Description(NamedTuple):
    """A detector's settings, by the detector's own names. Sizes are `(height, width)`.

    Attributes:
        resize: How an image or a tile is brought to `image_size`.
        tile_size: The pixels of the tiles that it learned from, or None for whole images.
        tile_overlap: The least share of a tile that the next one should repeat.
    """

    class_names: tuple[str, ...]
    image_size: tuple[int, int]
    resize: str
    tile_size: tuple[int, int] | None
    tile_overlap: float
    class_thresholds: tuple[float, ...] | None
    max_detections: int
    score_threshold: float
    iou_threshold: float
    voting_threshold: float | None
    training_images: TrainingImages | None

    def to_json(self) -> str:
        learned = self.training_images and self.training_images._asdict()
        fields = {"version": VERSION, **self._asdict(), "training_images": learned}
        return json.dumps(fields, indent=1, default=lambda x: np.asarray(x).tolist())

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        def with_tuples(fields: dict) -> dict:
            return {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}

        fields = json.loads(text, object_hook=with_tuples)
        try:
            if (version := fields["version"]) != VERSION:
                raise ValueError(f"Its {FILE} is of version {version}, which needs a newer detops.")
            if learned := fields["training_images"]:
                fields["training_images"] = TrainingImages(
                    *map(learned.get, TrainingImages._fields)
                )
            return cls(*(fields[name] for name in cls._fields))
        except KeyError as missing:
            raise ValueError(f"Its {FILE} lacks {missing}.") from None


def describe(detector: Detector) -> Description:
    learned = detector.training_images
    # Enough for the largest anchor to lie whole in some tile.
    largest = np.divide(detector.anchor_sizes, detector.image_size).max()
    derived: dict[str, Any] = {
        "resize": RESIZE_RULE,
        "tile_size": learned.view_size if learned and learned.tiled else None,
        "tile_overlap": float(np.clip(1.2 * largest, TILE_OVERLAP, MOST_TILE_OVERLAP)),
    }
    own = {name: getattr(detector, name) for name in Description._fields if name not in derived}
    return Description(**own | derived)
