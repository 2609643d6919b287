"""What a detector knows of the images that it learned from."""

from typing import NamedTuple


class TrainingImages(NamedTuple):
    """`training.train` leaves this in a model, for `evaluate` and `Predictor`.

    Attributes:
        fingerprints: Those of the images' files, joined.
        view_size: The usual `(height, width)` of what was stretched to the model's input.
        largest_area: The pixels of the largest such view.
        tiled: Whether the views were tiles, and not whole images.
        also_whole: Whether whole images were shown too, for objects that no tile holds.
    """

    fingerprints: str
    view_size: tuple[int, int]
    largest_area: int
    tiled: bool
    also_whole: bool = False
