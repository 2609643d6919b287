import pytest
import tensorflow as tf
from tensorflow.python.framework import config


@pytest.fixture(autouse=True, scope="package")
def full_float32_products():
    """GPUs round matrix products to 10 bits unless told not to."""
    enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(enabled)


@pytest.fixture
def on_cpu():
    """For tests of refusals: a GPU gives NaN for a bad value."""
    with tf.device("CPU"):
        yield


@pytest.fixture
def deterministic():
    """For tests that compare the bits of sums, which a GPU adds in any order by default."""
    config.enable_op_determinism()
    yield
    config.disable_op_determinism()
