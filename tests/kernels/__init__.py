"""Tests of the kernels alone, on every backend. Nothing here imports TensorFlow."""
