"""Deleting punctuation."""

from functools import cache
from typing import Any

from fstlm.automata.transducer import Transducer
from fstlm.grammars._characters import any_but, any_of, in_categories
from fstlm.grammars._tables import load


@cache
def strip_punctuation() -> Transducer:
    """Deletes what Unicode calls punctuation (category P), inside words too: `don't` gives `dont`.

    Symbols such as `$`, `+` and `<` stay, and so do whitespace and invalid UTF-8.
    """
    return load("strip_punctuation")


def source() -> Any:
    from pynini.lib import pynutil

    punctuation = any_of(in_categories("P"))
    return (pynutil.delete(punctuation) | any_but(punctuation)).star.optimize()
