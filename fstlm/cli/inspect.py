"""Report a grammar's size, and whether it is a total function with bounded delay."""

import argparse
from collections.abc import Callable

from fstlm import LimitError, Transducer
from fstlm.automata.transducer import core_of
from fstlm.cli.grammar import add_grammar_arguments, chosen_grammar, emit
from fstlm.strings import quote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_grammar_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    f = chosen_grammar(arguments)
    core = core_of(f)
    emit(f"maps: {core.input_unit}s to {core.output_unit}s")
    try:
        emit(f"size: {len(core.graph.arcs):,} states, {sum(map(len, core.graph.arcs)):,} arcs")
        whole = True
    except LimitError as error:
        emit(f"size: unknown ({error})")
        whole = False
    functional = _report("functional", core.why_no_function, "yes", "no")
    _report("total", lambda: _rejected(f), "yes", "no")
    if functional and whole:
        _report("delay", lambda: _drift(f), "bounded", "unbounded")
        _report("decompositions", lambda: _stall(f), "all finite", "some infinite")


def _report(name: str, counterexample: Callable[[], str | None], good: str, bad: str) -> bool:
    try:
        found = counterexample()
    except LimitError as error:
        emit(f"{name}: unknown ({error})")
        return False
    emit(f"{name}: {good}" if found is None else f"{name}: {bad} ({found})")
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


def _stall(f: Transducer) -> str | None:
    target = f.find_infinite_target()
    if target is None:
        return None
    return f"for example that of {quote(target, core_of(f).output_unit)}"
