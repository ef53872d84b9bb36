"""Checks for a grammar or a source. Each raises AssertionError with a small failing case."""

import warnings
from collections.abc import Callable, Hashable, Iterable
from numbers import Real
from typing import Any

from hypothesis.strategies import SearchStrategy

from fstlm import EOS, Error, LanguageModel, LimitError, Transducer
from fstlm.automata.core import Core
from fstlm.automata.difference import find_witness, require_same_units
from fstlm.automata.functionality import NotAFunction
from fstlm.automata.transducer import as_core, as_transducer, core_of, is_machine
from fstlm.errors import whole_number
from fstlm.strings import Output, Text, quote
from fstlm.testing.equality import (
    Trials,
    equals_function,
    equals_transducer,
    is_idempotent,
    round_trips,
)
from fstlm.testing.function_faults import FunctionFaults
from fstlm.testing.histories import CheckSettings
from fstlm.testing.model_faults import ModelFaults
from fstlm.testing.network_faults import NetworkFaults
from fstlm.testing.routes import copying

_TRIALS = 2000


def check_total_function(f: Any) -> None:
    """Checks that every string over the alphabet has exactly one output.

    The answer is exact. A failure shows a shortest input with two outputs, or else a shortest one
    with none. Weights do not choose an output in any check, so test a weighted grammar as
    `Transducer(fst).cheapest()`.

    Args:
        f: A `Transducer`, or a `pynini.Fst`, whose alphabet is then every byte.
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
    """Checks that a transducer has the same outputs as a function, and rejects the same inputs.

    **Against another transducer** the check is exact: it covers every input without NUL, and a
    failure shows a shortest one. If `Transducer.find_difference` passes its limit, the check tries
    the default inputs instead. If those all pass, a `RuntimeWarning` says that the result is not
    exact. Run pytest with `-W error` to make that a failure, or pass `inputs` to ask for a sample.

    **Against a Python function** it tries the default inputs, and a failure shows a shrunk one.
    They are valid UTF-8 over the transducer's alphabet, without NUL:

    - a path through each distinct arc of `f`, or through 20,000 of them;
    - the strings in the function's code and tables, and `examples`;
    - `trials` random mixtures of those;
    - each assigned character of Unicode's Basic Multilingual Plane, and the emoji. That makes about
      58,000 calls, so pass `inputs` for a slow function. Between two transducers these are tried
      only if a step function is involved.

    Args:
        f: A `Transducer` or a `pynini.Fst`. It may be partial.
        function: Another transducer, or a Python function. That takes a str, or a tuple if `f`
            reads named symbols, and returns the output, or None where `f` should reject.
        inputs: The only inputs to try: a list, whose shortest failing text is shown, or a
            Hypothesis strategy, whose failing text is shrunk.
        examples: Texts to add to the default inputs. Give any pattern that the grammar lacks and
            that the function gets from elsewhere, such as a library.
        trials: How many random inputs to try.
        seed: The seed for the random inputs.
    """
    first = as_core(f)
    second = as_core(function) if is_machine(function) else None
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
    """Checks that `f(f(x)) == f(x)` for every `x` that `f` accepts.

    Like `check_equals` between two transducers, it is exact or else warns.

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

    Like `check_equals` between two transducers, it is exact or else warns.

    Args:
        f: A `Transducer` or a `pynini.Fst`. It may be partial.
        g: The transducer that should undo `f`, in either form. It may be partial too.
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
    _fail(_exactly(Trials(round_trips(first, second), [first]), witness))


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
    """Checks on sampled strings that the next symbol's probabilities, with the end, sum to one.

    - For a function with `symbols`, it finds a wrong sum, a negative or NaN probability, or an
      unlisted symbol.
    - For a network with `tokens`, it finds a row of natural-log probabilities with a wrong sum.
    - For a `LanguageModel`, it finds a prefix whose probability is not the sum of its
      continuations'. `next_logprobs` renormalises after an approximate search, so the end and the
      eight likeliest symbols are scored in separate searches. The check therefore measures the
      search too, and a model with a coarse `threshold` or a `seed` can fail although its source is
      sound.

    Sums are checked one step at a time, so a source that may never end passes.

    Args:
        lm: A `LanguageModel`, a function as `from_function` takes it, or a network. A network is a
            function from a list of tokens to an array or tensor with a row for each. Row `i` scores
            the token after token `i`.
        symbols: The symbols of a function, as for `from_function`.
        memory: The memory of a function, as for `from_function`.
        tokens: What a network's inputs are made of, such as `range(vocabulary_size)`.
        tolerance: The error allowed. The default is 0.01 for a model, and else 0.0001.
        trials: How many strings to try. The default is 1,000 for a function, and else 40.
        max_length: The most symbols or tokens in a string. Raise it past a network's window or
            chunk size.
        seed: The seed for the random strings.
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
    """Checks on sampled strings that a prediction depends only on what comes before it.

    - For a function with `symbols`, it finds answers that change with the order of the calls, or a
      `memory` that is too small. Check a function before you wrap it: `from_function` cuts each
      history to `memory` symbols, so its model cannot show that fault.
    - For a network with `tokens`, it finds a row that depends on later tokens, or dropout that was
      left on. The rows may hold any scores, such as logits.
    - For a `LanguageModel`, it finds a prefix whose score changes with what follows it. The
      source's cache is emptied between the searches.

    The arguments are those of `check_sums_to_one`. Here `tolerance` is absolute for a model's log
    probabilities, relative for a function's probabilities, and both for a network's scores.
    """
    _fail(_faults(lm, symbols, memory, tokens, tolerance, trials, max_length, seed).lookahead())


def _fail(fault: str | None) -> None:
    __tracebackhide__ = True  # read by pytest
    if fault is not None:
        raise AssertionError(fault)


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
    """Describes an ambiguity that a short search finds. Inputs tried later are checked too."""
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
    settings = CheckSettings(
        whole_number("trials", trials, least=4),
        whole_number("max_length", max_length, least=2),
        float(tolerance),
        whole_number("seed", seed, least=0),
    )
    if isinstance(lm, LanguageModel):
        if any(argument is not None for argument in (symbols, memory, tokens)):
            raise Error("symbols, memory and tokens describe a function; pass a model without them")
        return ModelFaults(lm, settings)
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
        return NetworkFaults(lm, _items("tokens", tokens, Hashable, "token ids"), settings)
    if memory is not None:
        memory = whole_number("memory", memory, least=0)
        if memory >= settings.max_length:
            raise Error(f"max_length={max_length} never tests memory={memory}; make it larger")
    return FunctionFaults(lm, _items("symbols", symbols, str, "strings"), memory, settings)


def _items(name: str, given: object, kind: type, described: str) -> list[Any]:
    items = [item for item in given if item is not EOS] if isinstance(given, Iterable) else []
    if not items or not all(isinstance(item, kind) for item in items):
        raise Error(f"{name}={given!r:.60} must be a list of one or more {described}")
    return sorted(items, key=repr) if isinstance(given, set | frozenset) else items
