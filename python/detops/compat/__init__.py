"""Other libraries' ops under their own names, layouts, defaults and outputs.

These are for porting a model and checking the port. New code is better served by the
functions at the top of `detops`, which need no transposes.
"""

from detops.compat import mxnet, openvino, paddle

__all__ = ["mxnet", "openvino", "paddle"]
