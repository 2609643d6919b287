"""Properties that any implementation of a differentiable op must have."""

import numpy as np

from tests.cases.calls import Reference, upstream_for
from tests.cases.vectors import assert_close


def signal(call):
    """The argument in which an op is linear, or piecewise linear."""
    return next(iter(call.activations))


def in_float64(call):
    wide = call.tensors.keys() & {"positions", "image"}
    return call.astype(np.float64).replace(**{name: call[name].astype(np.float64) for name in wide})


def finite_difference(function, call, name):
    """Returns a seeded direction for one argument, and `function`'s derivative along it."""
    step, direction = 1e-6, np.random.default_rng(1).normal(size=call[name].shape)
    ahead, behind = (call.replace(**{name: call[name] + s * direction}) for s in (step, -step))
    return direction, (function(ahead) - function(behind)) / (2 * step)


def assert_gradients_match_finite_differences(implementation, call):
    call = in_float64(call)
    upstream = upstream_for(implementation.forward(call))
    for name, gradient in implementation.gradients(call, upstream).items():
        direction, slope = finite_difference(implementation.forward, call, name)
        want = np.vdot(upstream, slope)
        assert abs(want) > 1e-4, f"{name} does not move the output"
        assert_close(np.vdot(gradient, direction), want, 1e-6, name)


def _assert_spreads(function, reference, array, value):
    """`value` in one entry reaches all that depends on it, and no other image or channel."""
    clean = reference(array)
    for entry in np.ndindex(array.shape):
        poisoned = array.copy()
        poisoned[entry] = 1e6
        dependent = np.abs(reference(poisoned) - clean) > 1e-3
        if dependent.any():
            break
    assert dependent.any()

    poisoned[entry] = value
    with np.errstate(invalid="ignore"):
        got = function(poisoned)
        poisoned[entry[0], ..., entry[-1]] = np.nan
        apart = ~np.isnan(reference(poisoned))
    assert not np.isfinite(got[dependent]).any()
    assert apart.any()
    assert_close(got[apart], clean[apart], 1e-4)


def assert_flows_forward(implementation, call, value):
    def forward(by):
        return lambda array: by.forward(call.replace(**{signal(call): array}))

    _assert_spreads(forward(implementation), forward(Reference()), call[signal(call)], value)


def assert_flows_backward(implementation, call, value):
    def backward(by):
        return lambda upstream: by.gradients(call, upstream)[signal(call)]

    upstream = upstream_for(Reference().forward(call), np.float32)
    _assert_spreads(backward(implementation), backward(Reference()), upstream, value)
