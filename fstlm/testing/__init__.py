"""Tools for testing a grammar or a source: checks, Hypothesis strategies and an oracle.

The module needs the extra `testing`. A check is a plain function that returns nothing, or raises
`AssertionError` with a small failing case. The same arguments try the same cases, and another
`seed` picks others.
"""

try:
    import hypothesis  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "hypothesis":
        raise
    raise ModuleNotFoundError(
        "fstlm.testing needs Hypothesis; get it with: pip install hypothesis", name=error.name
    ) from None

from fstlm.testing.cases import Bimachine, RandomSource
from fstlm.testing.checks import (
    check_equals,
    check_idempotent,
    check_no_lookahead,
    check_round_trip,
    check_sums_to_one,
    check_total_function,
)
from fstlm.testing.oracle import Oracle
from fstlm.testing.strategies import inputs, sources, strings, transducers

__all__ = [
    "Bimachine",
    "Oracle",
    "RandomSource",
    "check_equals",
    "check_idempotent",
    "check_no_lookahead",
    "check_round_trip",
    "check_sums_to_one",
    "check_total_function",
    "inputs",
    "sources",
    "strings",
    "transducers",
]
