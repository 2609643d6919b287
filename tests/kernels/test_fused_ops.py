"""Raw ops that do the work of several others, beside those others."""

import numpy as np
import pytest

from tests.cases import samples
from tests.cases.calls import HALF_TYPES, Reference, assert_same_bits, tolerance, upstream_for
from tests.cases.vectors import assert_close
from tests.kernels.driver import Kernels, dense_crf_in_steps, on_backends
from tests.kernels.raw_calls import good_calls
from tests.references import CRFKernel
from tests.references.lattice import POWERS

pytestmark = on_backends()


@pytest.mark.parametrize("normalize", POWERS)
@pytest.mark.parametrize("labels", [2, 21, 35])
@pytest.mark.sweep(but_every=5)
def test_a_crf_is_its_steps(kernels, labels, normalize):
    call = samples.crf(shape=(2, 9, 11), labels=labels).with_entry("logits", np.s_[0, 1], 0)
    scaling = [CRFKernel(3.0, 50.0, 0.3, normalize), CRFKernel(9.0, weight=-0.2)]
    for terms in (scaling, [*call["kernels"], *scaling]):
        varied = call.replace(kernels=terms, iterations=3)
        want = Reference().forward(varied)
        # Pixels that rule out every label count as zeros.
        varied = varied.with_entry("logits", np.s_[0, 1], -np.inf)
        assert_close(kernels.forward(varied), want, tolerance(call))
        if terms is scaling:
            assert_close(
                dense_crf_in_steps(kernels.run, None, **varied.arguments), want, tolerance(call)
            )


def test_both_gradients_are_those_of_the_separate_ops(kernels):
    run = Kernels(kernels.backend, deterministic=True).run
    for arguments in good_calls()["RoiSampleJointGrad"]:
        to_features, to_offsets = run("RoiSampleJointGrad", **arguments)
        assert_same_bits(to_features, run("RoiSampleGrad", **arguments))
        assert_same_bits(to_offsets, run("RoiSampleOffsetsGrad", **arguments))


def _channels_first(array):
    return np.moveaxis(array, -1, 1).copy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, *HALF_TYPES], ids=np.dtype)
@pytest.mark.parametrize(("depth", "output_size"), [(1, 1), (19, (2, 3)), (64, 4), (139, 7)])
@pytest.mark.parametrize("op", ["roi_pool", "roi_align", "rotated_roi_align"])
@pytest.mark.sweep(but_every=5)
def test_channels_first_pooling(kernels, op, depth, output_size, dtype):
    options = {"method": "bilinear"} if op == "roi_pool" else {}
    call = samples.pooling(op, depth=depth, output_size=output_size, **options).astype(dtype)
    first = call.replace(features=_channels_first(call["features"]), channels_first=True)
    pooled = kernels.forward(call)
    assert_same_bits(kernels.forward(first), _channels_first(pooled))
    upstream = upstream_for(pooled)
    got = kernels.gradients(first, _channels_first(upstream))["features"]
    want = Reference().gradients(call, upstream)["features"]
    assert_close(got, _channels_first(want), tolerance(call))


@pytest.mark.parametrize("name", ["psroi_pool", "deformable_pool"])
def test_channels_first_refuses_groups(kernels, name):
    call = samples.POOLING[name]
    first = call.replace(features=_channels_first(call["features"]), channels_first=True)
    with pytest.raises(ValueError, match=r"`channels_first` needs one group.* 4 groups"):
        kernels.forward(first)
