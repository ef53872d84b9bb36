"""Classes of Unicode characters, as Pynini machines over their UTF-8 bytes."""

import sys
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import Any

WORD, OTHER = b"wo"


@cache
def _by_category() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for character in map(chr, range(sys.maxunicode + 1)):
        category = unicodedata.category(character)
        if not category.startswith("C"):  # a million that are unassigned or private
            found.setdefault(category, []).append(character)
    return found


def in_categories(*names: str) -> list[str]:
    """The characters whose general category starts with one of `names`."""
    return [c for name, found in _by_category().items() if name.startswith(names) for c in found]


def any_of(characters: Iterable[str]) -> Any:
    import pynini

    return pynini.string_map([pynini.escape(character) for character in characters]).optimize()


def any_but(acceptor: Any) -> Any:
    import pynini
    from pynini.lib import utf8

    return pynini.difference(utf8.VALID_UTF8_CHAR, acceptor.copy().optimize()).optimize()


def kinds_source() -> Any:
    """On a character's first byte, writes WORD for a letter, a mark or a number, or else OTHER."""
    import pynini

    word = any_of(in_categories("L", "M", "N"))
    kinds = {WORD: word, OTHER: any_but(word)}
    for kind, fst in kinds.items():
        for state in fst.states():
            arcs = list(fst.arcs(state))
            fst.delete_arcs(state)
            written = kind if state == fst.start() else 0
            for arc in arcs:
                fst.add_arc(state, pynini.Arc(arc.ilabel, written, arc.weight, arc.nextstate))
    return pynini.union(*kinds.values()).star.optimize()
