"""Deleting punctuation."""

from functools import cache
from typing import Any

from fstlm.automata.transducer import Transducer
from fstlm.grammars._characters import any_but, any_of, in_categories
from fstlm.grammars._tables import load


@cache
def strip_punctuation() -> Transducer:
    """Deletes punctuation (Unicode's category P), inside words too: `don't` gives `dont`.

    Nothing is put in its place, so `well-known` gives `wellknown`. The category includes `#`, `%`,
    `&` and `@`, so put this grammar before `mask_digits`. Symbols such as `$`, `+` and `<` stay.
    """
    return load("strip_punctuation")


def source() -> Any:
    from pynini.lib import pynutil

    punctuation = any_of(in_categories("P"))
    return (pynutil.delete(punctuation) | any_but(punctuation)).star.optimize()
