"""The commands in the docs are ones that the programs take.

Most need a dataset, a download, a server or minutes, so they are stopped once they are parsed.
"""

import argparse
import re
import runpy
import sys
import tomllib

import numpy as np
import pytest
from PIL import Image

from detops_cli.__main__ import COMMANDS, main
from tests.docs.manual import PAGES, inline_commands, shell_commands
from tests.support.processes import CHECKOUT

DOCUMENTED = {
    " ".join(words): words
    for page in PAGES
    for words in shell_commands(page) + inline_commands(page)
}


def each_command(wanted):
    chosen = {text: words for text, words in DOCUMENTED.items() if wanted(words)}
    assert chosen
    return pytest.mark.parametrize("words", chosen.values(), ids=chosen)


def filled_in(arguments):
    """Takes every `[option]` of a synopsis, the first of `a|b`, and one of `MANY...`."""
    return [word.strip("[]").removesuffix("...").partition("|")[0] for word in arguments]


class Parsed(Exception):
    pass


@pytest.fixture
def stop_after_parsing(monkeypatch):
    parse = argparse.ArgumentParser.parse_args

    def parse_and_stop(*arguments):
        parse(*arguments)
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)


@each_command(lambda words: words[0] == "detops")
def test_detops_takes_it(words, stop_after_parsing):
    with pytest.raises(Parsed):
        main(filled_in(words[1:]))


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_on_a_page_that_shows_its_command(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    usage = capsys.readouterr().out.partition("\n\n")[0]
    texts = [page.read_text() for page in PAGES]
    shown = "".join(text for text in texts if f"detops {command}" in text)
    options = re.compile(r"--[\w-]+")
    assert set(options.findall(usage)) <= set(options.findall(shown))


@each_command(lambda words: words[0] == "python" and words[1:3] != ["-m", "build"])
def test_a_script_takes_it(words, stop_after_parsing, monkeypatch):
    is_module = words[1] == "-m"
    name, *arguments = words[1 + is_module :]
    path = CHECKOUT / (name.replace(".", "/") if is_module else name)
    script = path / "__main__.py" if path.is_dir() else path.with_suffix(".py")
    source = script.read_text()
    if ".parse_args(" not in source or "\nimport torch" in source:
        assert '__name__ == "__main__"' in source  # All that can be told without running it.
        return
    monkeypatch.syspath_prepend(CHECKOUT if is_module else script.parent)
    monkeypatch.setattr(sys, "argv", [name, *filled_in(arguments)])
    with pytest.raises(Parsed):
        runpy.run_path(str(script), run_name="__main__")


def test_the_files_and_extras_that_they_name_exist():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    text = " ".join(DOCUMENTED)
    extras = {extra for found in re.findall(r"\.\[([\w,]+)\]", text) for extra in found.split(",")}
    assert extras and extras <= project["optional-dependencies"].keys()
    paths = re.findall(r"(?<= )(?:tests|examples|benchmarks)/[\w./]+", text)
    assert paths and [path for path in paths if not (CHECKOUT / path).exists()] == []


@pytest.mark.parametrize("words", shell_commands(CHECKOUT / "docs/crf.md"), ids=" ".join)
def test_refine_runs_as_shown(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    right = np.tile(np.arange(32) >= 16, (16, 1))
    Image.fromarray(np.uint8(200 * right)).save("photo.jpg")
    Image.fromarray(np.uint8(right)).save("mask.png")
    Image.fromarray(np.uint8(np.where(np.arange(16)[:, None] == 8, right, 255))).save(
        "scribbles.png"
    )
    np.save("probabilities.npy", np.where(right, 0.9, 0.1)[::4, ::4])

    assert main(words[1:]) == 0
    out = words[words.index("--out") + 1]
    labels = np.load(out).argmax(-1) if out.endswith(".npy") else np.asarray(Image.open(out))
    np.testing.assert_array_equal(labels, right)
