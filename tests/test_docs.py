"""The Python examples in the README and the manual run as written."""

import re

import pytest

import fstlm
from tests import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    str(page.relative_to(ROOT))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


def test_the_examples_are_found():
    assert {"README.md", "docs/models.md"} <= set(PAGES)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", PAGES)
def test_examples(page, gpt2, monkeypatch, tmp_path):
    def shared(*given, load=fstlm.load, **options):
        same = given == ("openai-community/gpt2",) and not options
        return gpt2 if same else load(*given, **options)

    monkeypatch.setattr(fstlm, "load", shared)
    monkeypatch.chdir(tmp_path)
    code = "\n".join(BLOCK.findall((ROOT / page).read_text("utf-8")))
    exec(compile(code, page, "exec"), {"__name__": "example"})
