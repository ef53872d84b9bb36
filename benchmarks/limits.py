"""The time of each operation on machines of a million arcs, and how soon hopeless ones are refused.

python benchmarks/limits.py [MACHINE ...]
"""

import random
import sys
import warnings
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory

import pynini
from common import timed
from pynini.lib import byte, pynutil

import fstlm
from fstlm import Transducer, grammars

TEXT = "the cat sat"


def dense() -> pynini.Fst:
    """A total function, in which no two bytes behave alike."""
    generator, fst, states = random.Random(0), pynini.Fst(), 4_000
    fst.add_states(states)
    fst.set_start(0)
    for state in range(states):
        fst.set_final(state)
        for label, output in enumerate(generator.sample(range(1, 256), 255), 1):
            fst.add_arc(state, pynini.Arc(label, output, 0, generator.randrange(states)))
    return fst


def dictionary(is_weighted: bool = False) -> pynini.Fst:
    """Random words, each written in capitals and, if weighted, also as it is."""
    generator = random.Random(0)
    words = {"".join(generator.choices(ascii_lowercase, k=10)) for _ in range(150_000)}
    rows = [(word, word.upper(), "0") for word in sorted(words | {"cat"})]
    if is_weighted:
        rows = rows[::4]
        rows += [(word, word, str(generator.choice([-1, 1]))) for word, _, _ in rows]
    return pynini.string_map(rows)


def late(either: bool = False) -> pynini.Fst:
    """Determinizing it needs 2 ** 25 states."""
    letter = pynini.union("a", "b")
    ends = [letter.star + x + letter**24 for x in "ab"]
    return pynini.union(*ends, letter ** (0, 24)) if either else ends[0]


# Each machine, its alphabet, and what makes it a total function.
MACHINES = {
    "dense": (dense, None, lambda f: f),
    "dictionary": (dictionary, None, lambda f: f.make_total(whole_words=True)),
    "weighted": (
        lambda: dictionary(is_weighted=True),
        None,
        lambda f: f.cheapest().make_total(whole_words=True),
    ),
    "late": (late, "ab", lambda f: f.make_total()),
    "late, total": (lambda: late(either=True), "ab", lambda f: f),
    "epsilon loop": (lambda: byte.BYTE.star + pynutil.insert("x").star, None, lambda f: f),
}


def report(name: str, work, unit: float):
    """Prints the time of some work, and any refusal."""

    def attempt():
        try:
            return work(), ""
        except fstlm.Error as error:
            return None, f"\n        {error}"

    (result, message), seconds = timed(attempt)
    print(f"    {name}: {seconds:.2f} s, {seconds / unit:.0f} units{message}", flush=True)
    return result


def measure(name: str, unit: float, path: Path) -> None:
    make, alphabet, complete = MACHINES[name]
    fst, text = make(), "ab" * 15 if alphabet else TEXT
    letters = alphabet or ascii_lowercase + " "
    uniform = dict.fromkeys([*letters, fstlm.EOS], 1 / (len(letters) + 1))
    lm = fstlm.from_function(lambda _: uniform, letters, memory=0)
    print(f"{name}: {fst.num_states():,} states, {sum(map(fst.num_arcs, fst.states())):,} arcs")
    f = report("wrap", lambda: Transducer(fst, alphabet=alphabet), unit)
    g = report("make a total function", lambda: complete(f), unit)
    report("apply", lambda: g(text), unit)
    if model := report("put after a model", lambda: lm >> g, unit):
        report("first score", lambda: model.score(text), unit)
    for operation, work in {
        "compose": lambda: grammars.lowercase() @ g,
        "save": lambda: g.save(path),
        "load": lambda: Transducer.load(path),
        "export": f.to_pynini,
        "is_functional": f.is_functional,
        "is_total": f.is_total,
        "has_bounded_delay": g.has_bounded_delay,
        "precover": lambda: f.precover("").quotient,
        "priority_union": lambda: f.priority_union(byte.BYTE.star),
        "export as a total function": g.to_pynini,
    }.items():
        report(operation, work, unit)


def main() -> None:
    warnings.simplefilter("always")
    (fstlm.fit_ngram("ab", 2) >> grammars.words()).logprob("a ")  # loads the compiled search
    _, unit = timed(lambda: (grammars.lowercase() @ grammars.treebank()).is_functional())
    print(f"a unit is building and checking lowercase @ treebank: {unit:.2f} s")
    with TemporaryDirectory() as folder:
        for name in sys.argv[1:] or MACHINES:
            measure(name, unit, Path(folder) / "machine.json")
    counter = Transducer.from_step(lambda n, x: (x, n + 1), 0)
    report("export of a step function", counter.to_pynini, unit)


if __name__ == "__main__":
    main()
