"""ImageNet weights for our backbones, from timm's files."""

import importlib
import os
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType

import numpy as np

from detops.arguments import choice, refuse_unused
from detops.models.folded import FoldedBackbone
from detops.models.mobilenet import MobileNetV3
from detops.models.resnet import ResNet

# Each backbone's repository on the Hugging Face Hub, and the revision that is fetched.
ON_THE_HUB = {
    "resnet18": ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
    "resnet50": ("timm/resnet50.a1_in1k", "767268603ca0cb0bfe326fa87277f19c419566ef"),
    "mobilenetv3": (
        "timm/mobilenetv3_large_100.ra_in1k",
        "96f46a1c52932f27492dff66c72378eb99b443a7",
    ),
}
DEPTHS = {"resnet18": 18, "resnet50": 50}
FILE_NAME = "model.safetensors"
EPSILON = 1e-5
# For ImageNet weights. A run that began with another default sets it while it resumes.
DEFAULT_BACKBONE = ContextVar("DEFAULT_BACKBONE", default="mobilenetv3")


def default_backbone(weights: str | os.PathLike[str] | None, deformable: bool) -> str:
    """MobileNetV3 learns more in a given time, but needs trained weights and does not deform."""
    if deformable or weights is None:
        return "resnet18"
    if weights == "imagenet":
        return DEFAULT_BACKBONE.get()
    return "mobilenetv3" if "conv_stem.weight" in _read(_file_of(weights)) else "resnet18"


def make_backbone(
    name: str,
    weights: str | os.PathLike[str] | None = "imagenet",
    *,
    stages: int = 4,
    deformable: bool = False,
) -> FoldedBackbone:
    """Makes `"mobilenetv3"`, or else what `make_resnet` does. The other arguments are the same."""
    if choice("backbone", name, ON_THE_HUB) in DEPTHS:
        return make_resnet(name, weights, stages=stages, deformable=deformable)
    refuse_unused(f"on {name}", deformable_convolution=(deformable, False))
    backbone = MobileNetV3(stages=stages, frozen_stages=int(weights is not None))
    if weights is not None:
        load_timm_weights(backbone, _locate(name, weights))
    return backbone


def make_resnet(
    name: str = "resnet18",
    weights: str | os.PathLike[str] | None = "imagenet",
    *,
    stages: int = 4,
    deformable: bool = False,
) -> ResNet:
    """Makes a `ResNet` to fine-tune. With given weights, the stem and first stage are frozen.

    Args:
        name: `"resnet18"` or `"resnet50"`.
        weights: `"imagenet"` for `timm/<name>.a1_in1k` from the Hugging Face Hub; a safetensors
            file with timm's names, or a folder with a `model.safetensors`; None for random ones.
        stages: As for `ResNet`.
        deformable: As for `ResNet`.
    """
    depth = DEPTHS[choice("backbone", name, DEPTHS)]
    backbone = ResNet(
        depth, stages=stages, frozen_stages=int(weights is not None), deformable=deformable
    )
    if weights is not None:
        load_timm_weights(backbone, _locate(name, weights))
    return backbone


def load_timm_weights(backbone: FoldedBackbone, path: Path) -> None:
    """Fills `backbone` from a safetensors file, folding each batch normalisation."""
    tensors = _read(path)

    def tensor(name: str, shape: tuple[int, ...]) -> np.ndarray:
        found = tensors[name].shape if name in tensors else "missing"
        if found != shape:
            title = f"ResNet-{backbone.depth}" if isinstance(backbone, ResNet) else "MobileNetV3"
            raise ValueError(
                f"{path} does not hold a {title}: "
                f"{name} should have shape {shape}, but it is {found}."
            )
        return tensors[name].astype(np.float32)

    for conv_name, norm_name, conv in backbone.named_convs():
        rows, cols, channels, filters = conv.kernel.shape
        kernel = tensor(f"{conv_name}.weight", (filters, channels, rows, cols))
        conv.kernel.assign(kernel.transpose(2, 3, 1, 0))
        if norm_name is None:
            conv.bias.assign(tensor(f"{conv_name}.bias", (filters,)))
            continue
        gain, bias, mean, variance = (
            tensor(f"{norm_name}.{part}", (filters,))
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + EPSILON)
        conv.scale.assign(scale)
        conv.bias.assign(bias - mean * scale)


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        return _optional("safetensors.numpy").load_file(path)
    except (_optional("safetensors").SafetensorError, TypeError) as error:
        raise ValueError(f"{path} cannot be read as safetensors: {error}") from error


def _locate(name: str, weights: str | os.PathLike[str]) -> Path:
    return _download(*ON_THE_HUB[name]) if weights == "imagenet" else _file_of(weights)


def _file_of(weights: str | os.PathLike[str]) -> Path:
    file = Path(weights, FILE_NAME) if os.path.isdir(weights) else Path(weights)
    if not file.is_file():
        raise FileNotFoundError(f"There are no backbone weights at {file}.")
    return file


def _download(repository: str, revision: str) -> Path:
    hub = _optional("huggingface_hub")
    cached = hub.try_to_load_from_cache(repository, FILE_NAME, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hub.hf_hub_download(repository, FILE_NAME, revision=revision))
    except Exception as error:  # The client lets its HTTP library's own errors through.
        raise OSError(
            f"Could not fetch {repository} from the Hugging Face Hub ({type(error).__name__}). "
            f"Give as the weights a folder that holds its {FILE_NAME}, or use random weights."
        ) from error


def _optional(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"Pretrained weights need {error.name}, which the `train` extra of detops installs."
        ) from error
