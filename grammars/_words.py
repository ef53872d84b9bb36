"""Whitespace-separated words."""

from functools import cache
from typing import Any

from fstlm.automata.transducer import Transducer
from fstlm.grammars._tables import load
from fstlm.strings import WHITESPACE


@cache
def words() -> Transducer:
    """Writes each word followed by one space, the last word too.

    Any run of ASCII whitespace separates words, and leading whitespace is deleted.
    """
    return load("words")


def source() -> Any:
    import pynini
    from pynini.lib import byte, pynutil

    space = pynini.union(*WHITESPACE.decode()).optimize()
    word = pynini.difference(byte.BYTE, space).plus
    gap = pynutil.delete(space).star
    separated = word + pynini.cross(space, " ") + gap
    last = word + pynutil.insert(" ")
    # Optimizing makes the guess "this is the last word" wait for the end of the input.
    return (gap + separated.star + last.ques).optimize()
