"""Unicode lowercasing."""

from functools import cache
from typing import Any

from fstlm.automata.transducer import Transducer
from fstlm.grammars._characters import byte_for_byte
from fstlm.grammars._tables import load

_CASED_PLANES = 2  # Unicode has no cased letter beyond U+1FFFF


@cache
def lowercase() -> Transducer:
    """Converts text to lower case, by Unicode's simple mappings.

    A simple mapping turns one character into one, whatever surrounds it: `İ` gives `i`, and `Σ`
    always gives `σ`.
    """
    return load("lowercase")


def source() -> Any:
    import pynini
    from pynini.lib import utf8

    characters = map(chr, range(_CASED_PLANES << 16))
    # str.lower applies the full mappings; the only long one, for İ, starts with the simple one.
    pairs = [(upper, upper.lower()[0]) for upper in characters if upper.lower() != upper]
    changed = byte_for_byte(pairs)
    capitals = pynini.project(changed, "input").optimize()
    copied = pynini.difference(utf8.VALID_UTF8_CHAR, capitals)
    return pynini.union(changed, copied).optimize().star.optimize()
