"""The hash tokenizer as transducers. A hash id is a bucket's number, as a named symbol."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from fstlm.automata.core import Core
from fstlm.automata.lazy import CallbackMachine, guard
from fstlm.automata.machine import MAX_STATES, Arc
from fstlm.automata.transducer import Transducer, transducer_of
from fstlm.errors import Error
from fstlm.neural.multihash.signatures import Signature
from fstlm.strings import Label, String

UNASSIGNED: Final = "<no token>"
"""The symbol that `MultiHashFormer.to_tokens` writes for a signature that has no token."""


class _State(NamedTuple):
    """A state inside a signature, whose output is already written."""

    left: int  # ids until its end
    expected: String | None = None  # those ids, if it was guessed to be a token's
    seen: String | None = None  # the ids so far, while they could disprove UNASSIGNED


_BETWEEN = _State(0)


def to_signatures(table: Mapping[str, Signature], end: Signature) -> Transducer:
    return Transducer.from_step(
        lambda state, token: (_ids(table[token]), state),
        0,
        lambda _: _ids(end),
        unit="token",
        alphabet=list(table),
    )


def to_tokens(table: Mapping[str, Signature], end: Signature, buckets: int) -> Transducer:
    """Makes a transducer that guesses the token at a signature's first id, and checks the rest.

    A machine that waited for the last id would make a search for one token try every token.
    """
    if UNASSIGNED in table:
        raise Error(f"the tokenizer has a token {UNASSIGNED!r}, a name that is reserved; rename it")
    outputs: dict[String, String] = {_ids(ids): (token,) for token, ids in table.items()}
    outputs[_ids(end)] = ()
    hashes = len(end)
    prefixes = {ids[:length] for ids in outputs for length in range(1, hashes)}
    guesses: dict[Label, list[tuple[String, _State]]] = {}
    for ids, output in outputs.items():
        guesses.setdefault(ids[0], []).append((output, _expecting(ids[1:])))

    def unassigned(seen: String) -> list[_State]:
        if seen in outputs:
            return []
        return [_State(hashes - len(seen), seen=seen if seen in prefixes else None)]

    def moves(state: _State, label: Label) -> list[tuple[String, _State]]:
        if state.expected:
            return [((), _expecting(state.expected[1:]))] if label == state.expected[0] else []
        if state.seen:
            return [((), after) for after in unassigned((*state.seen, label))]
        if state.left:
            return [((), _State(state.left - 1))]
        return [*guesses.get(label, ()), *(((UNASSIGNED,), x) for x in unassigned((label,)))]

    def successors(state: _State, label: Label) -> list[Arc]:
        return [(*move, 0) for move in moves(state, label)]

    machine = CallbackMachine((((), _BETWEEN, 0),), successors, lambda state: not state.expected)
    names = [str(bucket) for bucket in range(buckets)]
    guarded, alphabet = guard(machine, set(names), "token"), tuple((x,) for x in names)
    return transducer_of(Core(guarded, "token", "token", alphabet, max_states=MAX_STATES))


def _expecting(ids: String) -> _State:
    return _State(len(ids), expected=ids or None)


def _ids(signature: Signature) -> tuple[str, ...]:
    return tuple(map(str, signature))
