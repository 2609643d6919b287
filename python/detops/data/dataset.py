"""A dataset in memory: where its images are and what is in them."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detops.data.images import load_picture
from detops.data.problems import FileError, Kind, Problem, printable, refuse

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
        counts = Counter(label for sample in self.samples for label in sample.labels.tolist())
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

    def image_problems(self) -> list[Problem]:
        """Decodes every image, and returns what is wrong with those that fail."""
        with ThreadPoolExecutor(_DECODING_THREADS) as pool:
            return [problem for problem in pool.map(_try_image, self.samples) if problem]

    def require_pictures(self) -> None:
        """Raises ValueError, naming the file, if an image is missing or cannot be decoded."""
        refuse(self.image_problems())


def _try_image(sample: Sample) -> Problem | None:
    try:
        load_picture(sample.path, at_least=(1, 1))
    except FileError as error:
        return error.problem
    return None
