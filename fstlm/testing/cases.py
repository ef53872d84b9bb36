"""The random transducers and sources of the strategies, which are also plain Python functions."""

import random
from dataclasses import dataclass, fields
from typing import Any

from fstlm import EOS, LanguageModel, Transducer, from_function
from fstlm.automata.openfst import require_pynini


class _Case:
    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        # Without this hook Hypothesis lists a dataclass's fields, and ignores its repr.
        printer.text(repr(self))


@dataclass(frozen=True)
class Bimachine(_Case):
    """A random function on strings in plain Python, as `transducers` draws it.

    Calling it on a str or bytes gives bytes, or None if it rejects the text. One automaton reads
    from the left and one from the right, and each letter's output depends on both. Every rational
    function has this form (Schützenberger 1961), unbounded delay included.

    It prints as its rules, such as
    `<Bimachine L0 'a' -> 'x', L1 'a' -> '', L1 end -> None; moves L0 'a' L1>`. `L` is the state of
    the automaton that has read the letters to the left, and `R` that of the one that has read those
    to the right, backwards. Both start at 0, and a move that is not listed leads to 0. This example
    writes `x` for every other `a`, and rejects an odd number of them.
    """

    alphabet: str
    forward: dict[tuple[int, str], int]
    backward: dict[tuple[int, str], int]
    outputs: dict[tuple[int, str, int], str]
    opening: tuple[str, ...]  # written first, by the backward automaton's last state
    closing: tuple[str | None, ...]  # written last, by the forward one's; None rejects

    def __call__(self, text: str | bytes) -> bytes | None:
        """Returns the output, or None if the text is rejected."""
        letters = text.decode(errors="surrogateescape") if isinstance(text, bytes) else text
        if not set(letters) <= set(self.alphabet):
            return None
        rights = [0]
        for letter in reversed(letters):
            rights.append(self.backward[rights[-1], letter])
        left, written = 0, self.opening[rights.pop()]
        for letter in letters:
            written += self.outputs[left, letter, rights.pop()]
            left = self.forward[left, letter]
        closing = self.closing[left]
        return None if closing is None else (written + closing).encode()

    def __repr__(self) -> str:
        """Lists the rules. The state of an automaton with only one state is left out."""
        lefts = [f"L{p} " if len(self.closing) > 1 else "" for p in range(len(self.closing))]
        rights = [f" R{q}" if len(self.opening) > 1 else "" for q in range(len(self.opening))]
        rules = [f"{lefts[p]}{x!r}{rights[q]} -> {y!r}" for (p, x, q), y in self.outputs.items()]
        rules += [f"start{rights[q]} -> {y!r}" for q, y in enumerate(self.opening) if y]
        rules += [f"{lefts[p]}end -> {y!r}" for p, y in enumerate(self.closing) if y != ""]
        forward = [f"L{p} {x!r} L{to}" for (p, x), to in self.forward.items() if to]
        backward = [f"R{to} {x!r} R{q}" for (q, x), to in self.backward.items() if to]
        moves = "; moves " + ", ".join(forward + backward) if forward or backward else ""
        return f"<Bimachine {', '.join(rules)}{moves}>"

    def transducer(self) -> Transducer:
        """Returns the same function as a `Transducer` over this alphabet. It needs Pynini."""
        return Transducer(self.fst(), alphabet=self.alphabet)

    def fst(self) -> Any:
        """Returns the same function as a nondeterministic `pynini.Fst`.

        The Fst guesses the backward automaton's state, and writes long outputs on epsilon arcs.
        """
        pynini = require_pynini("a random transducer")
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
class RandomSource(_Case):
    """A function for `from_function` with random probabilities, as `sources` draws it.

    The probabilities depend only on the seed and the history. It prints as the call that rebuilds
    it.

    Attributes:
        symbols: The tokens that it writes.
        seed: The seed for its probabilities.
        max_length: The number of tokens after which it must end, or None if it can always go on.
        memory: How many of the last tokens the probabilities depend on, or None for all.
        sparse: Whether some probabilities are zero.
    """

    symbols: tuple[str, ...]
    seed: int
    max_length: int | None = 4
    memory: int | None = None
    sparse: bool = False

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

    def __repr__(self) -> str:
        """Shows the call that rebuilds it, without the arguments that have their defaults."""
        values = [(field, getattr(self, field.name)) for field in fields(self)]
        shown = [f"{field.name}={value!r}" for field, value in values if value != field.default]
        return f"RandomSource({', '.join(shown)})"

    def model(self, **settings: Any) -> LanguageModel:
        """Returns the model that `from_function` makes of this source, with its `memory`.

        `settings` are further keywords of `from_function`, such as `threshold`.
        """
        return from_function(self, self.symbols, self.memory, **settings)
