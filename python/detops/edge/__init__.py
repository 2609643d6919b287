"""Files for LiteRT, ONNX Runtime and OpenVINO: converting a function to them, and running them.

The converters and runtimes are the `export` extra, and are imported when they are first used.
"""
