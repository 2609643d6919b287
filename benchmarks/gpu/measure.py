"""Checks and times one task on the GPU."""

import importlib
import platform
from functools import partial

import torch

import detops_kernels
from benchmarks.agreement import check_agreement
from benchmarks.contenders import Case, detops_torch, torchvision
from benchmarks.gpu import timing
from benchmarks.gpu.lineup import NOTES, PEER_OF, TORCHVISION
from benchmarks.report import Row, describe_cpu, format_time
from benchmarks.tasks import Task


def describe(device: str) -> dict[str, object]:
    versions = {
        "python": platform.python_version(),
        **torchvision.versions(),
        "detops CUDA": detops_kernels.cuda_version(),
    }
    gpu = {"gpu": torch.cuda.get_device_name()} if device == "cuda" else {}
    return {"hardware": gpu | describe_cpu(), "versions": versions}


def empty_row(task: Task) -> Row:
    return Row(task.name, task.title, note=NOTES.get(task.name, ""))


def measure(task: Task, device: str, rounds: int, profile: bool) -> Row:
    """Checks that the two sides agree and, on a GPU, times them."""
    torch.set_float32_matmul_precision("highest")  # No TF32, on either side.
    newly_native = task.op == "rotated_box_iou" and torchvision.has_rotated_iou()
    peer = TORCHVISION if newly_native else PEER_OF[task.name]
    data = task.inputs()
    module = importlib.import_module(f"benchmarks.contenders.{peer.module}")
    theirs: Case = getattr(module, task.op)(data, device)
    runs = {"detops": detops_kernels.run}
    if task.backward:
        runs["detops-deterministic"] = partial(detops_kernels.run, deterministic=True)
    ours = {name: getattr(detops_torch, task.op)(data, device, run) for name, run in runs.items()}

    row = empty_row(task)
    expected = task.reference(theirs.results(), data)
    check = partial(check_agreement, reference=expected, tolerances=task.tolerances)
    row.errors = {name: check(name, case.results()) for name, case in ours.items()}
    if device != "cuda":
        row.method = "agrees; not timed"
        return row

    calls = {name: timing.batch_of(case.run) for name, case in ours.items()}
    replays = {name: timing.capture(batch) for name, batch in calls.items()}
    for name, replay in replays.items():
        check(f"{name}, replayed", ours[name].read(replay()))

    peer_calls = timing.batch_of(theirs.run)
    if timing.synchronises(theirs.run):
        row.ours = timing.time_in_turns(calls | {peer.title: peer_calls}, rounds)
        replayed = timing.time_in_turns(replays, rounds)["detops"]
        row.method = f"plain calls (ours as a graph: {format_time(replayed)})"
    else:
        row.ours = timing.time_in_turns(replays | {peer.title: timing.capture(peer_calls)}, rounds)
        row.method = "graph replays"
    row.peers = {peer.title: row.ours.pop(peer.title)}
    if profile:
        row.kernels = {name: timing.kernel_times(batch) for name, batch in calls.items()}
    return row
