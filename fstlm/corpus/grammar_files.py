"""Opening a grammar by its built-in name, or from a file."""

import inspect
import os
from collections.abc import Callable
from typing import Any

from fstlm import Error, Transducer, grammars
from fstlm.corpus.dictionaries import read_dictionary
from fstlm.corpus.openfst_reader import read_rules

NAMES = [name for name in grammars.__all__ if name != "replace"]  # those that need no argument


def open_grammar(name: str, token_type: str | None = None) -> Transducer:
    """`name` is NAME[:OPTIONS], FILE.fst, FILE.far, FILE.far:RULE, FILE.json or FILE.tsv."""
    if name == "replace":
        raise Error(
            "replace needs a dictionary; give in its place a FILE.tsv with a key, a tab and a "
            "value on each line"
        )
    if is_built_in(name):
        return _built_in(*name.partition(":")[::2])
    path, rule = split_rule(name)
    if not os.path.exists(path):
        if os.sep in path or path.lower().endswith((".fst", ".far", ".json", ".tsv")):
            raise Error(f"the grammar file {path!r} does not exist")
        raise Error(
            f"unknown grammar {name!r}; use {', '.join(NAMES)}, or the path of a "
            ".fst, .far, .json or .tsv file"
        )
    if name.lower().endswith(".json"):
        return Transducer.load(name)
    entries = read_dictionary(name) if name.lower().endswith(".tsv") else None
    fst = _read(path, rule) if entries is None else None
    try:
        return Transducer(fst, token_type) if entries is None else grammars.replace(entries)
    except Error as error:
        raise Error(f"{name}: {error}") from None


def is_built_in(name: str) -> bool:
    return name.partition(":")[0] in NAMES


def _built_in(name: str, options: str) -> Transducer:
    """Options are keywords, as in `translate:table=11,alternative_starts`."""
    function: Callable[..., Transducer] = getattr(grammars, name)
    known = inspect.signature(function).parameters
    keywords: dict[str, object] = {}
    for option in filter(None, options.split(",")):
        keyword, given, value = option.partition("=")
        if (keyword := keyword.replace("-", "_")) not in known:
            choices = f"choose from {', '.join(known)}" if known else "it has none"
            raise Error(f"the grammar {name} has no option {keyword!r}; {choices}")
        words = {"true": True, "false": False}
        parsed = int(value) if value.isdecimal() else words.get(value.lower(), value)
        keywords[keyword] = parsed if given else True
    return function(**keywords)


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
