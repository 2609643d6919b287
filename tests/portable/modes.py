"""The public functions as an implementation whose ops are the portable fallbacks."""

import functools
from unittest import mock

import pytest
import tensorflow as tf

from detops import _library
from detops.portable import FALLBACKS, make_portable, run_fallback
from detops.serving.graph_file import foreign_ops
from tests.cases import samples
from tests.ops import modes


class Eager:
    """Calls the fallbacks directly, which is quick enough for every vector."""

    def forward(self, call):
        fallbacks = mock.NonCallableMock(spec=[])
        for op in FALLBACKS:
            setattr(fallbacks, f"Detops{op}", functools.partial(run_fallback, op))
        with mock.patch.object(_library, "_RAW_OPS", fallbacks):
            return modes.EAGER.forward(call)


def rewritten(function, specs):
    """Traces `function` of a dict of tensors, and returns it as export leaves it."""
    trace = tf.function(function, autograph=False).get_concrete_function(specs)
    graph = trace.graph.as_graph_def(add_shapes=True)
    make_portable(graph)
    assert not foreign_ops(graph)
    # A graph of its own: the eager context already has the native functions under these names.
    imported = tf.Graph()
    with imported.as_default():
        tf.import_graph_def(graph, name="")
    session = tf.compat.v1.Session(graph=imported)

    def run(tensors):
        names = [tensor.name for tensor in trace.inputs]
        feeds = dict(zip(names, tf.nest.flatten(tensors), strict=True))
        outputs = session.run([tensor.name for tensor in trace.outputs], feeds)
        return tf.nest.pack_sequence_as(trace.structured_outputs, outputs)

    return run


class Graph:
    """Runs the rewritten and optimised graph, traced with all sizes or with only the ranks."""

    def __init__(self, static):
        self.static = static
        self._traces = {}

    def _specs(self, call):
        def shape(name, array):
            return array.shape if self.static or name == "kernel" else [None] * array.ndim

        return {name: tf.TensorSpec(shape(name, x), x.dtype) for name, x in call.tensors.items()}

    def key(self, call):
        """Calls with the same key share a graph."""
        return repr(call.replace(**self._specs(call)))

    def forward(self, call):
        if self.key(call) not in self._traces:
            self._traces[self.key(call)] = rewritten(modes.as_function(call), self._specs(call))
        return self._traces[self.key(call)](call.tensors)


EAGER, DYNAMIC, STATIC = Eager(), Graph(static=False), Graph(static=True)

# A graph takes seconds to trace. These samples run the fallback of another with other options.
REPEATS = (
    *("bilinear_pool", "sensitive_align", "psroi_pool", "unmoved_pool", "attention"),
    *("grouped_conv", "symmetric_filter", "matching", "nms"),
)
_TRACED = {DYNAMIC.key(call) for name, call in samples.ALL.items() if name not in REPEATS}


def shares_a_graph(call):
    """Whether `DYNAMIC` runs `call` on a graph that the default run traces anyway."""
    return DYNAMIC.key(call) in _TRACED


def each_graph(table, names="call", call_of=lambda entry: entry):
    """Parametrises a test over a table. Entries that need a graph of their own are in the sweep."""
    return pytest.mark.parametrize(
        names,
        [
            pytest.param(
                *entry if "," in names else [entry],
                id=name,
                marks=() if shares_a_graph(call_of(entry)) else pytest.mark.sweep,
            )
            for name, entry in table.items()
        ],
    )
