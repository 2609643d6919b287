"""The build's choices, on machines made of a folder of stand-in programs and packages."""

import email
import os
import subprocess
import sys
import tarfile

import pytest

from tests.support.processes import CHECKOUT

NVCC_GPUS = {12: (50, 60, 70, 75, 80, 86, 89, 90), 13: (75, 80, 86, 89, 90, 100, 103, 120, 121)}


class Machine:
    """A Python with no packages but the build's tools, and a PATH with no program but CMake."""

    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        (self.packages,) = folder.glob("lib/*/site-packages")
        # As pip isolates a build: its tools are on PYTHONPATH, and the user's packages are hidden.
        self.tools = folder / "tools"
        self.tools.mkdir()
        hide = f"import sys; sys.path.remove({str(self.packages)!r})"
        (self.tools / "sitecustomize.py").write_text(hide)
        for name in "scikit_build_core", "packaging", "pathspec":
            (self.tools / name).symlink_to(pytest.importorskip(name).__path__[0])
        (self.bin / "cmake").symlink_to(f"{pytest.importorskip('cmake').CMAKE_BIN_DIR}/cmake")

    def install(self, name, version):
        info = self.packages / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    def program(self, name, script):
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def nvcc(self, major):
        listed = " ".join(f"compute_{gpu}" for gpu in NVCC_GPUS.get(major, ()))
        self.program("nvcc", f'[ $1 = --version ] && echo "release {major}.0" || echo {listed}')

    def gpus(self, *capabilities, driver="580.65.06"):
        asks_driver = '[ "$1" = --query-gpu=driver_version ]'
        listed = " ".join(capabilities)
        self.program("nvidia-smi", f'{asks_driver} && echo {driver} || printf "%s\\n" {listed}')

    def python(self, *arguments):
        """What it prints last. An exit with a message is raised again."""
        path = os.pathsep.join(map(str, [self.tools, CHECKOUT / "build_support"]))
        done = subprocess.run(
            [self.bin / "python", *arguments],
            env={"PATH": self.bin, "PYTHONPATH": path, "PYTHONNOUSERSITE": "1"},
            cwd=CHECKOUT,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SystemExit(done.stderr)
        return done.stdout.strip().rpartition("\n")[2]

    def hook(self, name, *arguments, **options):
        settings = {f"cmake.define.{option}": value for option, value in options.items()}
        return self.python("-c", f"import backend; print(backend.{name}(*{arguments}, {settings}))")

    def build_requirements(self, **options):
        return self.hook("get_requires_for_build_wheel", **options)

    def dependencies(self, **options):
        info = self.hook("prepare_metadata_for_build_wheel", str(self.folder), **options)
        return required_by((self.folder / info / "METADATA").read_bytes())

    def architectures(self, *options):
        return self.python("build_support/cuda_toolkit.py", *options).partition(";")[2]


def required_by(metadata):
    return [x for x in email.message_from_bytes(metadata).get_all("Requires-Dist") if ";" not in x]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("name", "version", "dependencies"),
    [
        ("tensorflow", "2.20.0", ["tensorflow==2.20.*", "keras>=3.12"]),
        ("tensorflow-cpu", "2.21.1", ["tensorflow-cpu==2.21.*", "keras>=3.12"]),
        ("tf-nightly", "2.99.0.dev20300101", ["tf-nightly==2.99.0.dev20300101"]),
    ],
)
def test_the_users_tensorflow_is_kept(machine, name, version, dependencies):
    machine.install(name, version)
    assert "tensorflow" not in machine.build_requirements()
    assert machine.dependencies() == [*dependencies, "numpy>=1.26"]
    found = machine.python("build_support/installed_tensorflow.py")
    assert found == f"{version};{machine.packages / 'tensorflow'}"


def test_without_tensorflow_a_supported_one_is_fetched_unless_it_is_not_wanted(machine):
    assert "'tensorflow>=2." in machine.build_requirements()
    assert "tensorflow" not in machine.build_requirements(DETOPS_TENSORFLOW="OFF")
    assert machine.dependencies(DETOPS_TENSORFLOW="OFF") == ["numpy>=1.26"]


