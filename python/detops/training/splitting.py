"""Which of a dataset's images a run learns from, and which it is judged on."""

import dataclasses
import os
from collections.abc import Callable

import numpy as np

from detops.data import Dataset
from detops.data.names import role_of
from detops.data.problems import printable
from detops.data.reading import Reader
from detops.training.progress import to_stderr

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 500
# With fewer images than this, none can be spared.
FEWEST_TO_DIVIDE = 20


def read_for_training(
    path: str | os.PathLike[str],
    split: str | None = None,
    validation_split: str | None = None,
    *,
    report: Callable[[str], None] = to_stderr,
) -> tuple[Dataset, Dataset | None]:
    """Reads the images to train on and those to validate on.

    A test split is chosen only if there is no other.

    Args:
        path: As for `detops.data.read`.
        split: What to train on. None takes `train` or `trainval`, or all if there are no splits.
        validation_split: None takes `val`. If there is none, and `split` is None too, a tenth of
            the images is held out.
        report: Receives the choices made, and the datasets' summaries.
    """
    reader = Reader(path)
    known = reader.splits
    trained = split or training_split(reader)
    if trained is None and len(known) > 1:
        raise ValueError(printable(f"Name the split of {path} to train on: {', '.join(known)}."))
    dataset = reader.read(trained)
    report(f"{printable(trained or 'all')}: {dataset.summary()}")

    # A lone split is what is trained on, whatever it is called.
    validation_split = validation_split or (_with_role(known, "val") if len(known) > 1 else None)
    if validation_split is not None:
        validation = reader.read(validation_split, dataset.class_names)
        report(f"{printable(validation_split)}: {validation.summary()}")
        return dataset, validation
    if split is None and len(dataset.samples) >= FEWEST_TO_DIVIDE:
        dataset, validation = _hold_out(dataset)
        report(f"holding out {len(validation.samples)} images for validation")
        return dataset, validation
    report("there is no validation split, so no mAP will be shown")
    return dataset, None


def training_split(reader: Reader) -> str | None:
    return _with_role(reader.splits, "train") or _with_role(reader.splits, "trainval")


def evaluation_split(reader: Reader) -> str | None:
    """Returns the test split, or else the validation split; None stands for everything.

    A test split without boxes is passed over, as many are published without.
    """
    known = reader.splits
    test = _with_role(known, "test")
    if test is not None and any(reader.read(test).class_counts().values()):
        return test
    return _with_role(known, "val")


def _with_role(known: tuple[str, ...], role: str) -> str | None:
    alike = [name for name in known if role_of(name) == role]
    if role in alike:
        return role
    return alike[0] if len(alike) == 1 else None


def _hold_out(dataset: Dataset) -> tuple[Dataset, Dataset]:
    total = len(dataset.samples)
    count = min(round(HELD_OUT_SHARE * total), MOST_HELD_OUT)
    held = set(np.random.default_rng(0).permutation(total)[:count].tolist())

    def part(held_out: bool) -> Dataset:
        samples = (s for index, s in enumerate(dataset.samples) if (index in held) == held_out)
        return dataclasses.replace(dataset, samples=tuple(samples))

    return part(False), part(True)
