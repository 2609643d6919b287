"""`tf_ops/op_definitions.txt` shows the ops as TensorFlow has them, so that a change is seen.

`python -m tests.ops.test_definitions` writes the file anew.
"""

import re

import tensorflow as tf
from google.protobuf import text_format

import detops  # noqa: F401 (registers the ops)
from detops_kernels import OPS
from tests.support.processes import CHECKOUT

DEFINITIONS = CHECKOUT / "tf_ops" / "op_definitions.txt"
HEADER = """\
# The raw ops as TensorFlow registers them, from cc/ops/*/op.h. SavedModels store these names, so an
# op may only gain attributes that have defaults. Written by `python -m tests.ops.test_definitions`.
"""


def describe_value(value):
    return text_format.MessageToString(value, as_one_line=True).partition(": ")[2]


def describe(op):
    definition = tf.Graph().op_def_for_type(f"Detops{op}")
    yield f"\n{definition.name}"
    for kind, tensors in [("input", definition.input_arg), ("output", definition.output_arg)]:
        for tensor in tensors:
            yield f"  {kind:6} {tensor.name}: {tensor.type_attr or tf.as_dtype(tensor.type).name}"
    for attr in definition.attr:
        types = ", ".join(tf.as_dtype(x).name for x in attr.allowed_values.list.type)
        default = f" = {describe_value(attr.default_value)}" * attr.HasField("default_value")
        yield f"  attr   {attr.name}: {f'one of {types}' if types else attr.type}{default}"


def definitions():
    return HEADER + "".join(f"{line}\n" for op in sorted(OPS) for line in describe(op))


def test_the_file_is_up_to_date():
    assert DEFINITIONS.read_text() == definitions()


def test_the_manual_gives_each_raw_op_its_folder():
    rows = re.findall(
        r"^\| (`\w.*?) \| .* \| `(cc/ops/\w+)/` \|$",
        (CHECKOUT / "docs" / "architecture.md").read_text(),
        re.MULTILINE,
    )
    folders = {op: folder for ops, folder in rows for op in re.findall(r"`(\w+)`", ops)}
    assert folders.keys() == OPS.keys()
    for op, folder in folders.items():
        assert f'kName = "{op}";' in (CHECKOUT / folder / "op.h").read_text()


if __name__ == "__main__":
    DEFINITIONS.write_text(definitions())
