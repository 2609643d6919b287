"""How long and how fast a detector trains."""

import math
from dataclasses import dataclass, field

import keras

from detops.arguments import choice, integer, number
from detops.data import Augmentation
from detops.data.tiles import TileSize, check_tile_size

# Fine-tuning needs about this many images shown, however few of them are different.
IMAGES_TO_SHOW = 9000
FEWEST_EPOCHS, MOST_EPOCHS = 12, 100
WARM_UP_SHARE, LONGEST_WARM_UP = 0.06, 500
PRECISIONS = ("float32", "mixed_float16", "mixed_bfloat16")


@dataclass(frozen=True)
class Recipe:
    """The settings of a training run: Adam, with a warm-up and then a cosine decay to zero.

    Attributes:
        epochs: Passes over the dataset. None takes enough to show 9,000 images, from 12 to 100.
        batch_size: Images in a step, over all devices together.
        learning_rate: The rate at the end of the warm-up.
        augmentation: How the images vary, or None.
        seed: Decides the initial weights, the order of the images and their augmentation.
        patience: Stop once the validation mAP has not risen for so many epochs.
        precision: `"float32"`, `"mixed_float16"` or `"mixed_bfloat16"`. None takes Keras's policy.
        tile_size: Learn from tiles of this `(height, width)`, or with False from whole images.
            None takes tiles if the objects would otherwise shrink too far.
    """

    epochs: int | None = None
    batch_size: int = 4
    learning_rate: float = 1e-3
    augmentation: Augmentation | None = field(default_factory=Augmentation)
    seed: int = 0
    patience: int | None = None
    precision: str | None = None
    tile_size: TileSize = None

    def __post_init__(self) -> None:
        if self.epochs is not None:
            integer("epochs", self.epochs, minimum=1)
        integer("batch_size", self.batch_size, minimum=1)
        if not 0 < number("learning_rate", self.learning_rate) < math.inf:
            raise ValueError(f"`learning_rate` must be positive, but it is {self.learning_rate}.")
        if not isinstance(self.augmentation, Augmentation | None):
            raise TypeError(
                f"`augmentation` must be an Augmentation or None, but it is {self.augmentation!r}."
            )
        integer("seed", self.seed, minimum=0)
        if self.patience is not None:
            integer("patience", self.patience, minimum=1)
        if self.precision is not None:
            choice("precision", self.precision, PRECISIONS)
        check_tile_size(self.tile_size)

    def epochs_for(self, images: int) -> int:
        enough = math.ceil(IMAGES_TO_SHOW / images)
        return self.epochs or min(max(enough, FEWEST_EPOCHS), MOST_EPOCHS)

    def optimizer(self, steps: int) -> keras.optimizers.Optimizer:
        """Makes the optimizer of a run of `steps` steps."""
        warm_up = min(int(WARM_UP_SHARE * steps), LONGEST_WARM_UP)
        rate = keras.optimizers.schedules.CosineDecay(
            self.learning_rate / (warm_up + 1),
            decay_steps=steps - warm_up,
            warmup_target=self.learning_rate,
            warmup_steps=warm_up,
        )
        return keras.optimizers.Adam(rate)
