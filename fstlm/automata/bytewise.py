"""Making a machine read and write bytes, including those that Pynini cannot express."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache

from fstlm.automata.bundles import Rows, bundle_row
from fstlm.automata.graph import Graph
from fstlm.automata.lazy import AnyMachine, CallbackMachine, Composed, compose
from fstlm.automata.machine import LabelledArc, Machine, build, identity
from fstlm.automata.paths import run
from fstlm.automata.universality import shortest_rejected
from fstlm.errors import LimitError
from fstlm.strings import Label, String, encode

_INVALID = 256  # added to a byte that is part of no valid character

# Unicode's table 3-7 of well-formed UTF-8, as state -> (first byte, last byte, next state).
_UTF8_RANGES = {
    0: [
        (0x00, 0x7F, 0),
        (0xC2, 0xDF, 1),
        (0xE0, 0xE0, 4),
        (0xE1, 0xEC, 2),
        (0xED, 0xED, 5),
        (0xEE, 0xEF, 2),
        (0xF0, 0xF0, 6),
        (0xF1, 0xF3, 3),
        (0xF4, 0xF4, 7),
    ],
    1: [(0x80, 0xBF, 0)],
    2: [(0x80, 0xBF, 1)],
    3: [(0x80, 0xBF, 2)],
    4: [(0xA0, 0xBF, 1)],
    5: [(0x80, 0x9F, 1)],
    6: [(0x90, 0xBF, 2)],
    7: [(0x80, 0x8F, 2)],
}
_UTF8 = {
    state: {byte: successor for low, high, successor in ranges for byte in range(low, high + 1)}
    for state, ranges in _UTF8_RANGES.items()
}


@cache
def _all_bytes() -> Machine:
    return identity((byte,) for byte in range(1, 256))


@cache
def valid_utf8() -> Machine:
    """Returns the machine that copies valid UTF-8 without NUL."""
    return build(
        [((), 0, 0)],
        lambda state: ((byte, (byte,), to, 0) for byte, to in _UTF8[state].items() if byte),
        lambda state: state == 0,
    )


@cache
def _mark_invalid() -> Machine:
    """Marks invalid bytes. State -s has guessed that the character begun will not be finished."""

    def leaving(state: int) -> Iterator[LabelledArc]:
        if state > 0:
            yield from ((byte, (byte,), to, 0) for byte, to in _UTF8[state].items())
            return
        for byte in range(256):
            if state < 0 and byte in _UTF8[-state]:
                if _UTF8[-state][byte] != 0:
                    yield byte, (_INVALID + byte,), -_UTF8[-state][byte], 0
                continue
            if byte in _UTF8[0]:
                yield byte, (byte,), _UTF8[0][byte], 0
            if byte > 0x7F:
                yield byte, (_INVALID + byte,), -_UTF8[0].get(byte, 0), 0

    return build([((), 0, 0)], leaving, lambda state: state <= 0)


def _restart_on(machine: Machine, separators: Mapping[int, String]) -> Machine:
    """Restarts the machine at each separator: f(u s v) is f(u), the output for s, and then f(v)."""
    restarts = bundle_row(
        (label, written + output, start, cost)
        for label, written in separators.items()
        for output, start, cost in machine.starts
    )
    rows = [row + restarts if q in machine.finals else row for q, row in enumerate(machine.bundles)]
    return Machine(machine.starts, Rows(rows), machine.finals)


def lacks_only_invalid(machine: Machine) -> bool:
    """Whether the machine is known to accept all valid UTF-8 but not all bytes, NUL aside."""
    try:
        rejected = shortest_rejected(machine, _all_bytes())
        if rejected is None or run(valid_utf8(), rejected):
            return False
        return shortest_rejected(machine, valid_utf8()) is None
    except LimitError:
        return False  # invalid bytes are then rejected, which is never a wrong output


def _between_characters(machine: Machine) -> set[int]:
    """The states that valid UTF-8 leads to."""
    pairs = [(state, 0) for state in machine.start_states()]
    seen = set(pairs)
    for state, inside in pairs:  # grows as it is read
        allowed = _UTF8[inside]
        fresh = {
            (to, allowed[int(x)]) for x, _, to, _ in machine.leaving(state) if x in allowed
        } - seen
        seen |= fresh
        pairs += fresh
    return {state for state, inside in seen if not inside}


def pass_unseen_bytes(machine: Machine, *, copy: bool, invalid: bool = True) -> Machine:
    """Makes a machine accept NUL and, if `invalid`, invalid UTF-8 where it rejects nothing else.

    Such a byte ends one input and starts the next. It is copied if `copy`, and else deleted.
    """
    separators: dict[int, String] = {0: (0,) if copy else ()}
    if not invalid or not lacks_only_invalid(machine):
        return _restart_on(machine, separators)
    # A byte that starts no character, yet is read between characters, has a rule of its own.
    own = {x for q in _between_characters(machine) for x in machine.arcs[q] if x not in _UTF8[0]}
    separators |= {_INVALID + x: (x,) if copy else () for x in range(0x80, 0x100) if x not in own}
    marker = _mark_invalid()
    if own:
        unmarked = {_INVALID + int(x): x for x in own}
        arcs = [(x, (unmarked.get(x, x),), 0, 0) for x in range(2 * _INVALID)]
        marker = compose(marker, build([((), 0, 0)], lambda _: arcs, lambda _: True))
    return compose(marker, _restart_on(machine, separators))


def _spell(name: Label) -> bytes:
    return encode(str(name))


def spell_input(machine: Machine) -> Machine:
    """Reads the UTF-8 bytes of each symbol's name in place of the symbol."""
    return Graph.of(machine).spell_input(_spell).closed.machine


def spell_output(machine: AnyMachine, spell: Callable[[Label], bytes] = _spell) -> AnyMachine:
    """Writes each symbol's bytes, by default those of its name, in place of the symbol."""
    speller = CallbackMachine((((), 0, 0),), lambda _, x: [(tuple(spell(x)), 0, 0)], lambda _: True)
    names = machine.output_labels()
    return (
        Composed(machine, speller) if names is None else compose(machine, speller.expand(names, 1))
    )
