"""The time of find_difference and the operators on wrapped machines, and how soon they refuse.

python benchmarks/equivalence.py
"""

import random
import string

import pynini
from common import timed
from pynini.lib import byte, pynutil

import fstlm
from fstlm import Transducer, grammars

LONG = {"pneumonoultramicroscopic": "x"}
LETTER = pynini.union("a", "b")
LATE_A = LETTER.star + "a" + LETTER**24  # determinizing it needs 2 ** 25 states


def dictionary(size: int) -> dict[str, str]:
    generator = random.Random(0)

    def word() -> str:
        return "".join(generator.choices(string.ascii_lowercase, k=generator.randint(5, 10)))

    return {word(): word() for _ in range(size)}


def mapped(entries: dict[str, str]) -> Transducer:
    return Transducer(pynini.string_map(entries.items()))


def majority(weight: float) -> Transducer:
    """Its cheapest function has no whole machine."""
    xs = (pynini.cross("a", "x") | pynutil.add_weight(pynini.cross("b", "x"), weight)).star
    ys = (pynini.cross("b", "y") | pynutil.add_weight(pynini.cross("a", "y"), weight)).star
    return Transducer(xs | ys).cheapest()


def copying() -> Transducer:
    return Transducer(byte.BYTE.star)


CASES = {
    "lowercase @ words, and words @ lowercase": lambda: (
        grammars.lowercase() @ grammars.words(),
        grammars.words() @ grammars.lowercase(),
    ),
    "treebank, and its export": lambda: (
        grammars.treebank(),
        Transducer(grammars.treebank().to_pynini()),
    ),
    "string_map of 5,000 entries, and of one more": lambda: (
        mapped(dictionary(5000)),
        mapped(dictionary(5000) | LONG),
    ),
    "replace with 5,000 entries, and with one more": lambda: (
        grammars.replace(dictionary(5000)),
        grammars.replace(dictionary(5000) | LONG),
    ),
    "replace with 5,000 entries, and the same built another way": lambda: (
        grammars.replace(dictionary(5000)),
        copying() @ grammars.replace(dictionary(5000)),
    ),
    "too many sets of states": lambda: (Transducer(LATE_A), Transducer(LATE_A | LATE_A)),
    "a step function that counts": lambda: (
        Transducer.from_step(lambda n, x: (x, n + 1), 0),
        copying(),
    ),
    "cheapest functions with no whole machine": lambda: (majority(1), majority(2)),
}

OPERATIONS = {
    "closure": Transducer.closure,
    "image of [a-z]+": lambda f: f"{f.image('[a-z]+').num_states():,} states",
}


def answer(operation, *machines: Transducer) -> object:
    try:
        return operation(*machines)
    except fstlm.LimitError as error:
        return f"refused: {error}"


def main() -> None:
    fst = pynini.string_map(dictionary(5000).items())
    _, unit = timed(lambda: Transducer(fst).is_functional())
    print(f"wrapping and checking a string_map of 5,000 entries: {unit:.2f} s")

    def report(name: str, operation, *machines: Transducer) -> None:
        found, seconds = timed(lambda: answer(operation, *machines))
        print(f"{name}: {seconds:.2f} s, {seconds / unit:.1f} times that\n    {found}")

    for name, case in CASES.items():
        report(name, Transducer.find_difference, *case())
    for name, operation in OPERATIONS.items():
        report(f"{name}, string_map of 5,000 entries", operation, Transducer(fst))
        report(f"{name}, replace with 5,000 entries", operation, grammars.replace(dictionary(5000)))


if __name__ == "__main__":
    main()
