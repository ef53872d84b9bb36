"""Probabilities by enumeration. It imports nothing from the engine that it checks."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from fstlm import EOS, Error

_MAX_HISTORIES = 1_000_000
_MAX_LENGTH = 1_000


class Oracle:
    """The exact distribution of f(x), found by listing every string x that a source can write.

    It shares no code with the search, so it can be used to test it.

    Args:
        fn: A source as `from_function` takes it. It must have finitely many strings: at most
            1,000,000 histories, of at most 1,000 symbols.
        f: A Python function from the source's text, as bytes, to the output. The default copies the
            text. If it returns None, the text's probability is lost, so `prob` and `prefix_prob`
            are sums that are not renormalised.
        unit: With `"token"`, `f` is given the tuple of symbols instead of bytes.

    Attributes:
        outputs: A dict from each possible output to its probability.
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
        """Returns the probability that the whole output is `output`."""
        return self.outputs.get(_string(output), 0.0)

    def prefix_prob(self, output: Any) -> float:
        """Returns the probability that the output starts with `output`."""
        prefix = _string(output)
        return math.fsum(p for y, p in self.outputs.items() if y[: len(prefix)] == prefix)

    def next_probs(self, output: Any) -> dict[Any, float]:
        """Returns the probabilities of the next symbol, with the keys of `next_logprobs`.

        They are conditional on `f` accepting the text, so they sum to one. After an impossible
        output the dict is empty.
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
