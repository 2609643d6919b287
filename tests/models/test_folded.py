"""A convolution with its normalisation folded in."""

import numpy as np
import pytest

from detops.models.folded import FoldedConv
from detops.models.sublayers import dtype_policy


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
@pytest.mark.parametrize("channels", [8, 128])
def test_the_scale_applies_before_the_bias_and_before_an_overflow(channels, policy):
    with dtype_policy(policy):
        conv = FoldedConv(channels, 4, 3, scale=2**-7, initializer="ones")
    conv.bias.assign([1.0] * 4)
    outputs = conv(np.full((2, 3, 3, channels), 64, np.float32)).numpy()
    assert (outputs[:, 1, 1] == 9 * channels / 2 + 1).all()
