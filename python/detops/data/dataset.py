"""A dataset in memory: where its images are and what is in them."""

import itertools
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detops.data.images import ends_whole, load_picture
from detops.data.problems import FileError, Kind, Problem, printable, refuse
from detops.data.progress import with_progress

MOST_DECODED_QUICKLY = 10_000

_DECODING_THREADS = 4


@dataclass(frozen=True, eq=False)
class Sample:
    """One image and its objects. Sizes and boxes are in pixels of the upright image."""

    path: Path
    width: int
    height: int
    boxes: np.ndarray  # float32 [N, 4], each (x1, y1, x2, y2)
    labels: np.ndarray  # int32 [N], indices into the dataset's class_names
    crowd: np.ndarray  # bool [N]
    difficult: np.ndarray  # bool [N]
    read_masks: Callable[[], np.ndarray] | None = None  # if every box has a mask

    def masks(self) -> np.ndarray:
        """Reads each box's instance mask: bool `(N, height, width)`.

        Raises:
            ValueError: A box has no mask, or its mask is broken.
        """
        self.require_masks()
        return (
            self.read_masks() if self.read_masks else np.zeros((0, self.height, self.width), bool)
        )

    def require_masks(self) -> None:
        if len(self.boxes) and not self.read_masks:
            cause = "a box has no mask; those come from COCO's `segmentation` or YOLO's polygons"
            raise FileError(Problem(Kind.BROKEN_FILE, self.path, cause))


@dataclass(frozen=True)
class Dataset:
    """Labelled images. `dataclasses.replace(dataset, samples=...)` makes a subset."""

    samples: tuple[Sample, ...]
    class_names: tuple[str, ...]
    problems: tuple[Problem, ...] = ()
    format: str = "custom"
    splits: tuple[str, ...] = ()  # all that the folder has, whichever one was read

    def class_counts(self) -> dict[str, int]:
        """The number of boxes of each class."""
        counts = Counter(itertools.chain.from_iterable(x.labels.tolist() for x in self.samples))
        return {name: counts[label] for label, name in enumerate(self.class_names)}

    def summary(self, examples: int | None = 3) -> str:
        """Counts, then up to `examples` problems of each kind (`None`: all of them)."""
        counts = self.class_counts()
        used = {name: count for name, count in counts.items() if count}
        lines = [f"{self.format}: images {len(self.samples)}, boxes {sum(used.values())}"]
        if used:
            lines.append("classes: " + ", ".join(f"{name} {n}" for name, n in used.items()))
        if len(used) < len(counts):
            lines.append(f"classes without boxes: {len(counts) - len(used)}")
        for kind in Kind:
            if problems := [problem for problem in self.problems if problem.kind is kind]:
                shown = problems[:examples]
                lines.append(f"{kind}: {len(problems)}")
                lines += [f"  {problem}" for problem in shown]
                if len(shown) < len(problems):
                    lines.append(f"  and {len(problems) - len(shown)} more")
        return "\n".join(map(printable, lines))

    def image_problems(self, *, quick: bool = False) -> list[Problem]:
        """Decodes every image, and returns what is wrong with those that fail.

        With `quick`, of more than 10,000 images only those are decoded whose header was broken or
        whose file does not end as a whole JPEG or PNG does.
        """
        samples = list(self.samples)
        if quick and len(samples) > MOST_DECODED_QUICKLY:
            broken = {x.file for x in self.problems if x.kind is Kind.BROKEN_IMAGE}
            samples = [
                sample
                for sample in with_progress(samples, "checking images")
                if not ends_whole(sample.path) or sample.path in broken
            ]
        pool = ThreadPoolExecutor(_DECODING_THREADS)
        try:
            results = with_progress(pool.map(_try_image, samples), "decoding images", len(samples))
            return [problem for problem in results if problem]
        finally:
            pool.shutdown(cancel_futures=True)  # Or Ctrl-C would wait for all the rest.

    def require_pictures(self, *, quick: bool = False) -> None:
        """Raises ValueError, naming the file, if `image_problems` finds any."""
        refuse(self.image_problems(quick=quick))


def _try_image(sample: Sample) -> Problem | None:
    try:
        load_picture(sample.path, at_least=(1, 1))
    except FileError as error:
        return error.problem
    return None
