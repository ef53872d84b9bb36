"""The Python examples in the README and the manual run as written."""

import re
from pathlib import Path

import pytest

import fstlm

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = ["README.md", *(f"docs/{x}.md" for x in ("models", "ngrams", "testing", "transducers"))]


def test_every_page_with_python_is_listed():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    found = {str(page.relative_to(ROOT)) for page in pages if BLOCK.search(page.read_text("utf-8"))}
    assert found == set(PAGES)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("page", PAGES)
def test_examples(page, gpt2, monkeypatch):
    monkeypatch.setattr(fstlm, "load", {"openai-community/gpt2": gpt2}.__getitem__)
    code = "\n".join(BLOCK.findall((ROOT / page).read_text("utf-8")))
    exec(compile(code, page, "exec"), {"__name__": "example"})
