"""The generated reference shows every public name with a docstring, and links lead somewhere."""

import importlib
import inspect
import re

import pytest

import fstlm
from tests import ROOT

REFERENCE = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/reference/*.md"))
MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for part in (ROOT / "fstlm").iterdir()
    for path in (part, *part.glob("**/*.py"))
    if path.suffix == ".py" and "\n__all__ = " in path.read_text("utf-8")
)
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("benchmarks/*.md")]  # MkDocs checks those in docs/


def test_the_reference_shows_every_public_name():
    shown = re.findall(r"^::: (\S+)$", REFERENCE, re.M)
    listed = [f"fstlm.{name}" for name in re.findall(r"^ +- (\w+)$", REFERENCE, re.M)]
    assert sorted(shown + listed) == sorted([*MODULES, *(f"fstlm.{x}" for x in fstlm.__all__)])


@pytest.mark.parametrize("module", MODULES)
def test_every_public_function_class_and_method_has_a_docstring(module):
    imported = importlib.import_module(module)
    values = {name: getattr(imported, name) for name in imported.__all__}
    for name, cls in list(values.items()):
        for base in cls.__mro__ if inspect.isclass(cls) else ():
            own = vars(base) if base.__module__.startswith("fstlm") else ()
            values |= {f"{name}.{x}": getattr(cls, x) for x in own if not x.startswith("_")}
    described = {x: y for x, y in values.items() if callable(y) or isinstance(y, property)}
    assert described and not [name for name, x in described.items() if not inspect.getdoc(x)]


def test_the_index_lists_every_benchmark():
    index = (ROOT / "benchmarks/README.md").read_text("utf-8")
    scripts = {path.name for path in ROOT.glob("benchmarks/*.py")}
    assert set(re.findall(r"`(\w+\.py)\b", index)) == scripts


@pytest.mark.parametrize("path", sorted(PAGES), ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    prose = re.sub(r"```.*?```|`.*?`", "", path.read_text("utf-8"), flags=re.S)
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose):
        file, _, anchor = link.partition("#")
        target = path.parent / file if file else path
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
            assert anchor in slugs, link
