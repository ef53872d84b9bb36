"""The reference lists exactly the public names, with their true arguments."""

import importlib
import inspect
import re

import pytest

from tests import ROOT

_, *PARTS = re.split(r"^## (\S+)$", (ROOT / "docs/reference.md").read_text("utf-8"), flags=re.M)
SECTIONS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
FOR_THE_LOOP = {"draw", "held_out", "loss", "rate", "scale", "to", "token_losses"}


def entries(module):
    """(The class, for a member; the name; its arguments, if they are shown.)"""
    owner = None
    for cell in re.findall(r"^\| (`.*?`) \|", SECTIONS[module], re.M):
        for dot, name, arguments in re.findall(r"`(\.?)(\w+)(\(.*?\))?`", cell):
            yield owner if dot else None, name, arguments
            owner = owner if dot else name


def arguments_of(function):
    signature = inspect.signature(function)
    parameters = (x for x in signature.parameters.values() if x.name != "self")
    bare = [x.replace(annotation=x.empty) for x in parameters]
    shown = str(signature.replace(parameters=bare, return_annotation=signature.empty))
    return re.sub(r"<function .*? at \w+>", "...", shown)


def members(cls):
    own = (base for base in cls.__mro__ if base.__module__.startswith("fstlm"))
    return {
        name
        for base in own
        for name, value in vars(base).items()
        if not name.startswith("_") and (inspect.isroutine(value) or isinstance(value, property))
    }


def test_every_module_that_exports_names_has_a_section():
    package = ROOT / "fstlm"
    paths = [path for part in package.iterdir() for path in (part, *part.glob("**/*.py"))]
    exporting = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        for path in paths
        if path.suffix == ".py" and "\n__all__ = " in path.read_text("utf-8")
    }
    assert exporting == set(SECTIONS)


@pytest.mark.parametrize("module", SECTIONS)
def test_names_and_arguments(module):
    imported = importlib.import_module(module)
    listed = list(entries(module))
    assert sorted(name for owner, name, _ in listed if not owner) == sorted(imported.__all__)
    for owner, name, arguments in listed:
        value = getattr(getattr(imported, owner) if owner else imported, name)
        if arguments or inspect.isfunction(value):
            assert arguments == arguments_of(value), name
        if inspect.isclass(value):
            shown = {member for of, member, _ in listed if of == name}
            assert members(value) - shown <= (FOR_THE_LOOP if "neural" in module else set()), name


@pytest.mark.parametrize("page", ["README.md", *sorted(x.name for x in ROOT.glob("docs/*.md"))])
def test_links_lead_somewhere(page):
    path = ROOT / page if page == "README.md" else ROOT / "docs" / page
    prose = re.sub(r"```.*?```|`.*?`", "", path.read_text("utf-8"), flags=re.S)
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose):
        file, _, anchor = link.partition("#")
        target = path.parent / file if file else path
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings]
            assert anchor in slugs, link
