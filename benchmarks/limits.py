"""How soon a hopeless machine is refused, and with what message.

python benchmarks/limits.py
"""

import pynini
from common import timed
from pynini.lib import byte, pynutil

import fstlm
from fstlm import Transducer, grammars

LETTER = pynini.union("a", "b")
# Determinizing these needs 2 ** 25 states.
LATE_A = LETTER.star + "a" + LETTER**24
LATE_EITHER = pynini.union(LATE_A, LETTER.star + "b" + LETTER**24, LETTER ** (0, 24))

CASES = {
    "totality": lambda lm: lm >> LATE_EITHER,
    "precover": lambda _: Transducer(LATE_A, alphabet="ab").precover("").quotient,
    "make_total": lambda _: Transducer(LATE_A, alphabet="ab").make_total(),
    "step function": lambda _: Transducer.from_step(lambda n, x: (x, n + 1), 0).to_pynini(),
    "epsilon loop": lambda lm: lm >> byte.BYTE.star + pynutil.insert("x").star,
}


def refusal(case, lm: fstlm.LanguageModel) -> str:
    try:
        case(lm)
    except fstlm.Error as error:
        return str(error)
    raise SystemExit("a hopeless machine was accepted")


def main() -> None:
    lm = fstlm.fit_ngram("ab", 2)
    _, unit = timed(lambda: (grammars.lowercase() @ grammars.words()).is_functional())
    print(f"building and checking lowercase @ words: {unit:.2f} s")
    for name, case in CASES.items():
        message, seconds = timed(lambda: refusal(case, lm))  # noqa: B023
        print(f"{name}: {seconds:.2f} s, {seconds / unit:.1f} times that\n    {message}")


if __name__ == "__main__":
    main()
