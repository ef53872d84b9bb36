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
        f: From the source's text, as bytes, to the output; by default the text itself.
        unit: With "token", `f` is given the tuple of symbols instead.
    """

    def __init__(
        self,
        fn: Callable[[tuple[str, ...]], Mapping[Any, float]],
        f: Callable[[Any], Any] = lambda x: x,
        *,
        unit: str = "byte",
    ) -> None:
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
        """The distribution of the next symbol, keyed like `next_logprobs`."""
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
    return output.encode("utf-8", "surrogateescape") if isinstance(output, str) else output
