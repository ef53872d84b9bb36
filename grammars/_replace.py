"""Replacing the entries of a dictionary.

The machine's states are made on demand: whole, it would have 256 arcs for each prefix of a key.
It guesses at each place whether a key starts there, and a wrong guess dies within a key's length.
So every path writes without delay, which lets a search drop what leaves its target at once.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

from fstlm.automata.lazy import LazyMachine
from fstlm.automata.machine import Arc, Machine, build
from fstlm.automata.transducer import Transducer, core_of
from fstlm.errors import Error
from fstlm.grammars._characters import OTHER, WORD
from fstlm.grammars._tables import load, proven
from fstlm.strings import Label, String

_MAX_STATES = 5_000  # for operations on the whole machine
_ROOT = 0


def replace(mapping: Mapping[str, str], *, whole_words: bool = True) -> Transducer:
    """Replaces each key with its value: the leftmost first, and the longest of those.

    Keys and values are plain text, of one word or several. An empty value deletes. What has been
    replaced is not looked at again, and the rest is copied.

    Args:
        whole_words: A key counts only with no letter, mark or number directly before or after it.
            With False it counts anywhere.
    """
    if not isinstance(mapping, Mapping):
        raise Error(
            f"replace takes a dict such as {{'colour': 'color'}}, not the {type(mapping).__name__} "
            f"{mapping!r:.60}"
        )
    if not isinstance(whole_words, bool):
        raise Error(f"whole_words={whole_words!r:.60} must be True or False")
    scanner = _Scanner()
    for key, value in mapping.items():
        spelled = _spell(key, f"the key {key!r:.60}")
        if not spelled:
            raise Error(
                f"the key for {value!r:.60} is empty, so it would match everywhere; drop it"
            )
        scanner.add(spelled, _spell(value, f"the value {value!r:.60} of {key!r:.60}"))
    kinds = _kinds(whole_words)

    def successors(state: tuple[int, _Scan], byte: Label) -> list[Arc]:
        in_kinds, before = state
        if scanner.is_stuck(before, byte):  # as most are, so ask before anything else
            return []
        return [
            (output, (to, scan))
            for kind, to in kinds.successors(in_kinds, byte)
            for output, scan in scanner.leaving(before, byte, kind)
        ]

    def is_final(state: tuple[int, _Scan]) -> bool:
        in_kinds, scan = state
        return kinds.is_final(in_kinds) and scanner.is_final(scan)

    starts = tuple(((), (state, _Scan())) for _, state in kinds.starts)
    f = proven(LazyMachine(starts, successors, is_final))
    core = core_of(f)
    core.max_states, core.way_out = _MAX_STATES, ", by giving replace fewer entries"
    return f


def _spell(text: object, name: str) -> bytes:
    if not isinstance(text, str):
        raise Error(f"{name} must be a str, not {type(text).__name__}; an empty value deletes")
    if "\0" in text:
        raise Error(f"{name} holds NUL, which grammars only copy; remove it")
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise Error(f"{name} holds a lone surrogate, which UTF-8 cannot spell; remove it") from None


@cache
def _kinds(whole_words: bool) -> Machine:
    """Writes WORD where a word's character starts, nothing inside a character, and else a byte."""
    if whole_words:
        return core_of(load("character_kinds")).whole
    return build([((), 0)], lambda _: ((x, (OTHER,), 0) for x in range(256)), lambda _: True)


class _Scan(NamedTuple):
    """Numbers are nodes in the trie of keys, but for `match`."""

    in_word: bool = False  # the last character begun is a word's
    match: int = _ROOT  # in the trie of entries, while a key is being read
    matched: int | None = None  # the key that has just ended
    banned: frozenset[int] = frozenset()  # keys that were passed over, and so must not be completed


_Move: TypeAlias = tuple[String, int, bool]
"""An output, a node, and whether that node is a finished key or else in the trie of entries."""


class _Scanner:
    """The trie of keys, and that of entries, which writes a byte of a value for each one read."""

    def __init__(self) -> None:
        self._children: dict[tuple[int, Label], int] = {}
        self._ends: set[int] = set()
        self._inner: dict[tuple[int, int, String], int] = {}
        self._moves: dict[tuple[int, Label], list[_Move]] = {}

    def add(self, key: bytes, value: bytes) -> None:
        node = match = _ROOT
        for index, byte in enumerate(key):
            node = self._children.setdefault((node, byte), len(self._children) + 1)
            moves = self._moves.setdefault((match, byte), [])
            if index + 1 == len(key):
                moves.append((tuple(value[index:]), node, True))
                break
            edge = match, byte, tuple(value[index : index + 1])
            if edge not in self._inner:
                self._inner[edge] = len(self._inner) + 1
                moves.append((edge[2], self._inner[edge], False))
            match = self._inner[edge]
        self._ends.add(node)

    def is_stuck(self, scan: _Scan, byte: Label) -> bool:
        return scan.match != _ROOT and (scan.match, byte) not in self._moves

    def is_final(self, scan: _Scan) -> bool:
        return scan.match == _ROOT and self._ends.isdisjoint(scan.banned)

    def leaving(self, scan: _Scan, byte: Label, kind: String) -> Iterator[tuple[String, _Scan]]:
        in_word = kind[0] == WORD if kind else scan.in_word
        if scan.matched is not None if in_word else not self._ends.isdisjoint(scan.banned):
            return  # the chosen key is no whole word, or one that was passed over is
        rivals = scan.banned if scan.matched is None else (*scan.banned, scan.matched)
        banned = frozenset([to for node in rivals if (to := self._children.get((node, byte)))])
        if scan.match == _ROOT:
            begun = self._children.get((_ROOT, byte)) if kind and not scan.in_word else None
            yield (byte,), _Scan(in_word, banned=banned | {begun} if begun else banned)
            if not begun:
                return
        for output, to, finished in self._moves.get((scan.match, byte), ()):
            yield (
                output,
                _Scan(in_word, _ROOT if finished else to, to if finished else None, banned),
            )
