"""Finding a failing case, and making it small."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

Case: TypeAlias = tuple[Any, ...]
"""A test case: a tuple of letters, symbols or tokens."""

Fault: TypeAlias = Callable[[Case], str | None]
"""A function that describes what goes wrong on a case, or returns None."""

_MAX_STEPS = 2_000


def smallest_fault(cases: Iterable[Case], fault: Fault, simple: Sequence[Any] = ()) -> str | None:
    """Shrinks the first case that fails, and returns its description. None if all pass.

    Shrinking may replace items by those of `simple`, which has the most readable first.
    """
    for case in cases:
        if found := fault(case):
            return shrink(case, found, fault, simple)
    return None


def shrink(case: Case, found: str, fault: Fault, simple: Sequence[Any]) -> str:
    """Deletes and replaces items while the case, which fails with `found`, goes on failing."""
    tried = {case}
    while True:
        for smaller in _smaller(case, simple):
            if len(tried) > _MAX_STEPS:
                return found
            if smaller not in tried:
                tried.add(smaller)
                if still := fault(smaller):
                    case, found = smaller, still
                    break
        else:
            return found


def _smaller(case: Case, simple: Sequence[Any]) -> Iterator[Case]:
    size = len(case)
    while size:
        # Long cuts do not overlap, so that a page of text takes few steps.
        for start in range(0, len(case) - size + 1, size if size > 8 else 1):
            yield case[:start] + case[start + size :]
        size = size // 2 if size > 8 else size - 1
    for index, item in enumerate(case):
        for other in simple[: simple.index(item)] if item in simple else simple:
            yield (*case[:index], other, *case[index + 1 :])
