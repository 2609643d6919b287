"""Chooses an nvcc, and the GPUs to compile for.

As a script, this prints the path of nvcc and then the architectures, separated by semicolons for
CMake. It prints nothing for a build without CUDA.
"""

import argparse
import os
import re
import shutil
import subprocess
from importlib import metadata

# NVIDIA's wheels of nvcc 12 lack nvcc itself.
NVCC_WHEELS = [
    f"nvidia-{name}==13.0.*"
    for name in ("cuda-nvcc", "cuda-runtime", "cuda-cccl", "cuda-crt", "nvvm")
]
WHEELS_DRIVER, WHEELS_CAPABILITY = 580, 75  # the least that CUDA 13 runs on

# Compute capabilities, 86 for 8.6. Machine code also runs on later GPUs of its major version.
COMMON_GPUS = {
    60: "P100, GTX 10",
    70: "V100",
    75: "T4, RTX 20",
    80: "A100, A10, L4, RTX 30 and 40",
    90: "H100, H200",
    100: "B200",
    120: "RTX 50",
}

GET_NVCC_12 = (
    "Put an nvcc 12 on the PATH, from the CUDA Toolkit or with: "
    'conda install -c conda-forge "cuda-nvcc-impl=12" "cuda-cudart-static=12"'
)
WITHOUT_CUDA = "To build without CUDA, give pip -Ccmake.define.DETOPS_CUDA=OFF."


def build_requirements(forced: bool) -> list[str]:
    """NVIDIA's wheels, if there is no nvcc of a version that we take, and a use for one."""
    nvcc = _system_nvcc()
    if nvcc and _major_version(nvcc) >= 12:
        return []
    capabilities, drivers = _ask_gpus("compute_cap"), _ask_gpus("driver_version")
    suits_gpus = (
        bool(capabilities and drivers)
        and min(10 * major + minor for major, minor in capabilities) >= WHEELS_CAPABILITY
        and drivers[0][0] >= WHEELS_DRIVER
    )
    if forced and capabilities and not suits_gpus:
        raise SystemExit(
            f"detops can fetch only nvcc 13, which needs driver {WHEELS_DRIVER} and a GPU no older "
            f"than the T4. {GET_NVCC_12}"
        )
    return NVCC_WHEELS if forced or suits_gpus else []


def find_nvcc() -> str | None:
    """Exits if the only one is too old."""
    nvcc = _system_nvcc()
    if nvcc and _major_version(nvcc) >= 12:
        return nvcc
    for wheel in metadata.distributions(name="nvidia-cuda-nvcc"):
        return str(wheel.locate_file("nvidia/cu13/bin/nvcc"))
    if nvcc:
        raise SystemExit(
            f"detops needs nvcc 12 or later, but {nvcc} is version {_major_version(nvcc)}. To "
            f"fetch nvcc 13, give pip -Ccmake.define.DETOPS_CUDA=ON. {WITHOUT_CUDA}"
        )
    return None


def architectures(nvcc: str, which: str) -> list[str]:
    """Machine code for the GPUs that a word of CUDAARCHS stands for, and PTX for the newest."""
    known = [int(n) for n in re.findall(r"compute_(\d+)", _ask_nvcc(nvcc, "--list-gpu-arch"))]
    if not known:
        raise SystemExit(f"`{nvcc} --list-gpu-arch` lists no GPU. {WITHOUT_CUDA}")
    gpus = _ask_gpus("compute_cap") if which == "native" else []
    present = {10 * major + minor for major, minor in gpus}
    if present and max(present) < min(known):
        raise SystemExit(
            f"{nvcc} cannot compile for this GPU, whose compute capability is {max(present) / 10}. "
            f"{GET_NVCC_12}\n{WITHOUT_CUDA}"
        )
    # A GPU that is newer than nvcc gets the nearest that it knows.
    nearest = {max(n for n in known if n <= gpu) for gpu in present if gpu >= min(known)}
    every = {"all": known, "all-major": [min(known), *(n for n in known if n % 10 == 0)]}
    *older, newest = sorted(set(every.get(which, nearest)) or COMMON_GPUS.keys() & known)
    return [*(f"{n}-real" for n in older), str(newest)]


def _system_nvcc() -> str | None:
    if named := os.environ.get("CUDACXX"):
        return shutil.which(named) or named
    homes = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")]
    folders = [*os.get_exec_path(), *(f"{home}/bin" for home in homes if home)]
    return shutil.which("nvcc", path=os.pathsep.join(folders))


def _major_version(nvcc: str) -> int:
    banner = _ask_nvcc(nvcc, "--version")
    if not (release := re.search(r"release (\d+)\.", banner)):
        raise SystemExit(f"`{nvcc} --version` names no release: {banner!r}. {WITHOUT_CUDA}")
    return int(release[1])


def _ask_nvcc(nvcc: str, option: str) -> str:
    try:
        return subprocess.check_output([nvcc, option], stderr=subprocess.STDOUT, text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "output", None) or error
        raise SystemExit(f"`{nvcc} {option}` failed: {reason}\n{WITHOUT_CUDA}") from None


def _ask_gpus(version_field: str) -> list[tuple[int, int]]:
    """The major and the minor version, for each GPU."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={version_field}", "--format=csv,noheader"]
    listed = subprocess.run(command, capture_output=True, text=True).stdout
    return [(int(major), int(minor)) for major, minor in re.findall(r"(?m)^(\d+)\.(\d+)", listed)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architectures", help="as in CUDAARCHS")
    chosen = parser.parse_args().architectures or "native"
    if nvcc := find_nvcc():
        if chosen in ("native", "common", "all", "all-major"):
            chosen = ";".join(architectures(nvcc, chosen))
        print(f"{nvcc};{chosen}")


if __name__ == "__main__":
    main()
