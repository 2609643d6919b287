"""Threads and memory, measured in processes of their own."""

import json
import re

import pytest

from tests.support.processes import run_python


def test_compiled_ops_finish_with_one_thread_after_tensorflow_has_started(pytestconfig):
    # All ops share one thread pool, so a few of them stand for the rest.
    script = f"""
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        # XLA reads its own registry once, when it first compiles.
        tf.function(tf.square, jit_compile=True)(tf.ones(2) + 1)

        from tests.cases import samples
        from tests.cases.calls import assert_results_close, evaluate
        from tests.ops.modes import COMPILED, EAGER
        for call in list(samples.CROWDED.values())[::{1 if pytestconfig.getoption("sweep") else 5}]:
            assert_results_close(evaluate(COMPILED, call), evaluate(EAGER, call), 1e-4)
        print("finished")
    """
    assert run_python(script) == "finished"


@pytest.mark.sweep
def test_gradients_have_the_same_bits_on_every_run():
    script = """
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(4)
        if tf.config.list_physical_devices("GPU"):
            tf.config.experimental.enable_op_determinism()

        from tests.cases import samples
        from tests.cases.calls import assert_same_bits, evaluate
        from tests.ops.modes import EAGER
        for call in samples.CROWDED.values():
            first = evaluate(EAGER, call)
            for _ in range(19):
                assert_same_bits(evaluate(EAGER, call), first)
        print("finished")
    """
    assert run_python(script) == "finished"


@pytest.fixture(scope="module")
def measured():
    # oneDNN's allocator takes all that a cap leaves, and then crashes in its own bookkeeping.
    settings = {"CUDA_VISIBLE_DEVICES": "", "MALLOC_ARENA_MAX": "1", "TF_ENABLE_ONEDNN_OPTS": "0"}
    return json.loads(run_python("from tests.ops.memory_use import main; main()", **settings))


def test_no_op_keeps_a_table_of_its_samples_or_pairs(measured):
    # Even a table of bytes would be four times this.
    assert max(measured["shares"].values()) < 1 / 16, measured["shares"]


def test_memory_is_flat_over_ten_thousand_calls(measured):
    # A hundred bytes a call.
    assert max(measured["growths"]["most calls"]) < 1e6
    # TensorFlow keeps about 1 KB of every uncompiled call that fails, in its own ops too. That
    # fragments the heap by megabytes, so only the allocated bytes can judge such a call.
    _, allocated = measured["growths"]["failing uncompiled calls"]
    assert allocated < 600 * 1600


def test_limits_are_errors_under_a_cap_on_memory_and_time(measured):
    errors = measured["errors"]
    limits = {
        **{"bins": "4096", "samples": "1024", "adaptive samples": "65536"},
        **{"rotated samples": "1024", "positions": "262144", "dimensions": "16"},
        "points": r"2\^31",
    }
    for name, limit in limits.items():
        assert re.match(rf"(?s)\w*(Value|InvalidArgument)Error.*limit of .?{limit}", errors[name])
    # These two are within the limits, but past the cap.
    assert errors["output"].startswith("ResourceExhaustedError")
    assert re.match(r"(?s)ResourceExhaustedError.*deformable_psroi_pool", errors["scratch"])
    assert errors["a small call afterwards"] is None
