import pytest

from detops import data
from detops.training.shapes import write_shapes


@pytest.fixture(scope="session")
def shapes_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    # Nine leaves a last batch of one, and so an empty batch for a second replica.
    write_shapes(folder, {"train": 9, "val": 3}, size=(96, 144))
    return folder


@pytest.fixture(scope="session")
def shapes(shapes_folder):
    return data.read(shapes_folder, "train")
