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
    height, width, labels = data["logits"].shape
    energy = np.ascontiguousarray(-data["logits"].reshape(-1, labels).T)

    def run() -> Any:
        crf = DenseCRF2D(width, height, labels)
        crf.setUnaryEnergy(energy)
        crf.addPairwiseGaussian(w.GAUSSIAN_STD, w.GAUSSIAN_WEIGHT)
        crf.addPairwiseBilateral(w.BILATERAL_STD, w.COLOR_STD, data["image"], w.BILATERAL_WEIGHT)
        return crf.inference(w.CRF_STEPS)

    return Case(run, lambda result: [np.array(result).T.reshape(height, width, labels)])
