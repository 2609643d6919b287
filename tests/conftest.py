"""Keeps the default run short. `pytest --sweep` runs every case, with nothing turned down."""

import collections
import gc
import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="also run the cases marked `sweep`")


def pytest_configure(config):
    gc.set_threshold(100_000)  # TensorFlow makes many objects, and little garbage.
    if not config.getoption("sweep"):
        # The tests' tensors are tiny, so optimising XLA's machine code takes longer than it saves.
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


def pytest_collection_finish():
    gc.freeze()  # What was imported stays, so the garbage collector need not walk it again.


def pytest_collection_modifyitems(config, items):
    if config.getoption("sweep"):
        return
    kept, left_out, seen = [], [], collections.Counter()
    for item in items:
        test, mark = item.nodeid.partition("[")[0], item.get_closest_marker("sweep")
        every = mark.kwargs.get("but_every") if mark else 1
        (kept if every and seen[test] % every == 0 else left_out).append(item)
        seen[test] += 1
    items[:] = kept
    config.hook.pytest_deselected(items=left_out)


# These import detops late, so that the kernels' tests need no TensorFlow.
@pytest.fixture(scope="session")
def shapes_folder(tmp_path_factory):
    from detops.training.shapes import write_shapes

    folder = tmp_path_factory.mktemp("shapes")
    # Nine leaves a last batch of one, and so an empty batch for a second replica.
    write_shapes(folder, {"train": 9, "val": 3}, size=(96, 144))
    return folder


@pytest.fixture(scope="session")
def shapes(shapes_folder):
    from detops import data

    return data.read(shapes_folder, "train")
