"""Searching for an input on which a transducer breaks a rule, such as equality to a function."""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis.errors import NoSuchExample, Unsatisfiable
from hypothesis.strategies import SearchStrategy

from fstlm import Error, LimitError
from fstlm.automata.core import Core
from fstlm.automata.difference import output_for
from fstlm.automata.functionality import NotAFunction
from fstlm.strings import Output, Unit, as_string, decode, quote
from fstlm.testing.default_inputs import DefaultInputs
from fstlm.testing.shrinking import Case, smallest_fault

_T = TypeVar("_T")

Rule: TypeAlias = Callable[[Output], str | None]
"""A function that describes how an input breaks the rule, or returns None."""


def equals_function(f: Core, function: Callable[[Any], Any]) -> Rule:
    def rule(labels: Output) -> str | None:
        found = _output(f, labels)
        try:
            answer = _unless_rejected(function, _text(labels))
        except LimitError:
            raise
        except Exception as error:
            outcome = f"raises {error!r:.100}"
        else:
            expected = _as_output(answer, f)
            if found == expected:
                return None
            outcome = _gives(expected, f.output_unit)
        return (
            f"on {_text(labels)!r} the transducer {_gives(found, f.output_unit)}, but the "
            f"function {outcome}"
        )

    return rule


def equals_transducer(f: Core, g: Core) -> Rule:
    def rule(labels: Output) -> str | None:
        first, second = _output(f, labels), _output(g, labels)
        if first == second:
            return None
        return (
            f"on {_text(labels)!r} the first transducer {_gives(first, f.output_unit)}, but the "
            f"second {_gives(second, g.output_unit)}"
        )

    return rule


def is_idempotent(f: Core) -> Rule:
    def rule(labels: Output) -> str | None:
        once = _output(f, labels)
        if once is None or (twice := _output(f, once)) == once:
            return None
        return (
            f"on {_text(labels)!r} the transducer {_gives(once, f.output_unit)}, and on that "
            f"output it {_gives(twice, f.output_unit)}"
        )

    return rule


def round_trips(f: Core, g: Core) -> Rule:
    def rule(labels: Output) -> str | None:
        there = _output(f, labels)
        if there is None or (back := _output(g, there)) == labels:
            return None
        return (
            f"on {_text(labels)!r} the first transducer {_gives(there, f.output_unit)}, and on "
            f"that output the second {_gives(back, g.output_unit)}"
        )

    return rule


class Trials:
    """Tries inputs against a rule. Each method describes a failure, or returns None.

    The default inputs are made from `cores` and `function`.
    """

    def __init__(self, rule: Rule, cores: Sequence[Core], function: object = None) -> None:
        self._rule, self._cores, self._function = rule, cores, function
        self._reads = cores[0].input_unit

    def on_input(self, labels: Output) -> str | None:
        try:
            return self._rule(labels)
        except NotAFunction as error:
            return str(error)

    def on_default(self, examples: object, trials: int, seed: int) -> str | None:
        inputs = DefaultInputs(self._cores)
        given = self._cases("examples", examples)
        for case in given:
            if not inputs.allows(case):
                raise Error(
                    f"the example {_text(self._labels(case))!r:.60} is not over the transducer's "
                    "alphabet; widen the alphabet, or pass it in inputs"
                )
        return smallest_fault(
            inputs.cases(self._function, given, trials, random.Random(seed)),
            lambda case: self._fault(case) if inputs.allows(case) else None,
            inputs.simple,
        )

    def on_list(self, inputs: object) -> str | None:
        cases = self._cases("inputs", inputs)
        if not cases:
            raise Error("inputs is empty, so nothing would be checked; give some, or leave it out")
        return next(filter(None, map(self._fault, sorted(cases, key=len))), None)

    def on_strategy(self, inputs: SearchStrategy[Any], trials: int, seed: int) -> str | None:
        options = settings(
            max_examples=trials,
            database=None,
            phases=[Phase.generate, Phase.shrink],
            suppress_health_check=list(HealthCheck),
        )
        try:
            case = find(
                inputs.map(self._case),
                lambda case: self._fault(case) is not None,
                settings=options,
                random=random.Random(seed),
            )
        except NoSuchExample:
            return None
        except Unsatisfiable:
            raise Error(f"inputs gives no strings: {inputs!r:.60}; loosen its filters") from None
        return self._fault(case)

    def _fault(self, case: Case) -> str | None:
        return self.on_input(self._labels(case))

    def _labels(self, case: Case) -> Output:
        return case if self._reads == "token" else as_string("".join(case), "byte")

    def _case(self, text: object) -> Case:
        if self._reads == "token" and isinstance(text, str):
            text = text.split()
        string = as_string(text, self._reads)
        return tuple(decode(string)) if isinstance(string, bytes) else string

    def _cases(self, name: str, texts: object) -> list[Case]:
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            raise Error(f"{name}={texts!r:.60} must be a list of strings")
        return [self._case(text) for text in texts]


def _text(labels: Output) -> str | Output:
    return decode(labels) if isinstance(labels, bytes) else labels


def _gives(output: Output | None, unit: Unit) -> str:
    return "rejects it" if output is None else f"gives {quote(output, unit)}"


def _as_output(answer: Any, f: Core) -> Output | None:
    try:
        return None if answer is None else f.as_output(answer)
    except Error as error:
        raise Error(f"the function must return an output, or None to reject: {error}") from None


def _output(f: Core, labels: Output) -> Output | None:
    return _unless_rejected(lambda x: output_for(f, x), labels)


def _unless_rejected(function: Callable[[Any], _T], text: object) -> _T | None:
    try:
        return function(text)
    except (LimitError, NotAFunction):
        raise
    except Error:
        return None
