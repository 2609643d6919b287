"""Who runs, and on which tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.contenders import GRAPH, Mode
from benchmarks.cpu.conditions import USUAL, Conditions
from benchmarks.tasks import TASKS, Task


@dataclass(frozen=True)
class Contender:
    """A library, and how it is run.

    Attributes:
        title: Its name in the table.
        module: Its module in `benchmarks.contenders`.
        requirements: What its own environment holds; with none, it runs in the caller's.
        mode: How it is called, if it is TensorFlow code.
    """

    title: str
    module: str
    requirements: tuple[str, ...] = ()
    mode: Mode | None = None


OURS = {
    "detops": Contender("detops", "detops_tf", mode=GRAPH),
    "detops-xla": Contender("detops, XLA", "detops_tf", mode=Mode(xla=True)),
}
PEERS = {
    "tensorflow": Contender("TensorFlow", "stock_tf", mode=GRAPH),
    "tensorflow-xla": Contender("TensorFlow XLA", "stock_tf", mode=Mode(xla=True)),
    "mxnet": Contender("MXNet", "mxnet", ("mxnet==1.9.1", "numpy==1.23.5")),
    "openvino": Contender("OpenVINO", "openvino", ("openvino==2026.5.1",)),
    "torchvision": Contender(
        "torchvision", "torchvision", ("torch==2.14.1", "torchvision==0.29.1")
    ),
    "pydensecrf": Contender("pydensecrf", "pydensecrf", ("pydensecrf2==1.1", "numpy")),
}
CONTENDERS = OURS | PEERS


@dataclass(frozen=True)
class Entry:
    """A row that is yet to be measured.

    Attributes:
        task: What is run.
        contenders: Who runs it, ours first.
        conditions: How it is run.
        variation: How it differs from the main table's row, if it does.
    """

    task: Task
    contenders: Sequence[str]
    conditions: Conditions = USUAL
    variation: str = ""


MAIN = {
    name: Entry(TASKS[name], [*OURS, *peers])
    for name, peers in [
        ("roi_max_pool", ["openvino", "torchvision", "mxnet"]),
        ("roi_max_pool_grad", ["torchvision", "mxnet"]),
        ("roi_bilinear_pool", ["tensorflow", "openvino"]),
        ("roi_bilinear_pool_grad", ["tensorflow"]),
        ("deformable_psroi_pool", ["openvino", "mxnet"]),
        ("deformable_psroi_pool_grad", ["mxnet"]),
        ("multibox_target", ["tensorflow-xla", "tensorflow", "mxnet"]),
        ("target_assign", ["tensorflow-xla", "tensorflow"]),
        ("dense_crf", ["pydensecrf"]),
        ("roi_align", ["mxnet", "openvino", "torchvision"]),
        ("roi_align_grad", ["mxnet", "torchvision"]),
        ("nms", ["openvino", "tensorflow", "torchvision"]),
        ("deform_conv2d", ["openvino", "torchvision"]),
        ("deform_conv2d_grad", ["torchvision"]),
    ]
}

# Where a comparison needs a word of explanation.
NOTES = {
    "roi_bilinear_pool_grad": (
        "the threads of crop_and_resize's backward pass race and lose updates, so it is checked"
        " one box at a time; it is timed as it is"
    ),
}
