"""Probabilities by enumeration. It imports nothing from the engine that it checks."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from fstlm import EOS, Error

_MAX_HISTORIES = 1_000_000
_MAX_LENGTH = 1_000


class Oracle:
    """The distribution of f(x), from a list of every x that a source can write.

    Args:
        fn: A source as `from_function` takes it. It must have finitely many strings.
        f: From the source's text, as bytes, to the output; by default the text itself. It
            returns None to reject a text, whose probability is then lost: `prob` and `prefix_prob`
            are not renormalised.
        unit: With "token", `f` is given the tuple of symbols instead.

    Attributes:
        outputs: The probability of each possible output.
    """

    def __init__(
        self,
        fn: Callable[[tuple[str, ...]], Mapping[Any, float]],
        f: Callable[[Any], Any] = lambda x: x,
        *,
        unit: str = "byte",
    ) -> None:
        for name, given in (("fn", fn), ("f", f)):
            if not callable(given):
                raise Error(f"{name} must be a Python function, not {given!r:.60}")
        if unit not in ("byte", "token"):
            raise Error(f"unit={unit!r:.60} must be 'byte' or 'token'")
        terms = defaultdict(list)
        stack: list[tuple[tuple[str, ...], float]] = [((), 1.0)]
        visited = 0
        while stack:
            history, weight = stack.pop()
            visited += 1
            if visited > _MAX_HISTORIES or len(history) > _MAX_LENGTH:
                raise Error(
                    f"the oracle lists at most {_MAX_HISTORIES:,} histories of {_MAX_LENGTH:,} "
                    "symbols; make the source end after a few"
                )
            for symbol, probability in fn(history).items():
                if probability > 0 and symbol is EOS:
                    text = "".join(history).encode("utf-8", "surrogateescape")
                    output = f(history if unit == "token" else text)
                    if output is not None:
                        terms[_string(output)].append(weight * probability)
                elif probability > 0:
                    stack.append(((*history, symbol), weight * probability))
        self.outputs: dict[Any, float] = {y: math.fsum(found) for y, found in terms.items()}

    def prob(self, output: Any) -> float:
        """The probability of the complete string."""
        return self.outputs.get(_string(output), 0.0)

    def prefix_prob(self, output: Any) -> float:
        """The probability that the output starts with `output`."""
        prefix = _string(output)
        return math.fsum(p for y, p in self.outputs.items() if y[: len(prefix)] == prefix)

    def next_probs(self, output: Any) -> dict[Any, float]:
        """The distribution of the next symbol, keyed like `next_logprobs`.

        It is conditional on `f` accepting the text, and empty after an impossible output.
        """
        prefix = _string(output)
        total, size = self.prefix_prob(prefix), len(prefix)
        following: dict[Any, float] = defaultdict(float)
        for y, p in self.outputs.items():
            if y == prefix:
                following[EOS] += p / total
            elif y[:size] == prefix:
                following[y[size : size + 1] if isinstance(y, bytes) else y[size]] += p / total
        return dict(following)


def _string(output: Any) -> Any:
    if isinstance(output, list):
        return tuple(output)
    return output.encode("utf-8", "surrogateescape") if isinstance(output, str) else output
