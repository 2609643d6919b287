"""A virtual environment per peer, since their requirements conflict. Each is kept for reuse."""

import subprocess
import sys
from pathlib import Path

from benchmarks.cpu.lineup import Contender
from benchmarks.report import progress


def python_for(contender: Contender, cache: Path) -> Path:
    """The interpreter that runs `contender`, installing it from PyPI if need be."""
    if not contender.requirements:
        return Path(sys.executable)
    folder = cache.absolute() / (contender.environment or contender.module)
    python = folder / "bin" / "python"
    receipt = folder / "installed.txt"  # Written last, so an interrupted install is redone.
    wanted = "\n".join(contender.requirements)
    if not (python.exists() and receipt.exists() and receipt.read_text() == wanted):
        progress(f"Installing {', '.join(contender.requirements)} into {folder}")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = ["-m", "pip", "install", "--quiet", *contender.requirements]
        subprocess.run([str(python), *install], stdout=sys.stderr, check=True)
        receipt.write_text(wanted)
    return python
