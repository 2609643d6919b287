"""The Bazel target for TensorFlow Serving compiles what CMake does."""

import json
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.processes import CHECKOUT

RECIPE = CHECKOUT / "examples" / "serving"

# What the server has no use for: the Python binding, XLA, and CMake's precompiled headers.
LEFT_OUT = re.compile(r"cc/binding/|tf_ops/xla_|.*/cmake_pch")


def bazel_compilations():
    """The source and the defines of each. The BUILD file is also Python, given its rules."""
    rules = {}
    scope = {
        "glob": lambda patterns: sorted(
            {str(path.relative_to(CHECKOUT)) for glob in patterns for path in CHECKOUT.glob(glob)}
        ),
        "select": lambda choices: choices[f"@platforms//cpu:{platform.machine()}"],
        "genrule": lambda **rule: None,
        "cc_library": lambda name, **rule: rules.update({f":{name}": rule}),
    }
    exec((RECIPE / "detops.BUILD").read_text(), scope)

    def compiled_for(label):
        rule = rules.get(label, {})
        for source in rule.get("srcs", []):
            assert rule["alwayslink"] and "-ffp-contract=off" in rule["copts"]
            if source.endswith(".cc"):
                yield source, *sorted(rule.get("local_defines", []))
        for dependency in rule.get("deps", []):
            yield from compiled_for(dependency)

    return sorted(compiled_for(":ops"))


def cmake_compilations(build):
    options = ["-DDETOPS_CUDA=OFF", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    command = ["cmake", "-S", CHECKOUT, "-B", build, f"-DPython_EXECUTABLE={sys.executable}"]
    subprocess.run([*command, *options], check=True, stdout=subprocess.DEVNULL)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        source = str(file.relative_to(build if file.is_relative_to(build) else CHECKOUT))
        defines = [
            word[2:] for word in shlex.split(entry["command"]) if word.startswith("-DDETOPS_")
        ]
        if not LEFT_OUT.match(source):
            yield source, *sorted(defines)


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_same_sources_and_backends_as_cmake(tmp_path):
    pytest.importorskip("pybind11", reason="CMake needs it to configure")
    assert bazel_compilations() == sorted(cmake_compilations(tmp_path))


def test_dockerfile_builds_a_released_server_as_its_own_image_does():
    arguments = dict(re.findall(r"^ARG (\w+)=(.*)$", (RECIPE / "Dockerfile").read_text(), re.M))
    assert arguments == {"SERVING_VERSION": "2.20.0", "BAZEL_OPTIONS": '"--config=release"'}


def test_dockerfile_copies_what_exists_and_links_the_target(tmp_path):
    dockerfile = (RECIPE / "Dockerfile").read_text()
    copies = dict(re.findall(r"^COPY (?!--)(\S+) (\S+)$", dockerfile, re.MULTILINE))
    assert all((CHECKOUT / source).exists() for source in copies)
    package = Path(copies["examples/serving/detops.BUILD"]).parent
    for source, *_ in bazel_compilations():
        top = Path(source).parts[0]
        assert Path(copies[top]) == package / top

    (edit,) = re.findall(r"sed -i '(.*)'", dockerfile)
    line = "SUPPORTED_TENSORFLOW_OPS = if_v2([])\n"
    edited = subprocess.run(["sed", edit], input=line, capture_output=True, text=True).stdout
    assert edited == f'SUPPORTED_TENSORFLOW_OPS = ["//{package}:ops"] + if_v2([])\n'
