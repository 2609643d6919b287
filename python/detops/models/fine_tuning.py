"""Starting a detector from the weights of a trained one."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np

# Columns of the predictions that come before the classes': the box, and the background.
SHARED_COLUMNS = 5


def copy_weights(
    sources: Sequence[keras.Variable],
    targets: Sequence[keras.Variable],
    source_classes: Sequence[str],
    target_classes: Sequence[str],
    class_weights: Mapping[int, int],
) -> None:
    """Copies each weight. Classes are matched by name, and new ones keep their initial weights.

    Args:
        sources: The trained model's weights.
        targets: Those of a model that differs from it in its classes alone.
        source_classes: The trained model's.
        target_classes: The new model's.
        class_weights: By their `id`, the `targets` that have an axis of columns, and how many
            values follow each entry of that axis.
    """
    source_of = {name: label for label, name in enumerate(source_classes)}
    shared = {label: source_of[x] for label, x in enumerate(target_classes) if x in source_of}
    to, source = (
        [*range(SHARED_COLUMNS), *(SHARED_COLUMNS + label for label in labels)]
        for labels in (shared.keys(), shared.values())
    )
    for old, new in zip(sources, targets, strict=True):
        if (inner := class_weights.get(id(new))) is None:
            new.assign(old.numpy())
            continue
        columns = np.array(new.numpy()).reshape(-1, SHARED_COLUMNS + len(target_classes), inner)
        columns[:, to] = old.numpy().reshape(len(columns), -1, inner)[:, source]
        new.assign(columns.reshape(new.shape))
