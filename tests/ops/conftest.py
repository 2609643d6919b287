import pytest
import tensorflow as tf


@pytest.fixture(autouse=True, scope="package")
def full_float32_products():
    """GPUs round matrix products to 10 bits unless told not to."""
    enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(enabled)


@pytest.fixture
def on_cpu():
    """For tests of refusals: a GPU takes a bad value as padding."""
    with tf.device("CPU"):
        yield
