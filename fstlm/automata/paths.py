"""Running a machine on one input."""

from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from fstlm.automata.lazy import AnyMachine
from fstlm.strings import Label, String

_Chain: TypeAlias = "tuple[String | None, _Chain] | None"
"""A path's outputs, last first. None in place of an output is a mark."""


class Path(NamedTuple):
    output: list[Label]
    offsets: list[int]  # how much output there was at each marked input offset


def run(machine: AnyMachine, labels: Iterable[Label], marks: Container[int] = ()) -> Path | None:
    """One accepting path for an input, in linear time; None if the machine rejects it."""
    live: dict[Any, _Chain] = {state: (output, None) for output, state in machine.starts}
    for offset, label in enumerate(labels, 1):
        following: dict[Any, _Chain] = {}
        for state, chain in live.items():
            for output, successor in machine.successors(state, label):
                following.setdefault(successor, (output, chain) if output else chain)
        live = following
        if offset in marks:
            live = {state: (None, chain) for state, chain in live.items()}
    return next((_unwind(chain) for state, chain in live.items() if machine.is_final(state)), None)


def _unwind(chain: _Chain) -> Path:
    pieces = []
    while chain is not None:
        piece, chain = chain
        pieces.append(piece)
    path = Path([], [])
    for piece in reversed(pieces):
        if piece is None:
            path.offsets.append(len(path.output))
        else:
            path.output.extend(piece)
    return path


def readable_length(machine: AnyMachine, labels: Sequence[Label]) -> int:
    """The length of the longest prefix of `labels` that some accepted input starts with."""
    live = {state for _, state in machine.starts}
    for offset, label in enumerate(labels):
        live = {successor for state in live for _, successor in machine.successors(state, label)}
        if not live:
            return offset
    return len(labels)
