"""One layer serves many threads at once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from tests.layers.cases import CASES


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.sweep(but_every=2)
def test_eight_threads_get_the_bits_of_one(case):
    layer = case.layer()

    def run(_):
        with tf.device("CPU"):
            return [np.asarray(x).tobytes() for x in tf.nest.flatten(case.apply(layer))]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(8))) == [run(None)] * 8
