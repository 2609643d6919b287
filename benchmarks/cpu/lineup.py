"""Who runs, and on which tasks."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Contender:
    """A library, and how it is run.

    Attributes:
        title: Its name in the table.
        module: Its module in `benchmarks.contenders`.
        requirements: What its own environment holds; with none, it runs in the caller's.
        xla: Whether its graphs are compiled.
    """

    title: str
    module: str
    requirements: tuple[str, ...] = ()
    xla: bool = False


OURS = {
    "detops": Contender("detops", "detops_tf"),
    "detops-xla": Contender("detops, XLA", "detops_tf", xla=True),
}
PEERS = {
    "tensorflow": Contender("TensorFlow", "stock_tf"),
    "tensorflow-xla": Contender("TensorFlow XLA", "stock_tf", xla=True),
    "mxnet": Contender("MXNet", "mxnet", ("mxnet==1.9.1", "numpy==1.23.5")),
    "openvino": Contender("OpenVINO", "openvino", ("openvino==2026.5.1",)),
    "torchvision": Contender(
        "torchvision", "torchvision", ("torch==2.14.1", "torchvision==0.29.1")
    ),
    "pydensecrf": Contender("pydensecrf", "pydensecrf", ("pydensecrf2==1.1", "numpy")),
}
CONTENDERS = OURS | PEERS

# For each task: the ratio to the fastest peer that we hold ourselves to, and the peers.
ROWS = {
    "roi_max_pool": (3, ["openvino", "torchvision", "mxnet"]),
    "roi_max_pool_grad": (15, ["torchvision", "mxnet"]),
    "roi_bilinear_pool": (1, ["tensorflow", "openvino"]),
    "roi_bilinear_pool_grad": (1, ["tensorflow"]),
    "deformable_psroi_pool": (15, ["openvino", "mxnet"]),
    "deformable_psroi_pool_grad": (25, ["mxnet"]),
    "multibox_target": (10, ["tensorflow-xla", "tensorflow", "mxnet"]),
    "target_assign": (1.2, ["tensorflow-xla", "tensorflow"]),
    "dense_crf": (3, ["pydensecrf"]),
    "roi_align": (25, ["mxnet", "openvino", "torchvision"]),
    "roi_align_grad": (50, ["mxnet", "torchvision"]),
    "nms": (1, ["openvino", "tensorflow", "torchvision"]),
    "deform_conv2d": (1, ["openvino", "torchvision"]),
    "deform_conv2d_grad": (4, ["torchvision"]),
}

# Where a comparison needs a word of explanation.
NOTES = {
    "roi_bilinear_pool_grad": (
        "the threads of crop_and_resize's backward pass race and lose updates, so it is checked"
        " one box at a time; it is timed as it is"
    ),
}
