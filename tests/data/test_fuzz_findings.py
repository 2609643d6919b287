"""What tests/fuzz/readers.py has found, and that its own datasets are sound."""

import pytest

from detops import data
from tests.data.writers import write
from tests.fuzz.readers import DATASETS, check


@pytest.mark.parametrize("files", DATASETS)
def test_the_fuzzer_starts_from_datasets_with_boxes(tmp_path, files):
    check(data.read, write(tmp_path, files))
    assert data.read(tmp_path).class_counts()["cat"] > 0


def test_a_yaml_escape_past_unicode(tmp_path):
    write(tmp_path, {"data.yaml": r'names: ["\UFFFFFFFF"]', "labels/a.txt": ""})
    with pytest.raises(ValueError, match=r"data\.yaml: it is not valid YAML"):
        data.read(tmp_path)
