"""The benchmarks' own logic, without installing a peer or trusting a clock."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks import workloads
from benchmarks.agreement import DisagreementError, check_agreement
from benchmarks.contenders import Mode, detops_tf, stock_tf
from benchmarks.cpu.lineup import MAIN
from benchmarks.cpu.measure import measure
from benchmarks.cpu.process import ContenderProcess, WorkerDiedError
from benchmarks.cpu.table import main_table
from benchmarks.gpu.table import gpu_table
from benchmarks.report import Row, format_time, publish
from benchmarks.tasks import TASKS


def few_channels():
    data = workloads.faster_rcnn(seed=1)
    return data | {name: data[name][..., :5] for name in ("features", "grad")}


def contested_anchors():
    """Truths that want the same anchors, a gap in the padding, and ties at the mining cut."""
    data = workloads.ssd300(seed=2, batch=3, max_boxes=20)
    data["boxes"][0, 17:], data["labels"][0, 17:] = data["boxes"][0, 0], [1, 2, 3]
    data["logits"][1] = 0
    return data


SMALL_INPUTS = {
    "roi_bilinear_pool_grad": few_channels,
    "multibox_target": contested_anchors,
    "target_assign": lambda: workloads.ssd300_matches(seed=1, batch=3, anchors=800),
    "nms": lambda: workloads.rpn(seed=1, proposals=6000),
}


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, Mode()) for name in SMALL_INPUTS]
    + [(name, Mode(xla=True)) for name in ("multibox_target", "target_assign")],
)
def test_stock_tensorflow_agrees_with_detops(name, mode):
    task, data = TASKS[name], SMALL_INPUTS[name]()
    stock = getattr(stock_tf, task.op)(data, mode).results()
    ours = getattr(detops_tf, task.op)(data).results()
    check_agreement("stock", stock, ours, task.tolerances)


def test_error_is_relative_to_the_greatest_magnitude():
    error = check_agreement("peer", [np.array([0.5, -100])], [np.array([0, -100])], {"x": 0.01})
    assert error == 0.005


@pytest.mark.parametrize(
    ("got", "message"),
    [
        ([1, 2.1], r"peer: x is off by more than 0.01 in 1 of 2 elements; at \(1,\) it is 2.1"),
        ([np.nan, 2], r"at \(0,\) it is nan"),
        ([[1, 2]], r"has shape \(1, 2\), not \(2,\)"),
    ],
)
def test_disagreement_is_caught(got, message):
    with pytest.raises(DisagreementError, match=message):
        check_agreement("peer", [np.array(got)], [np.array([1.0, 2.0])], {"x": 0.01})


def test_a_missing_gradient_is_caught():
    with pytest.raises(ValueError, match="shorter"):
        check_agreement("peer", [np.ones(2)], [np.ones(2)] * 2, {"output": 0, "gradient": 0})


def test_a_mask_excuses_only_its_own_elements():
    reference = [np.ma.array([1.0, 2.0], mask=[True, False])]
    assert check_agreement("peer", [np.array([9.0, 2.0])], reference, {"x": 0}) == 0
    with pytest.raises(DisagreementError):
        check_agreement("peer", [np.array([1.0, 9.0])], reference, {"x": 0})


class ScriptedProcess:
    """Stands in for a contender's process, with a fixed result and a list of times."""

    def __init__(self, result, times):
        self.result, self.times = result, times

    def move_to(self, machine):
        self.machine = machine

    def ask(self, command, *arguments):
        if command == "prepare":
            return "float32"
        if command == "save_results":
            return np.savez(arguments[-1], self.result)
        return self.times.pop(0)


def test_a_time_is_the_median_of_the_rounds():
    processes = {
        "detops": ScriptedProcess([7], [1.0, 9.0, 2.0]),
        "openvino": ScriptedProcess([7], [6.0, 5.0, 1.0]),
    }
    row = measure(MAIN["nms"], processes, rounds=3)
    assert (row.ours, row.peers, row.ratio) == ({"detops": 2}, {"openvino": 5}, 2.5)


def test_a_row_that_disagrees_is_not_timed_and_fails_the_run(capsys):
    processes = {"detops": ScriptedProcess([7], []), "openvino": ScriptedProcess([8], [])}
    rows = [measure(MAIN["nms"], processes, rounds=3)]
    assert publish(main_table(rows), rows, {}, None) == 1
    assert "NMS FAILED: openvino against detops: indices is off" in capsys.readouterr().out


def test_a_contender_that_dies_is_reported():
    process = ContenderProcess("no such contender", Path(sys.executable))
    with pytest.raises(WorkerDiedError, match="status 1"):
        process.ask("versions")
    process.close()


def last_line(table):
    return [cell.strip() for cell in table.splitlines()[-1].strip("|").split("|")]


def test_cpu_ratio_is_the_fastest_peer_over_our_plain_graph():
    peers = {"mxnet": 2707.4, "openvino": 13.6, "torchvision": 248.0}
    row = Row("roi_max_pool", "Max", 3, {"detops": 4.0, "detops-xla": 2.0}, peers)
    assert last_line(main_table([row])) == [
        *("Max", "OpenVINO 13.6", "torchvision 248, MXNet 2,707"),
        *("4.00", "2.00", "3.40x", "3x"),
    ]


def test_gpu_table_marks_a_missed_target():
    row = Row("nms", "NMS", 1.5, {"detops": 0.05}, {"torchvision": 0.06}, method="plain calls")
    assert last_line(gpu_table([row])) == [
        *("NMS", "torchvision", "0.0600", "0.0500", "-"),
        *("1.20x", "1.5x, missed", "plain calls"),
    ]


@pytest.mark.parametrize(("time", "text"), [(0.01234, "0.0123"), (99.96, "100"), (None, "-")])
def test_times_keep_three_digits(time, text):
    assert format_time(time) == text


def test_cpu_benchmark_runs_from_the_command_line(tmp_path):
    report = tmp_path / "report.json"
    options = ["--only", "target_assign", "--contenders", "detops", "tensorflow", "--rounds", "1"]
    command = [sys.executable, "-m", "benchmarks.cpu", *options, "--json", report]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    (row,) = json.loads(report.read_text())["rows"]
    assert table.startswith("| Workload")
    assert row["errors"] == {"tensorflow": 0}
    assert row["ratio"] == row["peers"]["tensorflow"] / row["ours"]["detops"]
