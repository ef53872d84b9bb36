"""Hypothesis strategies for strings, small transducers and small sources."""

from collections.abc import Sequence
from typing import Any

from hypothesis import strategies as st

from fstlm import Error
from fstlm.automata.transducer import as_core
from fstlm.errors import whole_number
from fstlm.strings import String, decode
from fstlm.testing.cases import Bimachine, RandomSource
from fstlm.testing.sampling import chooser, sampler

_CHOICES = 160  # bytes, which decide one input


def strings(alphabet: Sequence[str] = "ab", max_size: int = 4) -> st.SearchStrategy[str]:
    """Returns a Hypothesis strategy for short strings.

    Args:
        alphabet: A str of letters, or a list of longer pieces.
        max_size: The most letters or pieces in a string.
    """
    _check_alphabet("alphabet", alphabet)
    whole_number("max_size", max_size, least=0)
    return st.lists(st.sampled_from(alphabet), max_size=max_size).map("".join)


def inputs(f: Any) -> st.SearchStrategy[Any]:
    """Returns a Hypothesis strategy for the inputs that a transducer accepts.

    Each input goes through one arc, drawn evenly from all the arcs of `f`, with a few random steps
    before and after it. Arcs that differ only in their label count as one. So a rare rule is tried
    as often as a common one, and a machine with many arcs needs a larger `max_examples`.

    - An input is a str, or a tuple if `f` reads named symbols.
    - If `f` has arcs for invalid UTF-8, as `byte.BYTE` does, up to one input in eight holds such
      bytes. They appear as Python's `surrogateescape` characters, which `f` reads and
      `text.encode()` refuses.
    - For a result of `cheapest`, the arcs are those of the relation. For `make_total` and
      `grammars.replace`, an input is a mixture of accepted pieces and other characters.
    - Other machines that make their states on demand may have to be built whole, which can raise
      `LimitError`.

    Args:
        f: A `Transducer` or a `pynini.Fst`. It may be partial or weighted, and need not be a
            function.
    """
    core = as_core(f)
    sample = sampler(core)
    if sample is None:
        raise Error(f"{core} accepts no input, so there is none to draw; check how it was built")

    def text(choices: bytes) -> str | String:
        labels = sample(chooser(choices))
        return labels if core.input_unit == "token" else decode(bytes(map(int, labels)))

    # One draw, since Hypothesis would vary the parts of several and keep returning to one arc.
    return st.binary(min_size=_CHOICES, max_size=_CHOICES).map(text)


def transducers(
    alphabet: str = "ab", outputs: str = "ab", *, total: bool = True
) -> st.SearchStrategy[Bimachine]:
    """Returns a Hypothesis strategy for small random functions on strings, each a `Bimachine`.

    Args:
        alphabet: The letters of the inputs.
        outputs: The letters of the outputs.
        total: Whether the functions accept every string over `alphabet`.
    """
    for name, letters in (("alphabet", alphabet), ("outputs", outputs)):
        if not isinstance(letters, str):
            raise Error(f"{name}={letters!r:.60} must be a str of letters, such as 'ab'")
        _check_alphabet(name, letters)
        if "\0" in letters:
            raise Error(f"{name}={letters!r:.60} has NUL, which is epsilon to Pynini; remove it")
    if not isinstance(total, bool):
        raise Error(f"total={total!r:.60} must be True or False")
    return _transducers(alphabet, outputs, total)


def sources(
    alphabet: Sequence[str] = "ab", *, memory: int | None = None
) -> st.SearchStrategy[RandomSource]:
    """Returns a Hypothesis strategy for small random sources, each a `RandomSource`.

    A source has up to five tokens, which have up to three letters and may overlap.

    Args:
        alphabet: The letters of the tokens, as for `strings`.
        memory: With None, a source ends within four tokens, so an `Oracle` can list its strings.
            With a number it is finite-state: it sees that many tokens, and is never forced to end.
    """
    if memory is not None:
        memory = whole_number("memory", memory, least=0)
    return _sources(strings(alphabet, 3).filter(bool), memory)


@st.composite
def _transducers(draw: st.DrawFn, alphabet: str, outputs: str, total: bool) -> Bimachine:
    lefts, rights = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    written = strings(outputs, 2)

    def automaton(size: int) -> dict[tuple[int, str], int]:
        return {(q, x): draw(st.integers(0, size - 1)) for q in range(size) for x in alphabet}

    return Bimachine(
        alphabet,
        automaton(lefts),
        automaton(rights),
        {(p, x, q): draw(written) for p in range(lefts) for x in alphabet for q in range(rights)},
        tuple(draw(strings(outputs, 1)) for _ in range(rights)),
        tuple(draw(written if total else written | st.none()) for _ in range(lefts)),
    )


@st.composite
def _sources(draw: st.DrawFn, tokens: st.SearchStrategy[str], memory: int | None) -> RandomSource:
    return RandomSource(
        symbols=tuple(draw(st.lists(tokens, min_size=1, max_size=5, unique=True))),
        seed=draw(st.integers(0, 1000)),
        max_length=draw(st.integers(1, 4)) if memory is None else None,
        memory=memory,
        sparse=draw(st.booleans()),
    )


def _check_alphabet(name: str, alphabet: object) -> None:
    if not (
        isinstance(alphabet, Sequence)
        and alphabet
        and all(isinstance(piece, str) and piece for piece in alphabet)
    ):
        raise Error(f"{name}={alphabet!r:.60} must be one or more letters, such as 'ab'")
    if any("\ud800" <= letter <= "\udfff" for letter in "".join(alphabet)):
        raise Error(f"{name}={alphabet!r:.60} has a surrogate, which UTF-8 cannot spell; remove it")
