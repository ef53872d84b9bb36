"""Choosing the histories at which to test a source."""

import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from fstlm import EOS
from fstlm.testing.shrinking import Case


class CheckSettings(NamedTuple):
    """The settings of a check on a source."""

    trials: int
    max_length: int
    tolerance: float
    seed: int


def histories(
    weights: Callable[[Case], Mapping[Any, float]], settings: CheckSettings
) -> Iterator[Case]:
    """Yields histories that a source can reach: the shortest ones, then as many from random walks.

    Each is yielded before `weights` is asked what follows it, so a check sees a bad answer first.
    """

    def following(history: Case) -> dict[Any, float]:
        if len(history) >= settings.max_length:
            return {}
        return {x: weight for x, weight in weights(history).items() if x is not EOS and weight > 0}

    seen: set[Case] = set()
    queue: deque[Case] = deque([()])
    while queue and len(seen) < settings.trials / 2:
        history = queue.popleft()
        seen.add(history)
        yield history
        if len(queue) < settings.trials:
            queue.extend((*history, symbol) for symbol in following(history))
    generator = random.Random(settings.seed)
    history = ()
    for _ in range(settings.trials - len(seen) if queue else 0):
        options = following(history)
        if options:
            history += tuple(generator.choices(list(options), list(options.values())))
        else:
            history = ()
        if history not in seen:
            seen.add(history)
            yield history
