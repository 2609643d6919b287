"""Builds the shared libraries that only tests need."""

import importlib.util
import os
import shlex
import subprocess
from pathlib import Path

from tests.support.processes import CHECKOUT


def folder_of(package):
    """Without importing it."""
    return Path(importlib.util.find_spec(package).origin).parent


def shared_library(path, sources, compile_options=(), libraries=()):
    """Compiles each of `sources`, which are relative to the checkout, and returns `path`."""
    launcher = shlex.split(os.environ.get("CMAKE_CXX_COMPILER_LAUNCHER", ""))
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    objects = [f"{path}.{Path(source).stem}.o" for source in sources]
    for source, target in zip(sources, objects, strict=True):
        options = ["-std=c++17", "-fPIC", "-I.", *compile_options, "-c", source, "-o", target]
        subprocess.run([*launcher, *compiler, *options], check=True, cwd=CHECKOUT)
    linked = [x for library in libraries for x in (library, f"-Wl,-rpath,{Path(library).parent}")]
    command = [*compiler, "-shared", "-Wl,--no-as-needed", *objects, *linked, "-o", path]
    subprocess.run(command, check=True)
    return path
