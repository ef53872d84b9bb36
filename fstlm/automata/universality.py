"""Input-projection universality: whether a machine accepts every input of a language."""

from collections import deque
from collections.abc import Iterable

from fstlm.automata.machine import Machine
from fstlm.errors import LimitError
from fstlm.strings import Label, String, readable_first

MAX_SETS = 20_000
_MAX_FILED = 16  # pruning is optional, and comparing with every earlier set would be quadratic


def shortest_rejected(
    machine: Machine, language: Machine, states: Iterable[int] | None = None
) -> String | None:
    """A shortest input of `language` that none of `states` accepts; None if they are universal.

    `states` defaults to the starts. The search is the subset construction, breadth first, with
    antichains (De Wulf, Doyen, Henzinger and Raskin 2006): a set that contains an earlier one
    rejects nothing that the earlier one does not.
    """
    first = frozenset(states if states is not None else (state for _, state in machine.starts))
    seen: set[tuple[int, frozenset[int]]] = set()
    minimal: dict[tuple[int, int], list[frozenset[int]]] = {}
    queue: deque[tuple[int, frozenset[int], String]] = deque()
    ordered: dict[int, list[Label]] = {}

    def visit(guide: int, subset: frozenset[int], read: String, last: String) -> None:
        if (guide, subset) in seen:
            return
        seen.add((guide, subset))
        if any(other <= subset for state in subset for other in minimal.get((guide, state), ())):
            return
        # Filed under its rarest member, so that sets with a state in common are not all compared.
        rarest = min(subset, key=lambda state: len(minimal.get((guide, state), ())), default=-1)
        filed = minimal.setdefault((guide, rarest), [])
        if len(filed) < _MAX_FILED:
            filed.append(subset)
        queue.append((guide, subset, read + last))

    for _, guide in language.starts:
        visit(guide, first, (), ())
    budget = MAX_SETS + len(machine.arcs) * len(language.arcs)
    while queue:
        guide, subset, read = queue.popleft()
        if guide in language.finals and subset.isdisjoint(machine.finals):
            return read
        if len(seen) > budget:
            raise LimitError(
                f"checking that the transducer is total passes the limit of {budget:,} sets of "
                "states; simplify it"
            )
        rows = [machine.arcs[state] for state in subset]
        if guide not in ordered:
            ordered[guide] = sorted(language.arcs[guide], key=readable_first)
        for label in ordered[guide]:
            following = frozenset([state for row in rows for _, state in row.get(label, ())])
            for _, successor in language.arcs[guide][label]:
                visit(successor, following, read, (label,))
    return None
