"""The public functions as an implementation that runs in LiteRT, ONNX Runtime or OpenVINO."""

import tensorflow as tf

from detops.edge import litert, onnx, runtimes
from detops.edge.graph import freeze
from tests.cases.calls import named
from tests.ops.modes import as_function

RUNTIMES = [(suffix, name) for suffix, loaders in runtimes.RUNTIMES.items() for name in loaders]


class InRuntime:
    """Answers the calls that differ from the converted one only in their tensors' values."""

    def __init__(self, file, suffix, runtime):
        self.name, self._session = runtime, runtimes.load(file, suffix, runtime, threads=1)

    def forward(self, call):
        outputs = self._session.run(call.tensors)
        results = {name.removeprefix("result_"): array for name, array in outputs.items()}
        return results.get("output", results)


def frozen(call):
    def function(*tensors):
        results = as_function(call)(dict(zip(call.tensors, tensors, strict=True)))
        return {f"result_{name}": tensor for name, tensor in named(results).items()}

    return freeze(
        function, {name: tf.TensorSpec(x.shape, x.dtype) for name, x in call.tensors.items()}
    )


def in_each_runtime(call):
    graph = frozen(call)
    files = {target.SUFFIX: target.convert(graph) for target in (litert, onnx)}
    return [InRuntime(files[suffix], suffix, runtime) for suffix, runtime in RUNTIMES]
