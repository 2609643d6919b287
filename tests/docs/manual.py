"""The pages of the docs, and the examples and commands in them."""

import re
import shlex

from tests.support.processes import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """The language and the text of each fenced block."""
    return _BLOCK.findall(page.read_text())


def prose(page):
    return _BLOCK.sub("", page.read_text())


def shell_commands(page):
    """The words of each command in the `sh` blocks."""
    text = "".join(text for language, text in blocks(page) if language == "sh")
    return _commands(text.replace("\\\n", " ").splitlines())


def inline_commands(page):
    """Likewise in the prose, but for bare mentions such as `detops train`."""
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    return _commands(x for x in spans if re.match(r"(\w+=\S+ )*(detops \S+|python|pytest|pip) ", x))


def _commands(lines):
    commands = []
    for line in lines:
        for command in line.split("&&"):
            words = shlex.split(command, comments=True)
            while words and re.match(r"\w+=", words[0]):
                del words[0]
            commands += [words] if words else []
    return commands
