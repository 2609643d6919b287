"""No wide instruction has leaked into code that an older CPU runs; see `cc/core/backend.h`."""

import platform
import re
import subprocess

import pytest

import detops_kernels

# In 64-bit code these first bytes, after any segment or address-size prefix, mean nothing else.
PREFIXES = {"c4": "avx2", "c5": "avx2", "62": "avx512"}
INSTRUCTION = re.compile(r"\t(?:(?:64|65|67) )*(c4|c5|62) ")
ALLOWED_IN = {"avx2": ("avx2_backend", "avx512_backend"), "avx512": ("avx512_backend",)}


def wide_functions(library):
    """Each function that has an AVX or an AVX-512 instruction, with which of them."""
    command = ["objdump", "--disassemble", "--wide", "--insn-width=16", library]
    listing = subprocess.check_output(command, text=True)
    for function in listing.split("\n\n"):
        name = function.partition("\n")[0]
        for prefix in set(INSTRUCTION.findall(function)):
            yield name, PREFIXES[prefix]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="AArch64 has only one backend")
def test_wide_instructions_stay_in_their_own_backend():
    found = set(wide_functions(detops_kernels.LIBRARY_DIR / "libdetops_kernels.so"))
    built = ALLOWED_IN.keys() & detops_kernels.backends()
    assert built <= {isa for _, isa in found}, "the disassembly was not understood"
    assert not {(name, isa) for name, isa in found if not any(x in name for x in ALLOWED_IN[isa])}
