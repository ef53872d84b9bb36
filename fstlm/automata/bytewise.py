"""Making a machine read and write bytes, including those that Pynini cannot express."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache

from fstlm.automata.machine import Machine, build, compose, identity
from fstlm.automata.universality import shortest_rejected
from fstlm.strings import Label, String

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
def all_bytes() -> Machine:
    return identity((byte,) for byte in range(256))


@cache
def _valid_utf8() -> Machine:
    return build(
        [((), 0)],
        lambda state: ((byte, (byte,), successor) for byte, successor in _UTF8[state].items()),
        lambda state: state == 0,
    )


@cache
def _mark_invalid() -> Machine:
    """Marks invalid bytes. State -s has guessed that the character begun will not be finished."""

    def leaving(state: int) -> Iterator[tuple[Label, String, int]]:
        if state > 0:
            yield from ((byte, (byte,), successor) for byte, successor in _UTF8[state].items())
            return
        for byte in range(256):
            if state < 0 and byte in _UTF8[-state]:
                if _UTF8[-state][byte] != 0:
                    yield byte, (_INVALID + byte,), -_UTF8[-state][byte]
                continue
            if byte in _UTF8[0]:
                yield byte, (byte,), _UTF8[0][byte]
            if byte > 0x7F:
                yield byte, (_INVALID + byte,), -_UTF8[0].get(byte, 0)

    return build([((), 0)], leaving, lambda state: state <= 0)


def _restart_on(machine: Machine, separators: Mapping[int, String]) -> Machine:
    """f(u separator v) = f(u), then the separator's output, then f(v)."""

    def leaving(state: int) -> Iterator[tuple[Label, String, int]]:
        yield from machine.leaving(state)
        if state in machine.finals:
            for label, written in separators.items():
                yield from ((label, written + output, start) for output, start in machine.starts)

    return build(machine.starts, leaving, machine.finals.__contains__)


def pass_unseen_bytes(machine: Machine, *, copy: bool) -> Machine:
    """Lets NUL through, and invalid UTF-8 too if that is all that the machine rejects.

    Such a byte ends one input and starts the next. It is copied if `copy`, and else deleted.
    """
    machine = _restart_on(machine, {0: (0,) if copy else ()})
    if (
        shortest_rejected(machine, all_bytes()) is None
        or shortest_rejected(machine, _valid_utf8()) is not None
    ):
        return machine
    invalid = {_INVALID + byte: (byte,) if copy else () for byte in range(0x80, 0x100)}
    return compose(_mark_invalid(), _restart_on(machine, invalid))


def spell_input(machine: Machine, spell: Callable[[Label], bytes]) -> Machine:
    """Reads each label's bytes in place of the label. Arcs share the states of their prefixes."""
    rows: dict[tuple[int, bytes], list[tuple[Label, String, tuple[int, bytes]]]] = {}
    for state in range(len(machine.arcs)):
        for label, output, successor in machine.leaving(state):
            data = spell(label)
            rows.setdefault((state, data[:-1]), []).append((data[-1], output, (successor, b"")))
            for index in range(len(data) - 1):
                arc = data[index], (), (state, data[: index + 1])
                rows.setdefault((state, data[:index]), []).append(arc)
    return build(
        ((output, (state, b"")) for output, state in machine.starts),
        lambda state: rows.get(state, ()),
        lambda state: state[0] in machine.finals and not state[1],
    )


def spell_output(machine: Machine, spell: Callable[[Label], bytes]) -> Machine:
    """Writes each label's bytes in place of the label."""

    def spelled(output: String) -> String:
        return tuple(b"".join(map(spell, output)))

    return build(
        ((spelled(output), state) for output, state in machine.starts),
        lambda state: ((label, spelled(out), to) for label, out, to in machine.leaving(state)),
        machine.finals.__contains__,
    )
