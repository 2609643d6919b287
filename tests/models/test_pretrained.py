import sys
import types

import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file

from detops.models import SSD, MobileNetV3, ResNet, make_resnet
from detops.models.pretrained import load_timm_weights


def timm_weights(backbone):
    """Random values under timm's names. Some variances are zero, as in the real files."""
    random, tensors = np.random.default_rng(0), {}
    for conv, norm, layer in backbone.named_convs():
        shape = layer.kernel.shape[::-1]
        tensors[f"{conv}.weight"] = random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        if norm is None:
            tensors[f"{conv}.bias"] = random.uniform(0.2, 1, shape[0])
            continue
        for part in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{part}"] = random.uniform(0.2, 1, shape[0])
        tensors[f"{norm}.running_var"][0], tensors[f"{norm}.weight"][0] = 0, 3e-3
    return {name: values.astype(np.float32) for name, values in tensors.items()}


def unfolded_resnet18(tensors, images):
    """The stages 2 to 4 as PyTorch defines them, read by name."""

    def pad(maps, margin):
        return np.pad(maps, [(0, 0), (margin, margin), (margin, margin), (0, 0)])

    def conv(maps, name, norm, stride=1):
        kernel = tensors[f"{name}.weight"].transpose(2, 3, 1, 0)
        maps = tf.nn.conv2d(pad(maps, len(kernel) // 2), kernel, stride, "VALID")
        parts = (tensors[f"{norm}.{p}"] for p in ("running_mean", "running_var", "bias", "weight"))
        return tf.nn.batch_normalization(maps, *parts, 1e-5)

    maps = np.float32((images / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    maps = tf.nn.max_pool2d(pad(tf.nn.relu(conv(maps, "conv1", "bn1", 2)), 1), 3, 2, "VALID")
    for stage in (1, 2, 3, 4):
        for at, stride in ((f"layer{stage}.0", min(stage, 2)), (f"layer{stage}.1", 1)):
            branch = tf.nn.relu(conv(maps, f"{at}.conv1", f"{at}.bn1", stride))
            if stride == 2:
                maps = conv(maps, f"{at}.downsample.0", f"{at}.downsample.1", stride)
            maps = tf.nn.relu(maps + conv(branch, f"{at}.conv2", f"{at}.bn2"))
        if stage > 1:
            yield maps


@pytest.mark.parametrize("deformable", [False, True])
def test_folded_weights_give_the_features_of_batch_normalisation(tmp_path, deformable):
    backbone = ResNet(18, width=4, deformable=deformable)
    tensors = timm_weights(backbone)
    save_file(tensors, tmp_path / "weights")
    load_timm_weights(backbone, tmp_path / "weights")
    images = np.random.default_rng(1).uniform(0, 255, (2, 64, 75, 3)).astype(np.float32)
    for found, expected in zip(backbone(images), unfolded_resnet18(tensors, images), strict=True):
        assert np.std(expected) > 0.1
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_folder_of_weights_is_checked_and_freezes_the_first_stage(tmp_path):
    tensors = timm_weights(ResNet(18, stages=2))
    save_file(tensors, tmp_path / "model.safetensors")
    backbone = make_resnet("resnet18", tmp_path, stages=2)
    np.testing.assert_array_equal(
        backbone.stem.kernel.numpy(), tensors["conv1.weight"].transpose(2, 3, 1, 0)
    )
    trained = {name[:6] for name, _, conv in backbone.named_convs() if conv.trainable_weights}
    assert trained == {"layer2"}
    with pytest.raises(ValueError, match=r"ResNet-50: layer1\.0\.conv1\.weight should have shape"):
        make_resnet("resnet50", tmp_path, stages=2)


@pytest.mark.parametrize("kind", [ResNet, MobileNetV3])
def test_the_default_backbone_is_the_one_that_the_weights_are_for(tmp_path, kind):
    save_file(timm_weights(kind(stages=3)), tmp_path / "model.safetensors")
    assert type(SSD(["a"], image_size=32, weights=tmp_path).backbone) is kind


def test_a_failed_download_names_the_alternatives(monkeypatch):
    def refuse(*arguments, revision):
        assert len(revision) == 40
        raise RuntimeError("no route")

    hub = types.SimpleNamespace(
        try_to_load_from_cache=lambda *_, revision: None, hf_hub_download=refuse
    )
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    with pytest.raises(OSError, match=r"timm/resnet18\.a1_in1k.*folder.*random weights"):
        make_resnet()
