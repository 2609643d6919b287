"""Threads and memory, each measured in a process of its own."""

import pytest

from tests.support.processes import run_python


def test_compiled_ops_finish_with_one_thread_after_tensorflow_has_started():
    script = """
        import tensorflow as tf
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        # XLA reads its own registry once, when it first compiles.
        tf.function(tf.square, jit_compile=True)(tf.ones(2) + 1)

        from tests.cases import samples
        from tests.cases.calls import assert_results_close, evaluate
        from tests.ops.modes import COMPILED, EAGER
        for call in samples.CROWDED.values():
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


def test_matching_needs_no_table_of_anchors_by_truths():
    anchors, truths = 100_000, 2_000
    script = f"""
        from benchmarks import resident
        from tests.cases import samples
        from tests.ops.modes import EAGER

        EAGER.forward(samples.matching(batch=1, anchors={anchors}, truths=2))
        call = samples.matching(batch=1, anchors={anchors}, truths={truths})
        before = resident.reset_peak()
        EAGER.forward(call)
        print(resident.peak_mebibytes() - before)
    """
    # Even a table of bytes would be four times this.
    assert float(run_python(script, CUDA_VISIBLE_DEVICES="")) * 2**20 < anchors * truths / 4


def test_memory_is_flat_over_ten_thousand_calls():
    script = """
        import contextlib, ctypes, os
        import tensorflow as tf
        from tests.cases import bad_calls, samples
        from tests.ops.modes import as_function, differentiable

        def traced(call, compiled):
            tensors = {name: tf.constant(array) for name, array in call.tensors.items()}

            @tf.function(autograph=False, jit_compile=compiled)
            def step(tensors):
                output = as_function(call)(tensors)
                if isinstance(output, tuple):
                    return output
                return output, tf.gradients(output, [tensors[x] for x in differentiable(call)])

            concrete = step.get_concrete_function(tensors)
            return lambda: concrete(tensors)

        names = "max_pool", "deformable_pool", "masked_conv", "mining", "assignment", "nms", "crf"
        calls = [*map(samples.ALL.get, names), bad_calls.BAD_VALUES["nan_position"].call]
        steps = [traced(call, compiled) for call in calls for compiled in (False, True)]

        def resident_bytes():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        class Mallinfo(ctypes.Structure):
            _fields_ = [(name, ctypes.c_int) for name in (
                "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
            ).split()]

        def allocated_bytes():
            heap = ctypes.CFUNCTYPE(Mallinfo)(("mallinfo", ctypes.CDLL(None)))()
            return heap.uordblks + heap.hblkhd

        def growth(measure, steps):
            sizes = []
            for count in 2000, 10_000:
                for number in range(count):
                    with contextlib.suppress(tf.errors.InvalidArgumentError):
                        steps[number % len(steps)]()
                sizes.append(measure())
            return sizes[1] - sizes[0]

        # TensorFlow keeps about 1 KB of every uncompiled call that fails, in its own ops too. That
        # fragments the heap by megabytes, so only the allocated bytes can judge such a call.
        failing_uncompiled = steps[-2]
        others = [step for step in steps if step is not failing_uncompiled]
        print(growth(resident_bytes, others), growth(allocated_bytes, steps))
    """
    resident, allocated = run_python(script, CUDA_VISIBLE_DEVICES="", MALLOC_ARENA_MAX="1").split()
    # A hundred bytes a call.
    assert int(resident) < 1e6
    assert int(allocated) < 1e6


def test_limits_are_errors_under_a_cap_on_memory_and_time():
    script = """
        import resource
        import numpy as np, pytest, tensorflow as tf
        import detops

        ones = tf.ones((1, 4, 4, 1))
        detops.roi_pool(ones, [[0, 0, 0, 3, 3]], 1)  # Starts the threads, whose stacks count.
        in_use = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
        seconds = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2])) + 120
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))

        refusals = ValueError, tf.errors.InvalidArgumentError
        for limit, call in {
            "4096": lambda: detops.roi_pool(ones, [[0, 0, 0, 3, 3]], 10**6),
            "1024": lambda: detops.roi_align(ones, [[0, 0, 0, 3, 3]], 7, sampling_ratio=10**6),
            "65536": lambda: detops.roi_align(ones, [[0, 0, 0, 1e30, 1e30]], 7),
            "262144": lambda: detops.permutohedral_filter(ones, 1e9 * ones),
            "16": lambda: detops.permutohedral_filter(ones, tf.ones((1, 4, 4, 99))),
            r"2\\^31": lambda: tf.function(detops.permutohedral_filter).get_concrete_function(
                *[tf.TensorSpec((1, 9 * 10**8, 3))] * 2
            ),
        }.items():
            with pytest.raises(refusals, match=f"limit of .?{limit}"):
                call()

        # Within the limits but past the cap: first the output, then the kernel's own scratch.
        with pytest.raises(tf.errors.ResourceExhaustedError):
            detops.roi_pool(ones, np.zeros((100, 5)), 4096)
        with pytest.raises(tf.errors.ResourceExhaustedError, match="roi_align"):
            detops.roi_align(ones, np.zeros((4, 5)), 4096)
        print(detops.roi_pool(ones, [[0, 0, 0, 3, 3]], 1).numpy().item())
    """
    # oneDNN's allocator takes all that the cap leaves, and then crashes in its own bookkeeping.
    assert run_python(script, CUDA_VISIBLE_DEVICES="", TF_ENABLE_ONEDNN_OPTS="0") == "1.0"
