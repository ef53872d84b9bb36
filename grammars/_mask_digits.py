"""Replacing digits by `#`."""

from functools import cache
from typing import Any

from fstlm.automata.transducer import Transducer
from fstlm.errors import Error
from fstlm.grammars._characters import any_but, any_of, byte_for_byte, in_categories
from fstlm.grammars._tables import load

_load = cache(load)


def mask_digits(*, runs: bool = False) -> Transducer:
    """Writes `#` for each decimal digit of any script (category Nd): `3.14` gives `#.##`.

    A `#` in the text stays, so it cannot be told from a masked digit.

    Args:
        runs: Whether to write one `#` for each run of digits instead, which gives `#.#`.
    """
    if not isinstance(runs, bool):
        raise Error(f"runs={runs!r:.60} must be True or False")
    return _load("mask_digit_runs" if runs else "mask_digits")


def source(*, runs: bool) -> Any:
    from pynini.lib import pynutil

    digits = in_categories("Nd")
    digit = any_of(digits)
    masked, other = byte_for_byte((c, "#") for c in digits), any_but(digit)
    if not runs:
        return (masked | other).star.optimize()
    run = (masked + pynutil.delete(digit).star).ques
    return (run + (other + run).star).optimize()
