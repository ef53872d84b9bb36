"""The examples in the README and the manual run as written."""

import gc
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fstlm
from fstlm.cli import main
from tests import ROOT

BLOCK = re.compile(r"^```(python|sh|r)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = {
    str(page.relative_to(ROOT)): blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (blocks := BLOCK.findall(page.read_text("utf-8")))
}


@pytest.fixture(autouse=True)
def samples(monkeypatch, tmp_path):
    monkeypatch.chdir(shutil.copytree(ROOT / "docs/samples", tmp_path / "samples"))


def test_every_guide_has_an_example():
    assert {"README.md", *(f"docs/guides/{x.name}" for x in ROOT.glob("docs/guides/*"))} <= set(
        PAGES
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", PAGES)
def test_examples(page, gpt2, monkeypatch):
    def shared(*given, load=fstlm.load, **options):
        same = given == ("openai-community/gpt2",) and not options
        return gpt2 if same else load(*given, **options)

    monkeypatch.setattr(fstlm, "load", shared)
    names = {"__name__": "example"}
    for language, code in PAGES[page]:
        if language == "python":
            exec(compile(code, page, "exec"), names)
        elif language == "sh":
            for program, *arguments in map(shlex.split, code.replace("\\\n", "").splitlines()):
                assert (program, main(arguments)) == ("fstlm", 0)
                gc.collect()  # each command loads a model


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
def test_the_example_in_r(monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (code,) = (code for language, code in PAGES["docs/guides/surprisal.md"] if language == "r")
    done = subprocess.run(["Rscript", "-"], input=code, text=True, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert re.search(r"surprisal\s+[\d.]+ +-?[\d.]+", done.stdout)
