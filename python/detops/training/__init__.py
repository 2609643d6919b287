"""Training runs that resume, and what is done with their models: scoring, detecting, drawing.

Needs the `train` extra.
"""

from detops.training.callbacks import MeanAveragePrecision
from detops.training.drawing import draw
from detops.training.evaluation import evaluate
from detops.training.exported import ExportedDetector
from detops.training.found import Found
from detops.training.prediction import Predictor, load_detector
from detops.training.recipe import Recipe
from detops.training.run import train
from detops.training.splitting import read_for_training

__all__ = [
    "ExportedDetector",
    "Found",
    "MeanAveragePrecision",
    "Predictor",
    "Recipe",
    "draw",
    "evaluate",
    "load_detector",
    "read_for_training",
    "train",
]
