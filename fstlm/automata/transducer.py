"""The public class `Transducer`."""

import os
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, Self

from fstlm.automata import derived, drawing, files, json_format, lazy, operators, rational
from fstlm.automata.core import Alphabet, Core, spellings_of
from fstlm.automata.delay import find_stall
from fstlm.automata.difference import find_witness, output_for, require_same_units
from fstlm.automata.languages import RegularExpression, as_acceptor, language_of, project
from fstlm.automata.lazy import compose
from fstlm.automata.machine import Machine
from fstlm.automata.openfst import export_fst
from fstlm.automata.precover import Precover
from fstlm.errors import Error, LimitError, whole_number
from fstlm.strings import Output, String, Text, Unit, as_unit, pack

if TYPE_CHECKING:
    import graphviz
    import networkx as nx


class Transducer:
    """An immutable finite-state transducer: a function or a relation on strings.

    Calling it on a text gives bytes, or a tuple of names if its output has a symbol table. Where a
    method or an operator takes a second machine, that may also be a `pynini.Fst`, which is read
    with the default `token_type`. An Fst cannot be the left operand: write `Transducer(fst) @ g`.

    **After a model.** In `lm >> f`, the transducer must give every text that the model can write
    exactly one output. `cheapest` and then `make_total` turn any grammar into such a total
    function. The constructor does not check this, and `lm >> f` checks it for a few seconds. If the
    machine is too large for that, the search raises an error when it meets a text with two outputs
    or none. A text that is rejected only after the search has left it still counts, so `lm >> f`
    warns if it could not prove `f` total.

    **Weights** only choose among outputs, in `cheapest` and `outputs`, and never change a
    probability. Elsewhere every path counts, unless its weight is the semiring's zero. The
    operators, `to_pynini` and `save` keep the weights.

    **NUL and invalid UTF-8.** Pynini cannot express NUL, because label 0 is epsilon. So NUL ends
    one input and starts the next: f(u NUL v) = f(u) NUL f(v). A machine that accepts all valid
    UTF-8 treats an invalid byte in the same way, unless it has a rule for that byte. If the output
    is named symbols, such a byte writes nothing. Precovers, states and exports leave NUL out. The
    operators other than `@` apply this rule anew to their result.

    **Bracketed symbols.** Pynini turns `[noun]` in a rule into one generated label, as
    `pynini.lib.paradigms` does for features. Such a label is spelled out, in the input and in the
    output.

    - Where a machine reads that label, the text `[noun]` is always the symbol and never six bytes.
    - The names exist only in the process that built the grammar, and an `.fst` or `.far` file does
      not hold them. Store the grammar with `save`. Do not open such a file with `pynini.Fst.read`,
      since its labels would take the names that the new process has generated.
    - `[BOS]` and `[EOS]` leave no trace in the contexts of `cdrewrite`, and are spelled out
      elsewhere. With `token_type="utf8"` they look like U+F8FE and U+F8FF, so an arc may copy them,
      and any other use is refused.

    **Limits.** Applying a machine, composing it and putting it after a model can make states on
    demand, so they have no limit on its size. Other operations raise `LimitError` if they would
    build 100,000 states or 2,000,000 arcs more than their operands have. A test of functionality,
    totality, delay or finiteness raises it after 6,000,000 steps. Work is counted in steps, so a
    refusal does not depend on the computer.

    Args:
        fst: Any `pynini.Fst`, epsilons and nondeterminism included.
        token_type: What the labels mean: `"byte"` (a label above 255 is an error), `"utf8"`
            (characters, which are converted to bytes), a `pynini.SymbolTable` (named symbols), or a
            pair of those for input and output. The default is the attached symbol table, or else
            `"byte"`. An Fst does not record its token type. A UTF-8 machine whose characters are
            all below 256, such as `é`, looks like a byte machine, so pass `"utf8"` yourself.
        alphabet: The symbols that inputs are made of: the characters of a str, the bytes of a
            bytes, or a list of strings. Totality, universality and precovers refer to it. The
            default is every byte, or every symbol of the table, so give a machine over a few
            letters `alphabet="ab"`.
    """

    def __init__(self, fst: Any, token_type: Any = None, alphabet: Alphabet | None = None) -> None:
        self._core = Core.from_fst(fst, token_type, alphabet)

    @classmethod
    def _of(cls, core: Core) -> Self:
        self = cls.__new__(cls)
        self._core = core
        return self

    @classmethod
    def from_step(
        cls,
        step: lazy.StepFunction,
        start: Hashable,
        finish: Callable[[Any], Any] | None = None,
        *,
        unit: Unit | tuple[Unit, Unit] = "byte",
        alphabet: Alphabet | None = None,
        max_states: int = 2_000,
    ) -> "Transducer":
        """Makes a transducer from a Python function that reads one symbol at a time.

        States are made on demand, so there may be infinitely many. The machine is assumed to be a
        total function, and raises an error if it later rejects an input. Applying it, composing it
        and putting it after a model visit only the states that they need. Operations such as
        `precover`, `save` and `to_pynini` build the whole machine over `alphabet`.

        Args:
            step: `step(state, symbol)` returns `(output, next_state)`. A symbol is one byte as
                `bytes`, or a name if the input's unit is `"token"`.
            start: The first state. States are any hashable values.
            finish: `finish(state)` returns the last output, for an input that ends in that state.
            unit: `"byte"` or `"token"`, or a pair of those for input and output.
            alphabet: As for `Transducer`. With named symbols the default allows any name, and the
                whole machine then cannot be built.
            max_states: Building the whole machine raises `LimitError` beyond this many states.
        """
        if not callable(step) or not (finish is None or callable(finish)):
            raise Error("step and finish must be functions")
        pair = unit if isinstance(unit, tuple) and len(unit) == 2 else (unit, unit)
        reads, writes = map(as_unit, pair)
        machine = lazy.from_step(step, start, finish, reads, writes)
        core = Core(machine, reads, writes, spellings_of(alphabet, reads))
        core.given = core.machine = core.within_alphabet()
        core.max_states = whole_number("max_states", max_states, least=1)
        core.way_out = ", or give from_step a larger max_states"
        return cls._of(core)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Transducer":
        """Opens a file that `save` wrote, or AT&T text if the name ends in `.att` or `.att.gz`.

        It needs no Pynini, and runs no code from the file. If an AT&T file holds several machines,
        choose one by its number, as in `"rules.att:1"`.
        """
        return cls._of(files.load(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the transducer as JSON, which `load` opens in this and every later version.

        The results of `cheapest`, `make_total`, `grammars.replace` and large compositions are saved
        as the machines that they are made from, so their size has no limit. A step function or a
        `grammars.lexicon` is built whole first, which may raise `LimitError`.
        """
        json_format.save(self._core, path)

    def __repr__(self) -> str:
        return repr(self._core)

    def __call__(self, text: Text) -> Output:
        """Returns the output for a text: `f(text)`.

        Args:
            text: A str or bytes. It is never read as Pynini's string syntax, so `[65]` is four
                bytes. Give named symbols as a tuple, or as a str with spaces between them.

        Raises:
            Error: The machine rejects the text, or has two outputs for it.
        """
        core = self._core
        return pack(core.run(core.as_input(text)).output, core.output_unit)

    def outputs(self, text: Text, top: int | None = None) -> list[Output]:
        """Lists the outputs for a text, in the order that `cheapest` describes.

        The list is empty if the text is rejected.

        Args:
            text: The input, as for calling the transducer.
            top: The most outputs to list. By default all are listed.

        Raises:
            LimitError: `top` is not given, and the text has more than 4,096 outputs.
        """
        core = self._core
        count = None if top is None else whole_number("top", top, least=1)
        return [pack(x.output, core.output_unit) for x in core.outputs(core.as_input(text), count)]

    # Operators

    def cheapest(self) -> "Transducer":
        """Returns the function that gives each input its cheapest output.

        - Weights add up along a path, as in Pynini's tropical semiring, and may be negative. Each
          is first rounded to a millionth, so that sums which should be equal are equal.
        - Of outputs that cost the same, the shortest wins, and then the one that sorts first.
          Pynini's `shortestpath` may break a tie in another way.
        - The result has no weights. So `(f @ g).cheapest()` lets the weights of both machines
          choose, and `f.cheapest() @ g` only those of `f`.

        The choice is made while the text is read, by the Viterbi algorithm. Output becomes certain
        once all the paths that could still win agree on it. In a grammar with unbounded delay that
        may never happen: any text may turn out to be a web address, for example. Applying such a
        grammar works, and so does the probability of a whole string. The probability of a prefix is
        then estimated, with a warning where the search sees that the estimate misleads. An exact
        sum or a precover raises `LimitError`. These messages show an input that leaves the output
        undecided, if a short search finds one.

        Raises:
            Error: A loop reads nothing and has a negative weight, so no output is cheapest. The
                message shows the loop, and an input that reaches it.
        """
        return self._of(derived.cheapest(self._core))

    def __matmul__(self, other: Any) -> "Transducer":
        """Composes two transducers: `f @ g` applies `f` and then `g`.

        Where named symbols meet bytes, their names are spelled in UTF-8.

        Raises:
            Error: `f` inserts more than 8 different strings at one place without reading, and only
                the 8 cheapest are kept. Call `cheapest` on it first.
        """
        return Transducer._of(self._core @ as_core(other))

    def __or__(self, other: Any) -> "Transducer":
        """Returns the union: `f | g` has every output of `f` and every output of `g`.

        The following also holds for `+`, `closure` and `invert`.

        - They need Pynini, and keep weights exactly.
        - The result may give one input several outputs. `outputs` lists them, and `cheapest` lets
          the weights choose.
        - Two operands must read the same kind of symbol and write the same kind: bytes, or named
          symbols. Named symbols match by name, so the symbol tables may differ. The result keeps
          the labels of the first table, and adds the names that it lacks.
        - Each operand reads only its own alphabet, and the result has both alphabets.
        - An operand that makes its states on demand is built whole first, which may raise
          `LimitError`. So call `cheapest` and `make_total` last.
        """
        return self._of(rational.union(self._core, as_core(other)))

    def __add__(self, other: Any) -> "Transducer":
        """Returns the concatenation: `f + g` applies `f` to the input's start and `g` to the rest.

        Every way to cut the input counts. The notes on `|` apply.
        """
        return self._of(rational.concatenation(self._core, as_core(other)))

    def closure(self) -> "Transducer":
        """Returns the Kleene closure: this machine any number of times in a row, zero included.

        The notes on `|` apply. The rule for NUL and invalid UTF-8 is applied anew, so the closure
        of a rule for any one character accepts any bytes.
        """
        return self._of(rational.closure(self._core))

    def invert(self) -> "Transducer":
        """Returns the inverse, which maps each output to the inputs that have it.

        Its alphabet is every byte, or every output symbol. The notes on `|` apply.
        """
        return self._of(rational.inverse(self._core))

    def image(self, pattern: Any) -> Any:
        """Returns a Pynini acceptor of the outputs of the inputs that match a pattern.

        The result has this machine's weights, and leaves NUL out. A result without weights is
        minimal and deterministic, unless it is too large to determinize quickly. A pattern with few
        matches visits only the states that it needs, so it also works on a step function or a
        `cheapest` function that cannot be built whole.

        Args:
            pattern: An acceptor, whose weights are ignored, or a regular expression that must match
                the whole string. A str is always a regular expression, so use `re.escape` for
                literal text. Named symbols need an acceptor with a symbol table.

        Raises:
            LimitError: The work passes 6,000,000 steps. One pass over the arcs of an Fst is not
                counted, so its size alone causes no refusal.
        """
        core = self._core
        return project(core, language_of(as_pattern(pattern), core.input_unit), "input")

    def preimage(self, pattern: Any) -> Any:
        """Returns a Pynini acceptor of the inputs that have an output that matches a pattern.

        The pattern, the form of the result and the limit are as for `image`.
        """
        core = self._core
        return project(core, language_of(as_pattern(pattern), core.output_unit), "output")

    def priority_union(self, other: Any) -> "Transducer":
        """Returns the transducer that applies this one where it has an output, and else `other`.

        Both must read the same kind of symbol and write the same kind. It needs no Pynini.
        """
        core = self._core
        second = as_core(other)
        core.require_complete(second)
        require_same_units(core, second)
        alphabet = tuple(dict.fromkeys(core.symbols + second.symbols))
        return self._of(core.derive(operators.priority_union(core.plain, second.plain), alphabet))

    def restrict(self, acceptor: Any) -> "Transducer":
        """Returns this transducer on only those inputs that `acceptor` accepts."""
        core = self._core
        accepted = as_acceptor(as_core(acceptor), core.input_unit, "restrict takes")
        core.require_complete()
        try:
            restricted = compose(accepted, core.plain)
        except LimitError as error:
            raise LimitError(f"{error}; Transducer(acceptor) @ f is made on demand") from None
        return self._of(core.derive(restricted, core.symbols, invalid=False))

    def make_total(
        self,
        how: Literal["copy", "skip", "mark"] = "copy",
        marker: Text | None = None,
        *,
        whole_words: bool = False,
    ) -> "Transducer":
        """Returns a total function that agrees with this one wherever this one has an output.

        Any other input is cut, from the left, into the longest pieces that this machine accepts,
        and the machine is applied to each piece. It works on a machine of any size, and needs no
        Pynini. The result may not keep the weights, so call `cheapest` first.

        Args:
            how: What happens to the text between the pieces. `"copy"` keeps it, `"skip"` deletes
                it, and `"mark"` writes `marker` once for each run of it.
            marker: What `"mark"` writes. The default is `?`.
            whole_words: Whether a piece counts only if no letter, mark or number (Unicode's
                categories L, M and N) comes directly before or after it.

        Raises:
            Error: A check of about a second finds an input with two outputs.
        """
        core = self._core
        if not isinstance(whole_words, bool):
            raise Error(f"whole_words={whole_words!r:.60} must be True or False")
        if how not in ("copy", "skip", "mark"):
            raise Error(f"how={how!r:.60} must be 'copy', 'skip' or 'mark'")
        if how == "copy" and core.input_unit != core.output_unit:
            raise Error(f"{self} cannot copy its input to its output; use 'skip' or 'mark'")
        if marker is not None and how != "mark":
            raise Error(f"a marker has no use with how={how!r}; pass how='mark'")
        mark: String = tuple(core.as_output("?" if marker is None else marker))
        written = {"copy": None, "skip": (), "mark": mark}[how]
        return self._of(derived.make_total(core, written, whole_words))

    # Properties

    def is_functional(self) -> bool:
        """Tells whether every input has at most one output, whatever the weights."""
        return self._core.ambiguity is None

    def find_ambiguity(self) -> tuple[Output, Output, Output] | None:
        """Finds an input with two outputs: a shortest one, unless that takes too long.

        Returns:
            The input and two of its outputs, or None if this is a function.
        """
        core = self._core
        if core.ambiguity is None:
            return None
        read, first, second = core.ambiguity
        writes = core.output_unit
        return pack(read, core.input_unit), pack(first, writes), pack(second, writes)

    def find_difference(self, other: Any) -> tuple[Output, Output | None, Output | None] | None:
        """Finds a shortest input on which two functions differ.

        Weights are ignored, so compare the `cheapest` functions of weighted grammars. Alphabets
        count: a machine rejects what is outside its alphabet, and NUL is in the default one. In a
        test, use `testing.check_equals`.

        The search determinizes both machines together, breadth first, and needs no Pynini. It
        follows a set of states again only if the outputs of two of its paths are a new distance
        apart, so it also ends where the delay is unbounded. Machines whose states are made on
        demand can be proved equal in these cases:

        - Both come from `grammars.replace` or `make_total` with the same settings, or are
          compositions of equal parts. Only the parts are then compared.
        - Both come from `cheapest` of the same Fst, or can be built whole.
        - They are step functions with few enough states.

        Returns:
            The input, this machine's output and that of `other`. An output is None where that
                machine rejects the input. If the functions are equal the result is None, which also
                proves that both are functions.

        Raises:
            Error: The search meets an input with two outputs in one machine.
            LimitError: The work passes 6,000,000 steps, not counting one pass over the arcs of an
                Fst. The message says up to what length the machines agree, which for a large
                `cheapest` function may be a single byte.
        """
        first, second = self._core, as_core(other)
        text = find_witness(first, second)
        return None if text is None else (text, output_for(first, text), output_for(second, text))

    def is_total(self) -> bool:
        """Tells whether every string over the alphabet has at least one output."""
        return self.find_rejected() is None

    def is_universal(self, states: int | Iterable[int]) -> bool:
        """Tells whether a state, or a set of states together, accepts every input.

        This is input-projection universality. States are numbered as for `find_rejected`.
        """
        return self.find_rejected(states) is None

    def find_rejected(self, states: int | Iterable[int] | None = None) -> Output | None:
        """Returns a shortest input over the alphabet that has no output, or None if there is none.

        Args:
            states: A state or several, to start from in place of the start state. The numbers are
                those in `to_pynini()`, which are those of the Fst given, if there was one.
        """
        core = self._core
        if states is None:
            rejected = core.rejected
        else:
            universality, entries = core.by_state
            numbers = list(states) if isinstance(states, Iterable) else [states]
            for state in numbers:
                if not isinstance(state, Integral) or not 0 <= int(state) < len(core.graph.arcs):
                    raise Error(f"{self} has no state {state!r:.60}")
            rejected = universality.rejected(q for n in numbers for q in entries.get(int(n), ()))
        return None if rejected is None else pack(rejected, core.input_unit)

    def has_bounded_delay(self) -> bool:
        """Tells whether the output lags only a bounded distance behind the input.

        A function with bounded delay can be determinized. With unbounded delay, a neural model's
        sum for a prefix may lose most of its mass. The transducer must be a function.
        """
        return self._core.drift is None

    def find_drift(self) -> tuple[Output, Output] | None:
        """Finds inputs that show that the delay is unbounded.

        Returns:
            A prefix and a loop, or None if the delay is bounded. After the prefix, each repetition
                of the loop leaves more output undecided.
        """
        core = self._core
        if core.drift is None:
            return None
        return pack(core.drift.prefix, core.input_unit), pack(core.drift.loop, core.input_unit)

    def has_finite_decompositions(self) -> bool:
        """Tells whether the quotient and the remainder of every target's `precover` are finite."""
        return self._infinite_target is None

    def find_infinite_target(self) -> Output | None:
        """Returns a target whose quotient or remainder is infinite, or None if there is none."""
        target = self._infinite_target
        return None if target is None else pack(target, self._core.output_unit)

    def precover(self, target: Text) -> Precover:
        """Returns the set of inputs whose output starts with `target`.

        The transducer must be a function, but may be partial or have unbounded delay.

        Raises:
            Error: The transducer is not a function, or the target holds NUL.
        """
        self._core.require_function()
        output = self._core.as_output(target)
        if 0 in output:
            raise Error("a target cannot hold NUL, which Pynini's acceptors cannot express")
        return Precover(self._core, output)

    # Views

    def to_pynini(self) -> Any:
        """Returns the machine as a `pynini.Fst`, with its weights.

        The Fst has byte labels, or has the symbol tables attached.
        """
        return export_fst(self._core.graph, self._core.tables)

    def to_networkx(self) -> "nx.MultiDiGraph[int]":
        """Returns the machine as a `networkx.MultiDiGraph`.

        Nodes have the attributes `start` and `final`. Edges have `input` (None for epsilon) and
        `output`. In a weighted machine, edges and final nodes also have `weight`.
        """
        return drawing.to_networkx(self._core.graph, self._core.output_unit)

    def draw(self) -> "graphviz.Digraph":
        """Returns a drawing as a `graphviz.Digraph`, with ranges of bytes on its arcs.

        The label `x:y` rewrites, and `x` alone copies. A notebook shows a transducer as its
        drawing, if Graphviz's `dot` program is installed.

        Raises:
            LimitError: The drawing would have more than 400 states or arrows.
        """
        return drawing.draw(self._core.graph)

    def _repr_svg_(self) -> str | None:
        return drawing.inline(self.draw) if isinstance(self._core.machine, Machine) else None

    @cached_property
    def _infinite_target(self) -> String | None:
        core = self._core
        domain = self.precover(pack((), core.output_unit))
        if not (domain.quotient_is_finite() and domain.remainder_is_finite()):
            return ()
        return find_stall(compose(core.plain_domain, core.plain))


def as_transducer(machine: Any) -> Transducer:
    return machine if isinstance(machine, Transducer) else Transducer(machine)


def core_of(f: Transducer) -> Core:
    """Returns a transducer's `Core`. It is not a method, so that it stays out of the public API."""
    return f._core  # noqa: SLF001


def as_core(machine: Any) -> Core:
    """Returns the core of a `Transducer` or of a `pynini.Fst`."""
    return core_of(as_transducer(machine))


def is_machine(value: object) -> bool:
    """Whether a value is a `Transducer` or looks like a `pynini.Fst`."""
    return isinstance(value, Transducer) or hasattr(value, "arcs")


def as_pattern(pattern: Any) -> "Core | RegularExpression":
    if isinstance(pattern, RegularExpression):
        return pattern
    if is_machine(pattern):
        return as_core(pattern)
    raise Error(f"expected a regular expression or a Pynini acceptor, not {pattern!r:.60}")


def transducer_of(core: Core) -> Transducer:
    return Transducer._of(core)  # noqa: SLF001
