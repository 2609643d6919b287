"""ImageNet weights for the ResNets, from timm's files."""

import importlib
import os
from pathlib import Path
from types import ModuleType

import numpy as np

from detops.arguments import choice
from detops.models.resnet import ResNet

DEPTHS = {"resnet18": 18, "resnet50": 50}
FILE_NAME = "model.safetensors"
EPSILON = 1e-5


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
    if weights is None:
        return ResNet(depth, stages=stages, deformable=deformable)
    path = _download(f"timm/{name}.a1_in1k") if weights == "imagenet" else _find(Path(weights))
    backbone = ResNet(depth, stages=stages, frozen_stages=1, deformable=deformable)
    load_timm_weights(backbone, path)
    return backbone


def load_timm_weights(backbone: ResNet, path: Path) -> None:
    """Fills `backbone` from a safetensors file, folding each batch normalisation."""
    try:
        tensors = _optional("safetensors.numpy").load_file(path)
    except (_optional("safetensors").SafetensorError, TypeError) as error:
        raise ValueError(f"{path} cannot be read as safetensors: {error}") from error

    def tensor(name: str, shape: tuple[int, ...]) -> np.ndarray:
        found = tensors[name].shape if name in tensors else "missing"
        if found != shape:
            raise ValueError(
                f"{path} does not hold a ResNet-{backbone.depth}: "
                f"{name} should have shape {shape}, but it is {found}."
            )
        return tensors[name].astype(np.float32)

    for conv_name, norm_name, conv in backbone.named_convs():
        rows, cols, channels, filters = conv.kernel.shape
        kernel = tensor(f"{conv_name}.weight", (filters, channels, rows, cols))
        gain, bias, mean, variance = (
            tensor(f"{norm_name}.{part}", (filters,))
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale = gain / np.sqrt(variance + EPSILON)
        conv.kernel.assign(kernel.transpose(2, 3, 1, 0))
        conv.scale.assign(scale)
        conv.bias.assign(bias - mean * scale)


def _find(path: Path) -> Path:
    file = path / FILE_NAME if path.is_dir() else path
    if not file.is_file():
        raise FileNotFoundError(f"There are no backbone weights at {file}.")
    return file


def _download(repository: str) -> Path:
    hub = _optional("huggingface_hub")
    cached = hub.try_to_load_from_cache(repository, FILE_NAME)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hub.hf_hub_download(repository, FILE_NAME))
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
