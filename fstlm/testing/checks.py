"""Ready checks for a grammar or a source. Each raises AssertionError with a small case."""

import warnings
from collections.abc import Callable, Hashable, Iterable
from numbers import Real
from typing import Any

from hypothesis.strategies import SearchStrategy

from fstlm import EOS, Error, LanguageModel, LimitError, Transducer
from fstlm.automata.core import Core
from fstlm.automata.difference import find_witness, require_same_units
from fstlm.automata.functionality import NotAFunction
from fstlm.automata.transducer import as_core, as_transducer, core_of
from fstlm.errors import whole_number
from fstlm.strings import Output, Text, quote
from fstlm.testing.equality import (
    Trials,
    equals_function,
    equals_transducer,
    is_idempotent,
    is_undone,
)
from fstlm.testing.function_faults import FunctionFaults
from fstlm.testing.histories import Effort
from fstlm.testing.model_faults import ModelFaults
from fstlm.testing.network_faults import NetworkFaults
from fstlm.testing.routes import copying

_TRIALS = 2000


def check_total_function(f: Any) -> None:
    """Checks that every string over the alphabet has exactly one output.

    The answer is exact, and a failure shows a shortest input with two outputs, or else with none.

    Args:
        f: A `Transducer`, or a `pynini.Fst`, whose alphabet is every byte.
    """
    f = as_transducer(f)
    _fail(_two_outputs(f) or _no_output(f))


def check_equals(
    f: Any,
    function: Any,
    inputs: SearchStrategy[Any] | Iterable[Text] | None = None,
    *,
    examples: Iterable[Text] = (),
    trials: int = _TRIALS,
    seed: int = 0,
) -> None:
    """Checks that a transducer and a function give the same outputs, and reject alike.

    Between two transducers, and without `inputs`, the answer is exact. If that passes a limit, the
    default inputs are tried, and a RuntimeWarning says so.

    Args:
        f: A `Transducer` or a `pynini.Fst`.
        function: Another of those; or a Python function from a str (a tuple, if `f` reads named
            symbols) to the output, or to None to reject.
        inputs: A Hypothesis strategy or a list, to try nothing else. By default inputs are made of
            the paths of `f`, the strings in the function's code, single letters and `examples`.
        examples: Texts to add to the default inputs, whole and in mixtures.
        trials: How many random inputs to try.
    """
    first = as_core(f)
    second = as_core(function) if _is_machine(function) else None
    if second is None and not callable(function):
        raise Error(
            f"function must be a transducer or a Python function of a str, not {function!r:.60}"
        )
    if inputs is not None and examples != ():
        raise Error("examples adds to the default inputs and inputs replaces them; pass only one")
    trials, seed = whole_number("trials", trials, least=1), whole_number("seed", seed, least=0)
    if second is None:
        search = Trials(equals_function(first, function), [first], function)
    else:
        require_same_units(first, second)
        search = Trials(equals_transducer(first, second), [first, second])
    if isinstance(inputs, SearchStrategy):
        _fail(search.on_strategy(inputs, trials, seed))
    elif inputs is not None:
        _fail(search.on_list(inputs))
    elif second is None:
        _fail(_evident_ambiguity(first) or search.on_default(examples, trials, seed))
    else:
        _fail(_exactly(search, lambda: _witness(first, second), examples, trials, seed))


def check_idempotent(f: Any) -> None:
    """Checks that `f` leaves each of its own outputs as it is.

    The answer is exact, or else warns as `check_equals` does. A failure shows a shortest input.

    Args:
        f: A `Transducer` or a `pynini.Fst`. It may be partial.
    """
    core = as_core(f)
    if core.input_unit != core.output_unit:
        raise Error(f"{core} cannot read its own output; use check_round_trip with its inverse")
    _fail(_evident_ambiguity(core))
    _fail(_exactly(Trials(is_idempotent(core), [core]), lambda: _witness(core @ core, core)))


def check_round_trip(f: Any, g: Any) -> None:
    """Checks that `g(f(x)) == x` for every `x` that `f` accepts.

    The answer is exact, or else warns as `check_equals` does. A failure shows a shortest input.

    Args:
        f, g: Each a `Transducer` or a `pynini.Fst`. They may be partial.
    """
    first, second = as_core(f), as_core(g)
    if (first.input_unit, first.output_unit) != (second.output_unit, second.input_unit):
        raise Error(f"{second} must read what {first} writes, and write what it reads")

    def witness() -> Output | None:
        unchanged = copying(first)
        # An output of `f` that `g` rejects would not show beside another that it restores.
        ambiguous = _witness(first, first)
        return _witness(unchanged @ first @ second, unchanged) if ambiguous is None else ambiguous

    _fail(_evident_ambiguity(first))
    _fail(_exactly(Trials(is_undone(first, second), [first]), witness))


