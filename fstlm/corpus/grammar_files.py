"""Opening a grammar by its built-in name, or from a file."""

import inspect
import os
from collections.abc import Callable
from typing import Any

from fstlm import Error, Transducer, grammars
from fstlm.automata.files import is_att, read_att, split_rule
from fstlm.automata.transducer import transducer_of
from fstlm.corpus.decoding import open_text
from fstlm.corpus.dictionaries import read_dictionary
from fstlm.corpus.openfst_reader import read_rules
from fstlm.corpus.pronunciations import is_pronouncing_dictionary, read_pronunciations

_DICTIONARIES = {
    "replace": "a FILE.tsv with a key, a tab and a value",
    "lexicon": "a FILE.dict with a word and its symbols",
}
NAMES = [name for name in grammars.__all__ if name not in _DICTIONARIES]
SUFFIXES = (".fst", ".far", ".att", ".json", ".tsv", ".dict")


def open_grammar(name: str, token_type: str | None = None) -> Transducer:
    """Opens the grammar NAME[:OPTIONS], FILE, FILE.far:RULE or FILE.att:NUMBER."""
    if name in _DICTIONARIES:
        raise Error(
            f"{name} needs a dictionary; give in its place {_DICTIONARIES[name]} on each line"
        )
    if is_built_in(name):
        return _built_in(*name.partition(":")[::2])
    path, rule = split_rule(name)
    if not os.path.exists(path):
        if os.sep in path or path.lower().endswith(SUFFIXES):
            raise Error(f"the grammar file {path!r} does not exist")
        raise Error(
            f"unknown grammar {name!r}; use {', '.join(NAMES)}, or the path of a file: "
            f"{', '.join(SUFFIXES)}"
        )
    if is_att(path):
        return transducer_of(read_att("".join(open_text(path).lines()), path, rule))
    if name.lower().endswith(".json"):
        return Transducer.load(name)
    if not name.lower().endswith((".fst", ".far", ".tsv")) and is_pronouncing_dictionary(name):
        return grammars.lexicon(read_pronunciations(name))
    entries = read_dictionary(name) if name.lower().endswith(".tsv") else None
    fst = _read(path, rule) if entries is None else None
    try:
        return Transducer(fst, token_type) if entries is None else grammars.replace(entries)
    except Error as error:
        raise Error(f"{name}: {error}") from None


def is_built_in(name: str) -> bool:
    return name.partition(":")[0] in NAMES


def _built_in(name: str, options: str) -> Transducer:
    """Builds a grammar with keywords, as in `translate:table=11,alternative_starts`."""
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
