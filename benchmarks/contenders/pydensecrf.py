"""pydensecrf: Krähenbühl and Koltun's own SSE code. It has no threads."""

from importlib.metadata import version
from typing import Any

import numpy as np
from pydensecrf.densecrf import DenseCRF2D

from benchmarks import workloads as w
from benchmarks.contenders import Case


def versions() -> dict[str, str]:
    return {"pydensecrf2": version("pydensecrf2")}


def dense_crf(data: w.Arrays) -> Case:
    *_, height, width, labels = data["logits"].shape
    energies = np.ascontiguousarray(
        -data["logits"].reshape(-1, height * width, labels).swapaxes(1, 2)
    )
    photos = list(zip(energies, data["image"].reshape(-1, height, width, 3), strict=True))

    def refine(energy: np.ndarray, image: np.ndarray) -> Any:
        crf = DenseCRF2D(width, height, labels)
        crf.setUnaryEnergy(energy)
        crf.addPairwiseGaussian(w.GAUSSIAN_STD, w.GAUSSIAN_WEIGHT)
        crf.addPairwiseBilateral(w.BILATERAL_STD, w.COLOR_STD, image, w.BILATERAL_WEIGHT)
        return crf.inference(w.CRF_STEPS)

    def read(results: list[Any]) -> list[np.ndarray]:
        return [np.reshape([np.array(result).T for result in results], data["logits"].shape)]

    return Case(lambda: [refine(*photo) for photo in photos], read)
