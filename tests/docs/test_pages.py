"""The Python in the docs and docstrings runs, and the docs' links and tables are in order."""

import doctest
import importlib
import re

import pytest

import detops
from tests.docs.manual import PAGES, blocks, prose
from tests.support.processes import CHECKOUT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    """But for the clients, which `tests/edge` and `tests/serving` give an export and a photo."""
    return [x for language, x in blocks(page) if language == "python" and '"street.jpg"' not in x]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_page_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for number, example in enumerate(examples(page)):
        script = tmp_path / f"example_{number}.py"  # AutoGraph reads functions from their files.
        script.write_text(example)
        exec(compile(example, script, "exec"), namespace)


@each_page
def test_no_example_is_in_a_block_that_goes_unchecked(page):
    for language, text in blocks(page):
        assert language in ("python", "sh", "text"), text
        if language == "text":
            assert not re.search(r"^(import|from|detops|python|pytest|pip) ", text, re.MULTILINE)


def test_every_docstring_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, written, results = CHECKOUT / "python", {}, {}
    for file in sorted(source.rglob("*.py")):
        if count := len(re.findall(r"^ *>>> ", file.read_text(), re.MULTILINE)):
            name = ".".join(file.relative_to(source).with_suffix("").parts)
            written[name] = (0, count)
            module = importlib.import_module(name.removesuffix(".__init__"))
            results[name] = tuple(doctest.testmod(module))  # failed, attempted
    assert written and results == written


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


MASK_FUNCTIONS = ["mask_targets", "paste_masks"]


@pytest.mark.parametrize(
    ("page", "heading", "names"),
    [
        ("ops.md", "Support", [name for name in detops.ops.__all__ if name.islower()]),
        ("layers.md", "Layers", detops.layers.__all__),
        (
            "boxes.md",
            "The functions",
            [*filter(str.islower, detops.boxes.__all__), *MASK_FUNCTIONS],
        ),
        ("porting.md", "MXNet", detops.compat.mxnet.__all__),
    ],
)
def test_a_table_has_a_row_for_each_name(page, heading, names):
    section = prose(CHECKOUT / "docs" / page).partition(f"\n## {heading}\n")[2]
    table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0]
    assert sorted(re.findall(r"\n\| `(\w+)", table)) == sorted(names)
