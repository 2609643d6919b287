"""Backbones from Keras Applications, keras-hub and users work as they are passed."""

import keras
import numpy as np
import pytest

from detops.models import SSD
from detops.models.other_backbones import adapt

SIZE, ANCHORS = (96, 128), [(20, 20), (60, 60)]
IMAGES = np.random.default_rng(0).uniform(0, 255, (1, *SIZE, 3)).astype("float32")
APPS = keras.applications


def strided(images):
    """Maps with the strides 4, 8, 16 and 32."""
    maps = [keras.layers.Conv2D(4, 4, strides=4)(images)]
    for _ in range(3):
        maps.append(keras.layers.Conv2D(4, 3, strides=2, padding="same")(maps[-1]))
    return maps


def grids(model):
    return [level.grid for level in model._levels]


@pytest.mark.parametrize(
    ("make", "module"),
    [
        (APPS.MobileNet, APPS.mobilenet),
        (APPS.VGG16, APPS.vgg16),
        *(
            pytest.param(*pair, marks=pytest.mark.sweep)
            for pair in [
                (APPS.ResNet50, APPS.resnet),
                (APPS.ResNet50V2, APPS.resnet_v2),
                (APPS.DenseNet121, APPS.densenet),
                (APPS.MobileNetV2, APPS.mobilenet_v2),
                (APPS.MobileNetV3Small, APPS.mobilenet_v3),
                (APPS.EfficientNetB0, APPS.efficientnet),
                (APPS.Xception, APPS.xception),
                (APPS.InceptionV3, APPS.inception_v3),
                (APPS.InceptionResNetV2, APPS.inception_resnet_v2),
                (APPS.NASNetMobile, APPS.nasnet),
            ]
        ),
    ],
)
def test_an_application_gets_its_own_preprocessing_and_finer_maps(make, module):
    # Inception does not pad, so a small image leaves its last map too few cells to be used.
    images = np.tile(IMAGES, (1, 3, 2, 1)) if "Inception" in make.__name__ else IMAGES
    size = images.shape[1:3]
    application = make(include_top=False, weights=None, input_shape=(*size, 3))
    maps = adapt(application, size, ANCHORS)(images)
    assert [round(np.log2(size[1] / x.shape[2])) for x in maps][:2] == [3, 4]
    expected = application(module.preprocess_input(images.copy()))
    np.testing.assert_allclose(maps[-1], expected, atol=1e-4 * np.abs(expected).max())


def test_a_users_own_preprocessing_is_not_repeated():
    images = keras.Input((*SIZE, 3))
    base = APPS.MobileNet(input_tensor=images / 127.5 - 1, include_top=False, weights=None)
    backbone = keras.Model(images, [base.get_layer("conv_pw_5_relu").output, base.output])
    assert adapt(backbone, SIZE, ANCHORS) is backbone


def test_a_keras_hub_pyramid_is_used_on_normalised_images(tmp_path):
    images = keras.Input((None, None, 3))
    maps = strided(images)
    backbone = keras.Model(images, maps[-1])
    backbone.pyramid_outputs = {f"P{level}": x for level, x in enumerate(maps, 2)}
    model = SSD(["a"], image_size=SIZE, anchor_sizes=ANCHORS, backbone=backbone)
    assert grids(model) == [(12, 16), (6, 8), (3, 4)]
    expected = backbone((IMAGES / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])
    model.save(tmp_path / "model.keras")
    for one in (model, keras.saving.load_model(tmp_path / "model.keras")):
        np.testing.assert_allclose(one.backbone(IMAGES)[-1], expected, atol=1e-4)


def test_coarse_maps_are_refined_or_refused_but_a_stored_model_keeps_them():
    images = keras.Input((None, None, 3))
    coarse = keras.Model(images, strided(images)[-1])
    model = SSD(["a"], image_size=SIZE, anchor_sizes=ANCHORS, backbone=coarse)
    assert grids(model) == [(12, 16), (6, 8), (3, 4)]
    assert SSD(["a"], image_size=SIZE, anchor_sizes=[(80, 80)], backbone=coarse).backbone is coarse
    stored = model.get_config() | {"backbone": keras.saving.serialize_keras_object(coarse)}
    assert grids(SSD.from_config(stored)) == [(3, 4)]
    with pytest.raises(ValueError, match="every 32 pixels, which is too coarse for anchors of 20"):
        SSD(["a"], image_size=SIZE, anchor_sizes=ANCHORS, backbone=keras.layers.MaxPool2D(32))


def test_a_backbone_of_a_fixed_size_decides_the_input(shapes):
    images = keras.Input((*SIZE, 3))
    backbone = keras.Model(images, strided(images)[1:])
    assert SSD.for_dataset(shapes, backbone=backbone).image_size == SIZE
    with pytest.raises(ValueError, match=r"takes images of \(96, 128\), but `image_size` is"):
        SSD(["a"], backbone=backbone)
