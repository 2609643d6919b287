"""The benchmarks' own logic, without installing a peer or trusting a clock."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import detops
from benchmarks import chart, detector_profile, workloads
from benchmarks.agreement import DisagreementError, check_agreement
from benchmarks.contenders import Mode, detops_tf, scipy, stock_tf
from benchmarks.cpu.conditions import Machine
from benchmarks.cpu.extra import VARIATIONS
from benchmarks.cpu.lineup import MAIN
from benchmarks.cpu.measure import measure
from benchmarks.cpu.process import ContenderProcess, WorkerDiedError
from benchmarks.cpu.table import extra_table, main_table, memory_table
from benchmarks.gpu.table import gpu_table
from benchmarks.report import Row, format_time, publish
from benchmarks.resident import added_mebibytes
from benchmarks.tasks import TASKS
from tests.support.processes import CHECKOUT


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
    "soft_nms": lambda: workloads.stacked(workloads.rpn, 2, proposals=200),
    "rotated_roi_align_grad": lambda: workloads.dota_rois(batch=2, side=8, channels=3, proposals=9),
    "deformable_attention_grad": lambda: workloads.deformable_detr(batch=2, side=8, channels=3),
}


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, Mode()) for name in SMALL_INPUTS]
    + [(name, Mode(xla=True)) for name in ("multibox_target", "target_assign")]
    + [("deformable_attention_grad", Mode(xla=True))],
)
@pytest.mark.sweep
def test_stock_tensorflow_agrees_with_detops(name, mode):
    task, data = TASKS[name], SMALL_INPUTS[name]()
    stock = getattr(stock_tf, task.op)(data, mode).results()
    ours = getattr(detops_tf, task.op)(data).results()
    check_agreement("stock", stock, task.reference(ours, data), task.tolerances)


def test_scipy_agrees_with_detops_and_a_worse_matching_would_not():
    data = workloads.detr_matching(seed=1, batch=3, outputs=2, queries=20, slots=12)
    tolerances = TASKS["linear_assignment"].tolerances
    theirs, ours = scipy.linear_assignment(data), detops_tf.linear_assignment(data).results()
    check_agreement("scipy", theirs.results(), ours, tolerances)
    with pytest.raises(DisagreementError, match="total costs"):
        check_agreement("scipy", theirs.read(np.roll(theirs.run(), 1, axis=1)), ours, tolerances)


def test_only_the_slope_at_a_cells_centre_is_left_unchecked():
    data = {
        "level_shapes": np.array([[4, 10], [2, 5]]),
        "points_per_level": np.array([1, 2]),
        "locations": np.float32([[[[[0.35, 0.35], [0.35, 0.25], [0.3, 0.2501]]]]]),
        "weights": np.ones((1, 1, 1, 3)),
    }
    results = [np.ones(1), np.ones(1), data["locations"], data["weights"]]
    reference = TASKS["deformable_attention_grad"].reference(results, data)
    assert [np.ma.is_masked(x) for x in reference] == [False, False, True, False]
    assert reference[2].mask[0, 0, 0].tolist() == [[True, False], [False, True], [True, False]]


def test_every_main_row_has_a_tiny_form_for_the_memory_suite():
    tiny = {entry.task.op for entry in VARIATIONS["tiny"].entries()}
    assert tiny == {entry.task.op for entry in MAIN.values()}


@pytest.mark.parametrize(
    ("variation", "name"),
    [
        *[("channels_first", name) for name in ("deformable_psroi_pool_grad", "dense_crf")],
        ("channels_first", "deform_conv2d_grad"),
        ("channels_first", "multilevel_roi_align_grad"),
        ("bfloat16", "roi_max_pool_grad"),
    ],
)
def test_a_mode_changes_the_call_and_not_the_results(variation, name):
    task = VARIATIONS["tiny"].applied_to(TASKS[name])
    if variation == "bfloat16":  # It also cuts the inputs, and allows for rounding the results.
        task = VARIATIONS[variation].applied_to(task)
    data, make_case = task.inputs(), getattr(detops_tf, task.op)
    varied, plain = make_case(data, Mode(**VARIATIONS[variation].mode)), make_case(data)
    assert tf.TensorSpec.from_tensor(varied.run()[0]) != tf.TensorSpec.from_tensor(plain.run()[0])
    check_agreement(variation, varied.results(), plain.results(), task.tolerances)


def test_a_batch_of_suppressions_is_padded_alike():
    data = workloads.stacked(workloads.rpn, 2, proposals=50)
    (stock,), (ours,) = (
        side.nms(data, Mode(eager=True)).results() for side in (stock_tf, detops_tf)
    )
    assert ours.shape == (2, workloads.NMS_KEEP) and (ours[0] != ours[1]).any()
    np.testing.assert_array_equal(stock, ours)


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


def test_in_the_extra_suite_only_an_outclassed_peer_loses_turns():
    entry = next(entry for entry in VARIATIONS["one_thread"].entries() if entry.task.op == "nms")
    processes = {
        "detops": ScriptedProcess([7], [90.0, 80.0, 70.0]),
        "openvino": ScriptedProcess([7], [4.0, 5.0, 6.0]),
        "tensorflow": ScriptedProcess([7], [7.0, 3.0, 2.0]),
        "torchvision": ScriptedProcess([7], [9.0]),
    }
    row = measure(entry, processes, rounds=3)
    assert row.ours | row.peers == {"detops": 80, "openvino": 5, "tensorflow": 3, "torchvision": 9}
    assert all(process.machine.one_thread for process in processes.values())


@pytest.mark.parametrize(
    ("machine", "cores", "arenas"),
    [
        (Machine(), len(os.sched_getaffinity(0)), "1"),
        (Machine(one_thread=True), 1, "1"),
        (Machine(allocator={}), len(os.sched_getaffinity(0)), None),
    ],
)
def test_a_process_starts_on_its_machine(machine, cores, arenas, tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "5")
    reply = "[len(os.sched_getaffinity(0)), os.getenv('MALLOC_ARENA_MAX')]"
    python = tmp_path / "python"
    python.write_text(
        f"#!{sys.executable}\nimport json, os\n"
        f"while input(): print(json.dumps({reply}), flush=True)"
    )
    python.chmod(0o700)
    with closing(ContenderProcess("detops", python)) as process:
        process.ask("versions")
        process.move_to(machine)
        assert process.ask("versions") == [cores, arenas]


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
    row = Row("roi_max_pool", "Max", {"detops": 4.0, "detops-xla": 2.0}, peers)
    assert last_line(main_table([row])) == [
        *("Max", "OpenVINO 13.6", "torchvision 248, MXNet 2,707"),
        *("4.00", "2.00", "3.40x"),
    ]


def test_extra_table_marks_a_peer_that_lacks_the_type():
    row = Row("nms", "NMS", {"detops": 4.0}, {"mxnet": 2.0, "tensorflow": 3.0}, variation="half")
    row.dtypes = {"detops": "bfloat16", "mxnet": "float32", "tensorflow": "bfloat16"}
    assert last_line(extra_table([row])) == [
        *("half", "NMS", "MXNet (float32) 2.00", "TensorFlow 3.00"),
        *("4.00", "0.50x"),
    ]


def test_memory_table_starts_with_the_leanest_peer():
    row = Row("nms", "NMS", memory={"detops": 0.52, "mxnet": 1200, "openvino": 30})
    assert last_line(memory_table([row])) == ["NMS", "OpenVINO 30.0", "MXNet 1,200.0", "0.5"]


def test_memory_counts_scratch_and_kept_buffers_but_not_a_first_calls_needs():
    kept = []

    def call():
        if not kept:
            np.ones(200 << 20, np.uint8)
            kept.append(np.ones(20 << 20, np.uint8))
        return np.ones(40 << 20, np.uint8)[: 10 << 20].copy()

    assert added_mebibytes(call) == pytest.approx(20 + 40 + 10, abs=5)


def test_chart_is_repeatable_and_gives_each_rows_figures(tmp_path):
    rows = [Row("nms", "NMS $<b>$", {"detops": 2.0}, {"mxnet": 90.0, "openvino": 5.0})]
    results, charts = tmp_path / "results.json", [tmp_path / "a.svg", tmp_path / "b.svg"]
    publish("", rows, {"hardware": {"cpu": "Abacus", "cores": 2}}, results)
    for file in charts:
        chart.write_chart(results, file)
    first, second = (file.read_text() for file in charts)
    assert first == second
    for text in ("NMS $&lt;b&gt;$", "2.5x", "detops 2.00 ms, OpenVINO 5.00 ms"):
        assert f">{text}<" in first


def test_chart_refuses_a_row_without_times(tmp_path):
    rows, results = [Row("nms", "NMS", failure="off")], tmp_path / "results.json"
    publish("", rows, {"hardware": {"cpu": "Abacus", "cores": 2}}, results)
    with pytest.raises(ValueError, match=r"no CPU times .* for \['NMS'\]"):
        chart.write_chart(results, tmp_path / "chart.svg")


def test_profile_finds_convolutions_native_ops_and_scopes():
    def step(images):
        with tf.GradientTape() as tape:
            tape.watch(images)
            features = tf.nn.conv2d(images, tf.ones((3, 3, 2, 2)), 1, "SAME")
            pooled = detops.roi_align(features, [[0, 0, 0, 4, 4]], 2)
            with tf.name_scope("head_2"):
                scores = tf.tanh(pooled)
        return tape.gradient(scores, images)

    ops = detector_profile.profile(step, tf.data.Dataset.from_tensors(tf.ones((1, 8, 8, 2))))
    parts = {op.type: detector_profile.part_of(op) for op in ops}
    assert parts["Tanh"] == parts["TanhGrad"] == "head"
    assert {"convolutions", "DetopsRoiSample", "DetopsRoiSampleGrad"} <= set(parts.values())


def test_profile_gives_each_parts_share():
    op = detector_profile.Op
    ops = [op("a/b", "Conv2D", 80), op("loss/b", "Exp", 9), op("gradient_tape/loss/c", "Mul", 11)]
    table = detector_profile.profile_table("step", ops)
    assert last_line(table.rsplit("\n", 1)[0]) == [
        "loss",
        "20.0",
        "20.0%",
        "Mul 11.0%, Exp 9.0%",
    ]


def test_gpu_table_names_the_peer_and_the_method():
    row = Row("nms", "NMS", {"detops": 0.05}, {"torchvision": 0.06}, method="plain calls")
    assert last_line(gpu_table([row])) == [
        *("NMS", "torchvision", "0.0600", "0.0500", "-"),
        *("1.20x", "plain calls"),
    ]


@pytest.mark.parametrize(("time", "text"), [(0.01234, "0.0123"), (99.96, "100"), (None, "-")])
def test_times_keep_three_digits(time, text):
    assert format_time(time) == text


@pytest.mark.sweep
def test_cpu_benchmark_runs_from_the_command_line(tmp_path):
    report = tmp_path / "report.json"
    options = ["--only", "target_assign", "--contenders", "detops", "tensorflow", "--rounds", "1"]
    command = [sys.executable, "-m", "benchmarks.cpu", *options, "--json", report]
    table = subprocess.check_output(command, cwd=CHECKOUT, text=True)
    (row,) = json.loads(report.read_text())["rows"]
    assert table.startswith("| Workload")
    assert row["errors"] == {"tensorflow": 0}
    assert row["ratio"] == row["peers"]["tensorflow"] / row["ours"]["detops"]