def check_sums_to_one(
    lm: LanguageModel | Callable[[Any], Any],
    symbols: Iterable[str] | None = None,
    memory: int | None = None,
    *,
    tokens: Iterable[Hashable] | None = None,
    tolerance: float | None = None,
    trials: int | None = None,
    max_length: int = 32,
    seed: int = 0,
) -> None:
    """Checks that the probabilities of what can come next, the end included, sum to one.

    For a `LanguageModel`, the end and the eight likeliest symbols each get a search of their own,
    so mass that an approximate search loses is not hidden by renormalising.

    Args:
        lm: A `LanguageModel`; or, with `symbols`, a function as `from_function` takes it; or, with
            `tokens`, a network: a function from a list of tokens to a row of natural-log
            probabilities for each.
        symbols, memory: As for `from_function`.
        tokens: What the network's inputs are made of, such as `range(vocabulary_size)`.
        tolerance: The default is 0.01 for a model, whose search may be approximate, else 0.0001.
        trials: How many strings to try. The default is 1,000 with `symbols`, else 40.
        max_length: The most symbols or tokens in one.
    """
    _fail(_faults(lm, symbols, memory, tokens, tolerance, trials, max_length, seed).bad_sum())


def check_no_lookahead(
    lm: LanguageModel | Callable[[Any], Any],
    symbols: Iterable[str] | None = None,
    memory: int | None = None,
    *,
    tokens: Iterable[Hashable] | None = None,
    tolerance: float | None = None,
    trials: int | None = None,
    max_length: int = 32,
    seed: int = 0,
) -> None:
    """Checks that a prediction depends only on what comes before it.

    A `LanguageModel` must score a prefix alike with and without a continuation; its source's cache
    is emptied in between. A function must answer alike in any order, and alike when given only the
    last `memory` symbols. A network's row i, of any scores, must not depend on tokens after token
    i. The arguments are those of `check_sums_to_one`.
    """
    _fail(_faults(lm, symbols, memory, tokens, tolerance, trials, max_length, seed).lookahead())


def _fail(fault: str | None) -> None:
    __tracebackhide__ = True  # read by pytest
    if fault is not None:
        raise AssertionError(fault)


def _is_machine(value: object) -> bool:
    return isinstance(value, Transducer) or hasattr(value, "arcs")


def _witness(first: Core, second: Core) -> Output | None:
    # What happens at NUL is this library's convention, and no part of the user's rule.
    return find_witness(first, second, with_nul=False)


def _exactly(
    search: Trials,
    witness: Callable[[], Output | None],
    examples: object = (),
    trials: int = _TRIALS,
    seed: int = 0,
) -> str | None:
    try:
        labels = witness()
    except LimitError as error:
        if fault := search.on_default(examples, trials, seed):
            return fault
        warnings.warn(
            f"this check tried only a sample of inputs, so it may have missed a fault: {error}",
            RuntimeWarning,
            stacklevel=3,
        )
        return None
    return None if labels is None else search.on_input(labels)


def _two_outputs(f: Transducer) -> str | None:
    core = core_of(f)
    return None if core.ambiguity is None else str(core.no_function(core.ambiguity))


def _evident_ambiguity(core: Core) -> str | None:
    """What a short search finds. Each input that is tried later is checked for itself."""
    try:
        core.check_function()
    except NotAFunction as error:
        return str(error)
    return None


def _no_output(f: Transducer) -> str | None:
    rejected = f.find_rejected()
    if rejected is None:
        return None
    shown = quote(rejected, core_of(f).input_unit)
    return (
        f"the transducer is not total: it rejects {shown}; make it accept that, or give "
        "fstlm.Transducer the alphabet that inputs are made of"
    )


def _faults(
    lm: object,
    symbols: object,
    memory: int | None,
    tokens: object,
    tolerance: object,
    trials: int | None,
    max_length: int,
    seed: int,
) -> ModelFaults | FunctionFaults | NetworkFaults:
    if tolerance is None:
        tolerance = 0.01 if isinstance(lm, LanguageModel) else 1e-4
    if not isinstance(tolerance, Real) or not 0 <= float(tolerance) < 1:
        raise Error(f"tolerance={tolerance!r:.60} must be a number from 0 to below 1")
    if trials is None:
        trials = 40 if symbols is None else 1000
    effort = Effort(
        whole_number("trials", trials, least=4),
        whole_number("max_length", max_length, least=2),
        float(tolerance),
        whole_number("seed", seed, least=0),
    )
    if isinstance(lm, LanguageModel):
        if any(argument is not None for argument in (symbols, memory, tokens)):
            raise Error("symbols, memory and tokens describe a function; pass a model without them")
        return ModelFaults(lm, effort)
    if not callable(lm):
        raise Error(f"expected a fstlm.LanguageModel or a function, not {lm!r:.60}")
    if (symbols is None) == (tokens is None):
        raise Error(
            "pass either symbols, for a function from a history to a dict, or tokens, for a "
            "function from a list of tokens to rows of scores"
        )
    if tokens is not None:
        if memory is not None:
            raise Error(f"memory={memory!r:.60} goes with symbols, not tokens; leave it out")
        return NetworkFaults(lm, _items("tokens", tokens, Hashable, "token ids"), effort)
    if memory is not None:
        memory = whole_number("memory", memory, least=0)
        if memory >= effort.max_length:
            raise Error(f"max_length={max_length} never tests memory={memory}; make it larger")
    return FunctionFaults(lm, _items("symbols", symbols, str, "strings"), memory, effort)


def _items(name: str, given: object, kind: type, described: str) -> list[Any]:
    items = [item for item in given if item is not EOS] if isinstance(given, Iterable) else []
    if not items or not all(isinstance(item, kind) for item in items):
        raise Error(f"{name}={given!r:.60} must be a list of one or more {described}")
    return sorted(items, key=repr) if isinstance(given, set | frozenset) else items
