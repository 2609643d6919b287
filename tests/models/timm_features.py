"""Compares the backbones' features with timm's own. Needs `pip install timm`, and the Hub.

python -m tests.models.timm_features IMAGE...
"""

import sys

import numpy as np
import timm
import torch

from detops.data import load_picture
from detops.models import make_backbone
from detops.models.pretrained import DEPTHS, ON_THE_HUB

TOLERANCE = 1e-4


def timm_features(name, pixels):
    model = timm.create_model(
        ON_THE_HUB[name][0].removeprefix("timm/"),
        pretrained=True,
        features_only=True,
        out_indices=(2, 3, 4),
    ).eval()
    if name not in DEPTHS:  # Ours ends before the last convolution, which widens for a classifier.
        model.blocks[-1] = torch.nn.Sequential()
    images = (pixels[None] / 255 - model.pretrained_cfg["mean"]) / model.pretrained_cfg["std"]
    with torch.no_grad():
        maps = model(torch.tensor(images).float().permute(0, 3, 1, 2))
    return [features.permute(0, 2, 3, 1).numpy() for features in maps]


def relative_errors(name, deformable, pixels):
    """Returns each map's largest difference, as a share of its largest value."""
    found = make_backbone(name, deformable=deformable)(pixels[None].astype(np.float32))
    for ours, theirs in zip(found, timm_features(name, pixels), strict=True):
        assert ours.shape == theirs.shape
        yield np.abs(ours - theirs).max() / np.abs(theirs).max()


if __name__ == "__main__":
    for path in sys.argv[1:]:
        for name in ON_THE_HUB:
            for deformable in (False, True) if name in DEPTHS else (False,):
                errors = list(relative_errors(name, deformable, load_picture(path)))
                print(path, name, f"{deformable=}", *(f"{error:.1e}" for error in errors))
                assert max(errors) < TOLERANCE
