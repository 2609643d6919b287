"""The model that `detect` and `evaluate` are given: a Keras one, or an export."""

from pathlib import Path

from detops import training
from detops.models import Detector
from detops.training.exported import find_export


def load(path: Path, runtime: str | None) -> Detector | training.ExportedDetector:
    if find_export(path):
        return training.ExportedDetector(path, runtime)
    if runtime:
        raise ValueError(f"--runtime is for an exported file, but the model is {path}")
    return training.load_detector(path)
