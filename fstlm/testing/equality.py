"""Where a transducer differs from a Python function."""

import random
from collections.abc import Callable, Iterable
from typing import Any

from hypothesis import HealthCheck, Phase, find, settings
from hypothesis.errors import NoSuchExample, Unsatisfiable
from hypothesis.strategies import SearchStrategy

from fstlm import Error, LimitError, Transducer
from fstlm.automata.transducer import core_of
from fstlm.strings import Output, as_string, decode, quote
from fstlm.testing.inputs import Inputs
from fstlm.testing.shrinking import Case, smallest_fault


class Comparison:
    """Each method describes a difference, or returns None. `f` must be a function."""

    def __init__(self, f: Transducer, function: Callable[[Any], Any]) -> None:
        self._f, self._function = f, function
        self._reads, self._writes = core_of(f).input_unit, core_of(f).output_unit

    def on_default(self, examples: object, trials: int, seed: int) -> str | None:
        inputs = Inputs(self._f)
        given = self._cases("examples", examples)
        for case in given:
            if not inputs.allows(case):
                raise Error(
                    f"the example {self._text(case)!r:.60} is not over the transducer's alphabet; "
                    "widen the alphabet, or pass it in inputs"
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
        text = self._text(case)
        found = self._describe(_unless_rejected(self._f, text))
        try:
            answer = _unless_rejected(self._function, text)
        except LimitError:
            raise
        except Exception as error:
            expected = f"raises {error!r:.100}"
        else:
            expected = self._describe(answer)
        if found == expected:
            return None
        return f"on {text!r} the transducer {found}, but the function {expected}"

    def _describe(self, output: object) -> str:
        if output is None:
            return "rejects it"
        if self._writes == "token" and isinstance(output, str):
            output = output.split()
        try:
            return f"gives {quote(as_string(output, self._writes), self._writes)}"
        except Error as error:
            raise Error(f"the function must return an output, or None to reject: {error}") from None

    def _text(self, case: Case) -> str | Output:
        return case if self._reads == "token" else "".join(case)

    def _case(self, text: object) -> Case:
        if self._reads == "token" and isinstance(text, str):
            text = text.split()
        string = as_string(text, self._reads)
        return tuple(decode(string)) if isinstance(string, bytes) else string

    def _cases(self, name: str, texts: object) -> list[Case]:
        if isinstance(texts, str | bytes) or not isinstance(texts, Iterable):
            raise Error(f"{name}={texts!r:.60} must be a list of strings")
        return [self._case(text) for text in texts]


def _unless_rejected(function: Callable[[Any], Any], text: object) -> object:
    try:
        return function(text)
    except LimitError:
        raise
    except Error:
        return None
