"""Opening a grammar by its built-in name, or from an OpenFst file."""

import os
from collections.abc import Callable
from typing import Any

from fstlm import Error, Transducer, grammars
from fstlm.corpus.openfst_reader import read_rules


def open_grammar(name: str, token_type: str | None = None) -> Transducer:
    """`name` is a function of `fstlm.grammars`, FILE.fst, FILE.far, FILE.far:RULE or FILE.json."""
    if name in grammars.__all__:
        built_in: Callable[[], Transducer] = getattr(grammars, name)
        return built_in()
    path, rule = split_rule(name)
    if not os.path.exists(path):
        if os.sep in path or path.lower().endswith((".fst", ".far", ".json")):
            raise Error(f"the grammar file {path!r} does not exist")
        raise Error(
            f"unknown grammar {name!r}; use {', '.join(grammars.__all__)}, or the path of a "
            ".fst, .far or .json file"
        )
    if name.lower().endswith(".json"):
        return Transducer.load(name)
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
    rules = read_rules(path)
    if rule is None and len(rules) == 1:
        return next(iter(rules.values()))
    if "" in rules:
        raise Error(f"{path!r} holds one machine and no named rules; drop ':{rule}'")
    if rule not in rules:
        problem = "holds several rules" if rule is None else f"has no rule {rule!r}"
        raise Error(f"{path!r} {problem}; choose from {', '.join(rules)}, as {path}:RULE")
    return rules[rule]
