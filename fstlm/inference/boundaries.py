"""Where a word ends: at whitespace, or wherever no letter, mark or digit follows.

The search knows only whitespace. For the second kind, a transducer writes a whitespace byte of its
own before each punctuation mark. Nothing is lost by that, so every context stays as it was typed.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, TypeAlias, get_args

from fstlm.automata.bundles import Labels
from fstlm.automata.core import Core, spellings_of
from fstlm.automata.machine import build_bundled
from fstlm.automata.paths import run
from fstlm.automata.tables import WORD, character_kinds
from fstlm.errors import Error
from fstlm.strings import WHITESPACE, String

Boundary: TypeAlias = Literal["whitespace", "punctuation"]

MARK = 0x0B  # a vertical tab; one in a text is marked too, so the two are never confused
_SPACES = frozenset(WHITESPACE) - {MARK}


def as_boundary(boundary: object) -> Boundary:
    if boundary not in get_args(Boundary):
        raise Error(f"boundary={boundary!r:.60} must be 'whitespace' or 'punctuation'")
    return "whitespace" if boundary == "whitespace" else "punctuation"


@cache
def marker() -> Core:
    """A transducer that writes MARK before each non-word character not preceded by whitespace."""
    kinds = character_kinds()

    def leaving(state: tuple[int, bool]) -> Iterator[tuple[Labels, String, tuple[int, bool], int]]:
        inner, after_space = state
        for label, kind, successor, _ in kinds.leaving(inner):
            is_marked = kind not in ((), (WORD,)) and not after_space and label not in _SPACES
            output = (MARK, label) if is_marked else (label,)
            yield frozenset([label]), output, (successor, label in _SPACES), 0

    starts = [((), (state, True), 0) for _, state, _ in kinds.starts]
    machine = build_bundled(starts, leaving, lambda state: state[0] in kinds.finals)
    return Core(machine, "byte", "byte", spellings_of(None, "byte"), proven=True)


def marked(output: bytes, offsets: Sequence[int] = ()) -> tuple[bytes, list[int]]:
    """Adds the marks to an output, and moves each offset to just before any mark at its place."""
    places = sorted(set(offsets) - {0})
    path = run(marker().machine, output, set(places))
    assert path is not None
    moved = dict(zip(places, path.offsets, strict=True)) | {0: 0}
    return bytes(map(int, path.output)), [moved[offset] for offset in offsets]


def without_marks(data: bytes) -> bytes:
    return data.replace(bytes([MARK]), b"")


def word_length(word: bytes) -> int:
    """Returns a word's length up to its last letter, mark or digit, or all of it if it has none."""
    kinds = _kinds(word)
    last = max((at for at, is_word in kinds.items() if is_word), default=len(word))
    return next((at for at in kinds if at > last), len(word))


def starts_with_other(data: bytes) -> bool:
    """Whether the first character is sure to be no letter, mark or digit, whatever bytes follow."""
    machine = character_kinds()
    paths = {(output, state) for output, state, _ in machine.starts}
    for byte in data[:4]:
        paths = {(a + b, to) for a, state in paths for b, to, _ in machine.successors(state, byte)}
    # Until a character is whole, a path may also take it for invalid bytes.
    return bool(data) and all(output[0] != WORD for output, _ in paths)


def _kinds(data: bytes) -> dict[int, bool]:
    """For each offset at which a character starts, whether it is a letter, a mark or a digit."""
    path = run(character_kinds(), data, range(1, len(data) + 1))
    assert path is not None
    before = [0, *path.offsets]
    return {
        at: path.output[before[at]] == WORD
        for at in range(len(data))
        if before[at] < before[at + 1]
    }
