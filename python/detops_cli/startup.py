"""Loading TensorFlow with the settings that suit a command. The user's own come first."""

import importlib
import os
import platform
import sys


def load_tensorflow(for_training: bool) -> None:
    os.environ["KERAS_BACKEND"] = "tensorflow"  # whatever the user's other programs take
    if "tensorflow" in sys.modules:
        return
    if for_training and platform.machine() == "x86_64":
        # TensorFlow turns oneDNN on only with AVX-512, but it trains faster with AVX2 too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    # Some of its notices come before it reads that level.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        importlib.import_module("tensorflow")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
