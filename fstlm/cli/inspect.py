"""Report a grammar's size, and whether it is a total function with bounded delay.

It prints a line for each of these:

- `maps`: whether it reads and writes bytes or named symbols (tokens).
- `size`: its states and arcs.
- `functional`: whether every input has at most one output.
- `total`: whether every input has at least one output.
- `delay`: whether a bounded look-ahead decides the output.
- `decompositions`: whether the quotient and the remainder of every target are finite.

The last two are only for a functional grammar. Each "no" comes with a counterexample and the option
that fixes it. A check that exceeds its limit says "unknown", and the command still succeeds. With
--cheapest or --make-total it describes the function that they give, whose states are made on demand
if the grammar is large.
"""

import argparse
from collections.abc import Callable

from fstlm import LimitError, Transducer
from fstlm.automata.core import Core
from fstlm.automata.derived import CheapestCore, TotalCore
from fstlm.automata.transducer import core_of
from fstlm.cli.grammar import add_grammar_arguments, chosen_grammar, emit, with_flags
from fstlm.strings import quote

_MAX_DECOMPOSED = 200_000  # the last check takes seconds at this size, and minutes at a million


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_grammar_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    f = chosen_grammar(arguments)
    core = core_of(f)
    emit(f"maps: {core.input_unit}s to {core.output_unit}s")
    try:
        emit(f"size: {_size(core)}")
        whole = True
    except LimitError as error:
        drawn = _drawn(core)
        made = f"states made on demand, from {_size(drawn)}" if drawn else f"unknown ({error})"
        emit(f"size: {made}")
        whole = False
    choose = "" if core.negative_cycle else "; --cheapest chooses one"
    functional = _report("functional", core.why_no_function, "yes", "no", choose)
    _report("total", lambda: _rejected(f), "yes", "no", "; --make-total covers the rest")
    if core.negative_cycle:
        emit(f"cheapest: none ({core.negative_cycle})")
    if functional and whole:
        _report("delay", lambda: _drift(f), "bounded", "unbounded")
        _report("decompositions", lambda: _infinite_target(f), "all finite", "some infinite")
    elif functional and (drift := core.describe_drift()):
        emit(f"delay: probably unbounded ({drift.removeprefix(': ')})")
    elif functional:
        emit("delay: unknown (the whole machine is too large to make)")


def _size(core: Core) -> str:
    graph = core.graph
    weights = ", with weights" if graph.is_weighted else ""
    return f"{len(graph.arcs):,} states, {sum(map(len, graph.arcs)):,} arcs{weights}"


def _drawn(core: Core) -> Core | None:
    """Returns the machine as its file has it, before it was made a total function."""
    while isinstance(core, CheapestCore | TotalCore):
        core = core.base
    return core if core.drawn else None


def _report(
    name: str, counterexample: Callable[[], str | None], good: str, bad: str, way_out: str = ""
) -> bool:
    try:
        found = counterexample()
    except LimitError as error:
        emit(f"{name}: unknown ({with_flags(str(error))})")
        return False
    emit(f"{name}: {good}" if found is None else f"{name}: {bad} ({found}){way_out}")
    return found is None


def _rejected(f: Transducer) -> str | None:
    rejected = f.find_rejected()
    return None if rejected is None else f"it rejects {quote(rejected, core_of(f).input_unit)}"


def _drift(f: Transducer) -> str | None:
    drift = f.find_drift()
    if drift is None:
        return None
    prefix, loop = (quote(string, core_of(f).input_unit) for string in drift)
    return f"after {prefix}, each further {loop} leaves more output undecided"


def _infinite_target(f: Transducer) -> str | None:
    if core_of(f).whole.size > _MAX_DECOMPOSED:
        raise LimitError(f"the machine has over {_MAX_DECOMPOSED:,} states and arcs")
    target = f.find_infinite_target()
    if target is None:
        return None
    return f"for example that of {quote(target, core_of(f).output_unit)}"
