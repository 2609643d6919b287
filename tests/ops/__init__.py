"""Tests of the public TensorFlow functions."""
