"""Imports run one way. The sources are parsed, so this loads no TensorFlow."""

import ast
import graphlib
import sys
from typing import NamedTuple

import pytest

from tests.support.processes import CHECKOUT

# From the bottom up. A part may import itself, and the parts in the rows before its own.
TIERS = [
    ["detops_kernels", "detops._tracing"],
    ["detops._library"],
    ["detops.arguments", "detops._files", "detops._images"],
    ["detops.ops"],
    ["detops.boxes", "detops.data"],
    ["detops.losses", "detops.masks"],
    ["detops.layers", "detops.compat", "detops.portable"],
    ["detops.models"],
    ["detops.edge"],
    ["detops.serving", "detops.training"],
    ["detops"],
    ["detops_cli"],
]
TIER_OF = {part: tier for tier, parts in enumerate(TIERS) for part in parts}

SOURCE = CHECKOUT / "python"
FILES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted([*SOURCE.rglob("*.py"), *SOURCE.rglob("*.pyi")])
}


class Import(NamedTuple):
    source: str
    target: str
    when: str  # "import", "call" or "type checking"


def imports_in(source, node, when="import"):
    if isinstance(node, ast.Import):
        yield from (Import(source, alias.name, when) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, f"{source} has a relative import"
        for alias in node.names:
            module = f"{node.module}.{alias.name}"
            yield Import(source, module if module in FILES else node.module, when)
    elif isinstance(node, ast.FunctionDef):
        when = "call"
    elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        when = "type checking"
    for child in ast.iter_child_nodes(node):
        yield from imports_in(source, child, when)


IMPORTS = [
    found for name, path in FILES.items() for found in imports_in(name, ast.parse(path.read_text()))
]
OWN_IMPORTS = [found for found in IMPORTS if found.target in FILES]


def part_of(module):
    package, *rest = module.split(".")
    return ".".join([package, *rest[:1]]) if package == "detops" else package


def packages_loaded_by(*modules):
    """The top-level packages, but for Python's own, that importing `modules` brings in."""
    loaded, waiting = set(), set(modules)
    while waiting:
        loaded.add(module := waiting.pop())
        waiting |= {x.target for x in IMPORTS if (x.source, x.when) == (module, "import")}
        waiting = (waiting | {module.rpartition(".")[0] or module}) - loaded
    return {module.partition(".")[0] for module in loaded} - sys.stdlib_module_names


def test_every_part_has_a_tier():
    assert set(map(part_of, FILES)) == TIER_OF.keys()


def test_a_part_imports_only_from_below():
    def points_down(found):
        source, target = part_of(found.source), part_of(found.target)
        return source == target or TIER_OF[target] < TIER_OF[source]

    assert [found for found in OWN_IMPORTS if not points_down(found)] == []


def test_no_modules_import_each_other():
    graph = graphlib.TopologicalSorter()
    for found in OWN_IMPORTS:
        graph.add(found.source, found.target)
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        pytest.fail(f"a cycle: {' <- '.join(error.args[1])}")


def test_only_the_commands_put_off_importing_our_modules():
    late = {part_of(found.source) for found in OWN_IMPORTS if found.when == "call"}
    assert late == {"detops_cli"}


def test_the_package_needs_no_extra():
    # Protocol buffers, which are in `google`, come with TensorFlow.
    needed = {"detops", "detops_kernels", "tensorflow", "keras", "numpy", "google"}
    assert packages_loaded_by("detops") == needed


def test_the_kernels_need_numpy_alone():
    assert packages_loaded_by("detops_kernels") == {"detops_kernels", "numpy"}


def test_help_loads_nothing_but_the_command():
    commands = [name for name, path in FILES.items() if "def add_arguments(" in path.read_text()]
    assert "detops_cli.train" in commands
    assert packages_loaded_by("detops_cli.__main__", *commands) == {"detops_cli"}
