"""Running an exported file on the CPU, in the runtime that it is shipped to."""

from __future__ import annotations

import io
import os
import sys
import zipfile
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from detops.edge.extra import require
from detops.models import description

Arrays = Mapping[str, np.ndarray]


class Session(NamedTuple):
    """A loaded file: a function of named arrays, and a detector's description as JSON."""

    run: Callable[[Arrays], Arrays]
    description: str | None


def _litert(model: bytes, threads: int) -> Session:
    interpreter = require("ai_edge_litert.interpreter").Interpreter
    runner = interpreter(model_content=model, num_threads=threads).get_signature_runner()
    file = zipfile.is_zipfile(io.BytesIO(model)) and zipfile.Path(
        io.BytesIO(model), description.FILE
    )
    text = file.read_text() if file and file.exists() else None
    return Session(lambda inputs: runner(**inputs), text)


def _onnxruntime(model: bytes, threads: int) -> Session:
    runtime = require("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = runtime.InferenceSession(model, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return Session(
        lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)),
        session.get_modelmeta().custom_metadata_map.get(description.FILE),
    )


def _openvino(model: bytes, threads: int) -> Session:
    # Importing OpenVINO would otherwise report to Intel.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    core = require("openvino").Core()
    network, entry = core.read_model(model), ["framework", description.FILE]
    # The default is half precision where the CPU has it, which is too coarse for coordinates.
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    compiled = core.compile_model(network, "CPU", options)
    names = [output.name for output in require("onnx").load_from_string(model).graph.output]

    def run(inputs: Arrays) -> Arrays:
        outputs = compiled(dict(inputs))
        return {name: outputs[name] for name in names}

    return Session(
        run, network.get_rt_info(entry).astype(str) if network.has_rt_info(entry) else None
    )


RUNTIMES = {
    ".tflite": {"litert": _litert},
    ".onnx": {"onnxruntime": _onnxruntime, "openvino": _openvino},
}
"""The runtimes of each kind of file, the usual one first."""


def load(
    model: bytes, suffix: str, runtime: str | None = None, threads: int | None = None
) -> Session:
    loaders = RUNTIMES[suffix]
    runtime = next(iter(loaders)) if runtime is None else runtime
    if runtime not in loaders:
        raise ValueError(
            f"`runtime` must be {' or '.join(loaders)} for a {suffix} file, but it is {runtime!r}."
        )
    try:
        return loaders[runtime](model, threads or len(os.sched_getaffinity(0)))
    except ImportError:
        raise
    except Exception as error:  # Each runtime has types of its own.
        raise ValueError(f"{runtime} cannot load it: {str(error).strip()[-300:]}") from error
