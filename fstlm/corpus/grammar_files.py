"""Opening a grammar by its built-in name, or from an OpenFst file."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from fstlm import Error, Transducer, grammars

_FST_MAGIC = (2125659606).to_bytes(4, "little")


def open_grammar(name: str, token_type: str | None = None) -> Transducer:
    """`name` is a function of `fstlm.grammars`, FILE.fst, FILE.far, or FILE.far:RULE."""
    if name in grammars.__all__:
        built_in: Callable[[], Transducer] = getattr(grammars, name)
        return built_in()
    path, rule = split_rule(name)
    if not os.path.exists(path):
        if os.sep in path or path.lower().endswith((".fst", ".far")):
            raise Error(f"the grammar file {path!r} does not exist")
        raise Error(
            f"unknown grammar {name!r}; use {', '.join(grammars.__all__)}, or the path of a "
            ".fst or .far file"
        )
    fst = _read(path, rule)
    try:
        return Transducer(fst, token_type)
    except Error as error:
        raise Error(f"{name}: {error}") from None


def split_rule(name: str) -> tuple[str, str | None]:
    """The file that a grammar's name refers to, and the rule in it if one is named."""
    if ":" in name and not os.path.exists(name):
        path, rule = name.rsplit(":", 1)
        return path, rule
    return name, None


def _read(path: str, rule: str | None) -> Any:
    import pynini

    try:
        with open(path, "rb") as file:
            single = file.read(4) == _FST_MAGIC
    except OSError as error:
        raise Error(f"cannot read the grammar {path!r}: {error.strerror}") from None
    damaged = Error(
        f"{path!r} is not an OpenFst .fst or .far file, or is damaged; save the grammar with "
        "Pynini's Fst.write"
    )
    with _openfst_silenced():
        try:
            rules = {"": pynini.Fst.read(path)} if single else dict(pynini.Far(path))
        except (pynini.FstIOError, pynini.FstOpError, pynini.FstArgError, MemoryError, ValueError):
            raise damaged from None
        if not rules or not all(fst.verify() for fst in rules.values()):
            raise damaged
    if rule is None and len(rules) == 1:
        return next(iter(rules.values()))
    if single:
        raise Error(f"{path!r} holds one machine and no named rules; drop ':{rule}'")
    if rule not in rules:
        problem = "holds several rules" if rule is None else f"has no rule {rule!r}"
        raise Error(f"{path!r} {problem}; choose from {', '.join(rules)}, as {path}:RULE")
    return rules[rule]


@contextmanager
def _openfst_silenced() -> Iterator[None]:
    """OpenFst writes its complaints straight to file descriptor 2."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as sink:
            os.dup2(sink.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
