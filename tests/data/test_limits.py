"""Files past the limits are refused without being read: shown under a cap on memory."""

import json
import os
import struct
import subprocess
import sys
import zlib

import pytest

from tests.data.writers import CAT, image, png_chunk, voc, write
from tests.support.processes import CHECKOUT

SCRIPT = """
import json, pathlib, resource, sys
from tests.fuzz.readers import import_readers

read = import_readers().read
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
messages = {}
for case in pathlib.Path(sys.argv[1]).iterdir():
    try:
        read(case).require_pictures()
    except ValueError as error:
        messages[case.name] = str(error)
print(json.dumps(messages))
"""


def png_claiming(width, height):
    header = png_chunk(b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT" + zlib.compress(bytes(99)))


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 9}">' for n in range(12))
ALIASES = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))

# The file, its content or length, and what must be said of it.
CASES = {
    "long JSON": ("a.json", 2**31 + 1, "past the limit of 2,147,483,648"),
    "long XML": ("a.xml", 2**26 + 1, "past the limit of 67,108,864"),
    "long labels": ("a.txt", 2**26 + 1, "past the limit of 67,108,864"),
    "long YAML": ("a.yaml", 2**20 + 1, "past the limit of 1,048,576"),
    "long image": ("a.jpg", 2**29 + 1, "past the limit of 536,870,912"),
    "large image": ("a.jpg", png_claiming(9000, 9000), "past the limit of 80,000,000 pixels"),
    "vast image": ("a.jpg", png_claiming(2**30, 2**30), "past the limit of 80,000,000 pixels"),
    "JSON too long to load": ("a.json", 2**30, "does not fit in memory"),
    "JSON too long to decode": ("a.json", 2**27, "does not fit in memory"),
    "entities": (
        "a.xml",
        f'<!DOCTYPE a [<!ENTITY e0 "ha">{LAUGHS}]>' + voc(("&e12;", *CAT[1:])),
        "entities, which are not expanded",
    ),
    "aliases": ("a.yaml", f"a0: &a0 ha\n{ALIASES}names: *a12", "must be a class name"),
}


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    root = tmp_path_factory.mktemp("limits")
    for case, (name, content, _) in CASES.items():
        write(root / case, {"a.jpg": image(), "a.txt": ""})
        if isinstance(content, int):
            # Sparse, so it takes no disk. Zeros alone would pass for UTF-32, and decode to a
            # quarter of their size.
            os.truncate(write(root / case, {name: "    "}) / name, content)
        else:
            write(root / case, {name: content})
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, root],
        cwd=CHECKOUT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
@pytest.mark.parametrize("case", CASES)
def test_past_a_limit(messages, case):
    name, _, cause = CASES[case]
    assert f"/{name}: " in messages[case]
    assert cause in messages[case]
    assert len(messages[case]) < 1000