@pytest.mark.parametrize("version", ["2.19.1", "2.99.0"])
def test_an_unsupported_tensorflow_is_refused_at_once(machine, version):
    machine.install("tensorflow", version)
    with pytest.raises(SystemExit, match=f"supports tensorflow>=2.20,<.*tensorflow {version}"):
        machine.build_requirements()


def test_two_tensorflows_are_refused(machine):
    machine.install("tensorflow", "2.21.0")
    machine.install("tensorflow-cpu", "2.22.0")
    with pytest.raises(SystemExit, match=r"tensorflow 2\.21\.0 and tensorflow-cpu 2\.22\.0"):
        machine.build_requirements()


def test_the_docs_state_the_supported_range(machine):
    supported = machine.python("-c", "import installed_tensorflow as x; print(x.SUPPORTED)")
    assert f"`{supported}`" in (CHECKOUT / "docs/installing.md").read_text()


def test_an_sdist_does_not_pin_the_packers_tensorflow(machine):
    machine.install("tensorflow-cpu", "2.21.0")
    name = machine.hook("build_sdist", str(machine.folder))
    with tarfile.open(machine.folder / name) as sdist:
        root = name.removesuffix(".tar.gz")
        metadata = sdist.extractfile(f"{root}/PKG-INFO").read()
        assert f"{root}/build_support/backend.py" in sdist.getnames()
    assert required_by(metadata)[0].startswith("tensorflow") and b"2.21" not in metadata
    assert b"Dynamic: Requires-Dist" in metadata


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_other_systems_get_a_sentence(machine, platform):
    script = f"import backend, sys; sys.platform = {platform!r}; backend.build_wheel('')"
    with pytest.raises(SystemExit, match=r"^detops builds only on Linux\..*\n$"):
        machine.python("-c", script)


@pytest.mark.parametrize(
    ("nvcc", "gpus", "architectures"),
    [
        (13, [], "75-real;80-real;90-real;100-real;120"),
        (12, [], "60-real;70-real;75-real;80-real;90"),
        (13, ["7.5"], "75"),
        (13, ["8.9", "8.6", "8.9"], "86-real;89"),
        (13, ["6.1", "9.0"], "90"),
        (12, ["12.0"], "90"),
    ],
)
def test_cuda_is_built_for_the_gpus_present_or_else_the_common_ones(
    machine, nvcc, gpus, architectures
):
    machine.nvcc(nvcc)
    common = machine.architectures()
    machine.gpus(*gpus)
    assert machine.architectures() == architectures
    assert machine.architectures("--architectures=common") == common
    assert machine.architectures("--architectures=all").count(";") == len(NVCC_GPUS[nvcc]) - 1
    assert machine.architectures("--architectures=80-real;90") == "80-real;90"


def test_nvcc_is_fetched_where_it_is_missing_and_of_use(machine):
    def fetched(**options):
        return "nvidia-cuda-nvcc==13" in machine.build_requirements(**options)

    assert not fetched() and fetched(DETOPS_CUDA="ON")
    machine.gpus("7.0")
    assert not fetched()
    machine.gpus("8.6", driver="550.54.14")
    assert not fetched()
    with pytest.raises(SystemExit, match=r"needs driver 580.*conda install"):
        fetched(DETOPS_CUDA="ON")
    machine.gpus("8.6")
    assert fetched() and not fetched(DETOPS_CUDA="OFF")
    machine.nvcc(11)
    assert fetched()
    machine.nvcc(12)
    assert not fetched()


def test_an_nvcc_that_will_not_do_is_reported(machine):
    machine.program("nvcc", "echo libstdc++ is missing; exit 1")
    with pytest.raises(SystemExit, match=r"(?s)nvcc --version` failed: libstdc.*DETOPS_CUDA=OFF"):
        machine.build_requirements()
    machine.nvcc(11)
    with pytest.raises(SystemExit, match="is version 11"):
        machine.architectures()
    machine.nvcc(13)
    machine.gpus("7.0")
    with pytest.raises(SystemExit, match=r"capability is 7\.0\. Put an nvcc 12"):
        machine.architectures()
