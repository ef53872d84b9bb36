"""Hypothesis strategies for small transducers and sources."""

import random
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from fstlm import EOS, LanguageModel, from_function


@dataclass(frozen=True)
class Bimachine:
    """A function in plain Python, which `fst` also writes as a nondeterministic Pynini machine.

    One automaton reads from the left and one from the right, and each letter's output depends on
    both. Every rational function has this form (Schützenberger 1961), unbounded delay included.
    """

    alphabet: str
    forward: dict[tuple[int, str], int]
    backward: dict[tuple[int, str], int]
    outputs: dict[tuple[int, str, int], str]
    opening: tuple[str, ...]  # written first, by the backward automaton's last state
    closing: tuple[str | None, ...]  # written last, by the forward one's; None rejects

    def __call__(self, text: str | bytes) -> bytes | None:
        """The output, or None if the text is rejected."""
        letters = text.decode() if isinstance(text, bytes) else text
        rights = [0]
        for letter in reversed(letters):
            rights.append(self.backward[rights[-1], letter])
        left, written = 0, self.opening[rights.pop()]
        for letter in letters:
            written += self.outputs[left, letter, rights.pop()]
            left = self.forward[left, letter]
        closing = self.closing[left]
        return None if closing is None else (written + closing).encode()

    def fst(self) -> Any:
        """It guesses the backward automaton's state, and writes long outputs on epsilon arcs."""
        import pynini

        fst = pynini.Fst()
        one = pynini.Weight.one(fst.weight_type())
        lefts, rights = range(len(self.closing)), range(len(self.opening))
        states = {(left, right): fst.add_state() for left in lefts for right in rights}
        start, final = fst.add_state(), fst.add_state()
        fst.set_start(start)
        fst.set_final(final)

        def add_path(state: int, reads: str, writes: str, last: int) -> None:
            inputs, outputs = list(reads.encode()), list(writes.encode())
            for _ in range(max(len(inputs), len(outputs))):
                labels = (inputs.pop(0) if inputs else 0), (outputs.pop(0) if outputs else 0)
                successor = fst.add_state()
                fst.add_arc(state, pynini.Arc(*labels, one, successor))
                state = successor
            fst.add_arc(state, pynini.Arc(0, 0, one, last))

        for right, opening in enumerate(self.opening):
            add_path(start, "", opening, states[0, right])
        for (left, letter, right), output in self.outputs.items():
            origin = states[left, self.backward[right, letter]]
            add_path(origin, letter, output, states[self.forward[left, letter], right])
        for left, closing in enumerate(self.closing):
            if closing is not None:
                add_path(states[left, 0], "", closing, final)
        return fst


@dataclass(frozen=True)
class RandomSource:
    """A function for `from_function`, whose probabilities are drawn afresh for each history."""

    symbols: tuple[str, ...]
    seed: int
    max_length: int | None = 4  # None for a source that can always go on
    memory: int | None = None
    sparse: bool = False  # whether some probabilities are zero

    def __call__(self, history: tuple[str, ...]) -> dict[Any, float]:
        if self.max_length is not None and len(history) >= self.max_length:
            return {EOS: 1.0}
        seen = history if self.memory is None else history[max(len(history) - self.memory, 0) :]
        generator = random.Random(repr((self.seed, seen)))
        weights: dict[Any, float] = {EOS: 0.05 + generator.random()}
        for symbol in self.symbols:
            if not self.sparse or generator.random() < 0.7:
                weights[symbol] = 0.001 + generator.random() ** 2
        total = sum(weights.values())
        return {symbol: weight / total for symbol, weight in weights.items()}

    def model(self, **settings: Any) -> LanguageModel:
        """`from_function` on this source, with its memory declared."""
        return from_function(self, self.symbols, self.memory, **settings)


def strings(alphabet: str = "ab", max_size: int = 4) -> st.SearchStrategy[str]:
    """Short strings over an alphabet."""
    return st.lists(st.sampled_from(alphabet), max_size=max_size).map("".join)


@st.composite
def transducers(
    draw: st.DrawFn, alphabet: str = "ab", outputs: str = "ab", *, total: bool = True
) -> Bimachine:
    """Functions from strings over `alphabet` to strings over `outputs`; partial unless `total`."""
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
def sources(draw: st.DrawFn, alphabet: str = "ab") -> RandomSource:
    """Sources of a few short strings, whose tokens have up to three letters and may overlap."""
    tokens = strings(alphabet, 3).filter(bool)
    return RandomSource(
        symbols=tuple(draw(st.lists(tokens, min_size=1, max_size=5, unique=True))),
        seed=draw(st.integers(0, 1000)),
        max_length=draw(st.integers(1, 4)),
        sparse=draw(st.booleans()),
    )
