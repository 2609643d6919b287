"""Importing the optional converters and runtimes."""

import importlib
from typing import Any


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as missing:
        cure = "openvino" if module == "openvino" else '".[export]", in the source folder of detops'
        raise ImportError(f"{missing}. Install it with: pip install {cure}") from None
