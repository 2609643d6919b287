"""Who runs, and on which tasks."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.contenders import GRAPH, Mode
from benchmarks.cpu.conditions import USUAL, Conditions
from benchmarks.tasks import SHARED_NOTES, TASKS, Task


@dataclass(frozen=True)
class Contender:
    """A library, and how it is run.

    Attributes:
        title: Its name in the table.
        module: Its module in `benchmarks.contenders`.
        requirements: What its own environment holds; with none, it runs in the caller's.
        mode: How it is called, if it is TensorFlow code.
        environment: The module whose environment it shares, if any.
    """

    title: str
    module: str
    requirements: tuple[str, ...] = ()
    mode: Mode | None = None
    environment: str = ""


_TORCH = ("torch==2.14.1", "torchvision==0.29.1")

OURS = {
    "detops": Contender("detops", "detops_tf", mode=GRAPH),
    "detops-xla": Contender("detops, XLA", "detops_tf", mode=Mode(xla=True)),
}
PEERS = {
    "tensorflow": Contender("TensorFlow", "stock_tf", mode=GRAPH),
    "tensorflow-xla": Contender("TensorFlow XLA", "stock_tf", mode=Mode(xla=True)),
    "mxnet": Contender("MXNet", "mxnet", ("mxnet==1.9.1", "numpy==1.23.5")),
    "openvino": Contender("OpenVINO", "openvino", ("openvino==2026.5.1",)),
    "torchvision": Contender("torchvision", "torchvision", _TORCH),
    "pytorch": Contender("PyTorch", "plain_torch", _TORCH, environment="torchvision"),
    "scipy": Contender("SciPy", "scipy", ("scipy==1.17.1",)),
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


_TENSOR_CODE = ["tensorflow-xla", "tensorflow", "pytorch"]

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
        ("multilevel_roi_align", ["openvino", "torchvision"]),
        ("multilevel_roi_align_grad", ["torchvision"]),
        ("deformable_attention", ["openvino", *_TENSOR_CODE]),
        ("deformable_attention_grad", _TENSOR_CODE),
        ("linear_assignment", ["scipy"]),
        ("soft_nms", ["tensorflow", "openvino"]),
        ("rotated_box_iou", ["torchvision", "pytorch"]),
        ("rotated_nms", ["openvino"]),
        ("rotated_roi_align", _TENSOR_CODE),
        ("rotated_roi_align_grad", _TENSOR_CODE),
    ]
}

# Where a comparison needs a word of explanation.
NOTES = {
    **SHARED_NOTES,
    "rotated_roi_align": "OpenVINO's ROIAlignRotated is left out: a call takes most of a minute",
    "roi_bilinear_pool_grad": (
        "the threads of crop_and_resize's backward pass race and lose updates, so it is checked"
        " one box at a time; it is timed as it is"
    ),
}
