"""Threads and memory, each measured in a process of its own."""

from tests.ops.processes import run_python


def test_compiled_ops_finish_with_one_thread_after_tensorflow_has_started():
    script = """
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        # XLA reads its own registry once, when it first compiles.
        tf.function(tf.square, jit_compile=True)(tf.ones(2) + 1)

        from tests import samples
        from tests.calls import assert_results_close, evaluate
        from tests.ops.modes import COMPILED, EAGER
        for call in samples.CROWDED.values():
            assert_results_close(evaluate(COMPILED, call), evaluate(EAGER, call), 1e-4)
        print("finished")
    """
    assert run_python(script) == "finished"


def test_gradients_have_the_same_bits_on_every_run():
    script = """
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(4)
        if tf.config.list_physical_devices("GPU"):
            tf.config.experimental.enable_op_determinism()

        from tests import samples
        from tests.calls import assert_same_bits, evaluate
        from tests.ops.modes import EAGER
        for call in samples.CROWDED.values():
            first = evaluate(EAGER, call)
            for _ in range(19):
                assert_same_bits(evaluate(EAGER, call), first)
        print("finished")
    """
    assert run_python(script) == "finished"


def test_matching_needs_no_table_of_anchors_by_truths():
    anchors, truths = 100_000, 2_000
    script = f"""
        import resource, sys
        from tests import samples
        from tests.ops.modes import EAGER

        def peak_after(truths):
            EAGER.forward(samples.matching(batch=1, anchors={anchors}, truths=truths))
            unit = 1 if sys.platform == "darwin" else 1024
            return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

        before = peak_after(2)
        print(peak_after({truths}) - before)
    """
    # Even a table of bytes would be four times this.
    assert int(run_python(script, CUDA_VISIBLE_DEVICES="")) < anchors * truths / 4
