"""Times work on the GPU, as CUDA graph replays or as plain calls."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

Call = Callable[[], Any]

CALLS = 10  # Timed together, to spread the cost of a graph's launch and of the events.
_MOST_BATCHES = 10  # In a turn, which also ends once it has taken this long:
_MOST_MILLISECONDS = 100


def batch_of(run: Call) -> Call:
    """A function that makes `CALLS` calls and returns the last result."""

    def batch() -> Any:
        for _ in range(CALLS - 1):
            run()
        return run()

    return batch


def synchronises(run: Call) -> bool:
    """Whether PyTorch makes `run` wait for the GPU. A failed capture would say so less gently."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        run()
    except RuntimeError as error:
        if "synchronizing" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def capture(batch: Call) -> Call:
    """`batch` as a graph replay. Capturing fails if it syncs, or allocates outside PyTorch."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        batch()  # cuBLAS and autograd set themselves up on first meeting a stream.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = batch()

    def replay() -> Any:
        graph.replay()
        return results

    return replay


def time_in_turns(batches: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """Milliseconds a call: the median over the rounds of a turn's best batch."""
    turns = [{name: _take_turn(batch) for name, batch in batches.items()} for _ in range(rounds)]
    return {name: statistics.median(times[name] for times in turns) for name in batches}


def kernel_times(batch: Call) -> dict[str, float]:
    """The milliseconds that one call spends in each kernel, longest first."""
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        batch()
        torch.cuda.synchronize()
    kernels = [event for event in profiler.key_averages() if event.device_type == DeviceType.CUDA]
    kernels.sort(key=lambda kernel: -kernel.device_time_total)
    return {kernel.key: kernel.device_time_total / 1000 / CALLS for kernel in kernels}


def _take_turn(batch: Call) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times: list[float] = []
    torch.cuda.synchronize()
    while len(times) < _MOST_BATCHES and sum(times) < _MOST_MILLISECONDS:
        start.record()
        batch()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return min(times) / CALLS
