"""Hard transducers over a and b, each with the same function in plain Python."""

import itertools
from typing import NamedTuple

import pynini
from pynini import cross, union
from pynini.lib.pynutil import delete, insert

from fstlm import Transducer

LETTER = union("a", "b")
ANY = LETTER.star
EVEN = (LETTER + LETTER).star


class Hard(NamedTuple):
    fst: pynini.Fst
    function: object  # None is a rejection
    bounded_delay: bool
    finite_decompositions: bool

    @property
    def transducer(self):
        return Transducer(self.fst, alphabet="ab")

    def __call__(self, text):
        output = self.function(text.decode() if isinstance(text, bytes) else text)
        return None if output is None else output.encode()


ZOO = {
    "copy": Hard(ANY, lambda x: x, True, True),
    "deletion": Hard(union("a", delete("b")).star, lambda x: x.replace("b", ""), True, False),
    "everything deleted": Hard(delete(ANY), lambda x: "", True, True),
    "parity emitted at the end": Hard(
        delete(EVEN) + insert("a") | delete(LETTER + EVEN) + insert("b"),
        lambda x: "ab"[len(x) % 2],
        True,
        False,
    ),
    "first output decided by the last input": Hard(
        union("", *(insert(x) + ANY + delete(x) for x in "ab")),
        lambda x: x[-1:] + x[:-1],
        False,
        False,
    ),
    "jointly universal states": Hard(EVEN | LETTER + EVEN, lambda x: x, True, True),
    "equal outputs along different paths": Hard(
        union(cross("a", "ab") + delete("b"), delete("a") + cross("b", "ab"), "ab") + ANY,
        lambda x: x if x.startswith("ab") else None,
        True,
        True,
    ),
    "lookahead of one": Hard(
        pynini.cdrewrite(cross("a", "b"), "", "b", ANY), lambda x: x.replace("ab", "bb"), True, True
    ),
    "doubled unless the length is even": Hard(
        EVEN @ cross(LETTER, "a").star | (LETTER + EVEN) @ cross(LETTER, "aa").star,
        lambda x: "a" * len(x) * (1 + len(x) % 2),
        False,
        True,
    ),
    "output without input": Hard(insert("ab") + ANY + insert("b"), lambda x: f"ab{x}b", True, True),
    "only even lengths": Hard(EVEN, lambda x: None if len(x) % 2 else x, True, False),
    "the empty relation": Hard(pynini.Fst(), lambda x: None, True, True),
}


def texts(length, alphabet="ab"):
    """Every string up to a length, shortest first."""
    return [
        "".join(letters).encode()
        for size in range(length + 1)
        for letters in itertools.product(alphabet, repeat=size)
    ]
