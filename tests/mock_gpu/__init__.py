"""A TensorFlow device named GPU over host memory, on which our GPU OpKernels run unchanged.

It needs `tensorflow-cpu`, since the `tensorflow` wheel has a platform for GPUs of its own. XLA
cannot compile for it; tests/xla_handlers covers that path.
"""
