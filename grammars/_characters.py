"""Classes of Unicode characters, as Pynini machines over their UTF-8 bytes."""

import sys
import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import zip_longest
from typing import Any

from fstlm.automata.tables import OTHER, WORD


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


def byte_for_byte(pairs: Iterable[tuple[str, str]]) -> Any:
    """Like `pynini.string_map`, but it writes from the first byte on, guessing if it must.

    In a composition, a state inside a character that has written nothing would be repeated for
    every state of the next grammar.
    """
    import pynini

    fst = pynini.Fst()
    start, final = fst.add_state(), fst.add_state()
    fst.set_start(start).set_final(final)
    for before, after in pairs:
        labels = list(zip_longest(before.encode(), after.encode(), fillvalue=0))
        at = start
        for index, (read, written) in enumerate(labels, 1):
            to = fst.add_state() if index < len(labels) else final
            fst.add_arc(at, pynini.Arc(read, written, 0, to))
            at = to
    return fst.optimize()


def kinds_source() -> Any:
    """Builds the Pynini machine that is shipped as `tables.character_kinds`."""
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
