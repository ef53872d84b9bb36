"""Independent samples of the output given that it matches, and the probability that it does.

A walk down the tree of outputs takes each move in proportion to its probability times its bound. At
each node, its weight is multiplied by the node's new bound over the bound with which the node was
chosen. Accepting the walk with that chance gives an exact sample, and the bounds then tighten: this
is adaptive rejection sampling. Where too few walks are accepted, each sample comes from its own
small particle filter.
"""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import Error, LimitError
from fstlm.inference.prefix import choose
from fstlm.queries.match_tree import MAX_SYMBOLS, MatchTree, Node, too_long
from fstlm.strings import String

PARTICLES = 8  # in one run
CHEAP_SEARCHES = 5_000  # searches that rejection may spend on a source that is no network
MAX_SEARCHES, MAX_CHEAP_SEARCHES = 5_000, 40_000  # for an estimate
MAX_RUNS = 20_000
_STRIDE = 24  # moves between resamplings, where the pattern forces no text
_MAX_FAILURES = 20  # rounds in a row in which every walk came to a dead end
_EXCESS = 1.05  # a heavier walk has shown that a bound was too low, so its round is not used
_LEAST_RUNS = 16  # fewer would say little of their own error


@dataclass
class _Walk:
    node: Node
    logweight: float = 0.0
    bound: float = 0.0  # the bound with which its node was chosen
    is_done: bool = False


def draw_matches(tree: MatchTree, count: int, generator: np.random.Generator) -> list[String]:
    walker = _Walker(tree, generator, settles=True)
    samples, failures = _by_rejection(walker, count), 0
    while len(samples) < count:
        runs = walker.particle_runs(min(count - len(samples), walker.runs_at_once))
        ends = [walker.pick(run).node.match or () for run in runs if _mean(run) > -math.inf]
        samples += ends
        if (failures := 0 if ends else failures + 1) > _MAX_FAILURES:
            raise _no_match_found()
    return samples[:count]


def _by_rejection(walker: "_Walker", count: int) -> list[String]:
    """Samples by rejection, for as long as that costs fewer searches than particles would."""
    tree, samples, expected, size = walker.tree, list[String](), 0.0, PARTICLES
    while len(samples) < count:
        walks = walker.whole_walks(size)
        chances = np.exp([walk.logweight for walk in walks])
        if chances.max() > _EXCESS:
            chances[:] = 0
        accepted = np.flatnonzero(walker.generator.random(size) < chances)
        samples += [walks[index].node.match or () for index in accepted]
        expected += chances.sum()
        moves = float(np.mean([walk.node.depth for walk in walks]))
        spare = count / 2 * moves if tree.source.batch_size else CHEAP_SEARCHES
        if tree.searches > spare + PARTICLES * moves * (expected + 0.5):
            break
        needed = (count - len(samples)) / max(chances.mean(), 1e-9)
        size = max(min(math.ceil(needed), 2 * size, tree.width), 1)
    return samples


def estimate_logprob(tree: MatchTree, max_error: float, generator: np.random.Generator) -> float:
    """Averages particle runs until the standard error is at most `max_error` bits."""
    walker, logs, failures = _Walker(tree, generator, settles=False), list[float](), 0
    limit = MAX_SEARCHES if tree.source.batch_size else MAX_CHEAP_SEARCHES
    while tree.root.bound() > -math.inf:
        start, count = tree.root.bound(), min(max(len(logs), _LEAST_RUNS // 2), walker.runs_at_once)
        logs += [start + _mean(run) for run in walker.particle_runs(count)]
        # The first runs had the loosest bounds, so they are the noisiest.
        weights, found = np.arange(1.0, len(logs) + 1), np.array(logs)
        if found.max() == -math.inf:
            if (failures := failures + 1) > _MAX_FAILURES:
                raise _no_match_found()
            continue
        values, weights = np.exp(found - found.max()), weights / weights.sum()
        mean = float(weights @ values)
        error = float(np.linalg.norm(weights * (values - mean))) / mean / math.log(2)
        is_spent = tree.searches > limit or len(logs) > MAX_RUNS
        if len(logs) >= _LEAST_RUNS and (error <= max_error or is_spent):
            if error > max_error:
                warnings.warn(
                    f"at the work limit, the match's probability still has a standard error of "
                    f"{error:.2g} bits; narrow the pattern, or allow a larger max_error",
                    RuntimeWarning,
                    stacklevel=1,
                )
            return min(math.log(mean) + float(found.max()), tree.root.bound())
    return -math.inf


class _Walker:
    """Draws walks down a tree. One ends at its first match, or with `settles` at its final one."""

    def __init__(self, tree: MatchTree, generator: np.random.Generator, *, settles: bool) -> None:
        self.tree, self.generator, self._settles = tree, generator, settles
        self.runs_at_once = max(tree.width // PARTICLES, 1)

    def whole_walks(self, count: int) -> list[_Walk]:
        walks = self._start(count)
        self._advance(walks, pauses=False)
        self.tree.tighten()
        return walks

    def particle_runs(self, count: int) -> list[list[_Walk]]:
        """Returns independent particle runs. The mean weight in each is an unbiased estimate."""
        runs = [self._start(PARTICLES) for _ in range(count)]
        while live := [walk for run in runs for walk in run if not walk.is_done]:
            self._advance(live, pauses=True)
            runs = list(map(self._resampled, runs))
        self.tree.tighten()
        return runs

    def pick(self, run: list[_Walk]) -> _Walk:
        return run[choose(_weights(run), self.generator.random(1))[0]]

    def _start(self, count: int) -> list[_Walk]:
        root = self.tree.root
        if (bound := root.bound()) == -math.inf:
            raise no_match()
        return [_Walk(root, bound=bound) for _ in range(count)]

    def _advance(self, walks: list[_Walk], *, pauses: bool) -> None:
        """Moves walks on. With `pauses`, each stops after forced text, to compare weights."""
        stops = [walk.node.depth + _STRIDE if pauses else math.inf for walk in walks]
        moving = list(zip(walks, stops, strict=True))
        while moving:
            self.tree.search(walk.node for walk, _ in moving)
            waiting = []
            for walk, stop in moving:
                while walk.node.moves is not None and not walk.is_done and walk.node.depth < stop:
                    if pauses and walk.node.is_forced and walk.node is not self.tree.root:
                        stop = walk.node.depth + 1
                    self._move(walk)
                if not walk.is_done and walk.node.depth < stop:
                    waiting.append((walk, stop))
            moving = waiting

    def _move(self, walk: _Walk) -> None:
        node = walk.node
        kept = node.bound()
        walk.logweight += kept - walk.bound
        if kept == -math.inf:
            walk.is_done = True
            return
        (index,) = choose(np.exp(node.logps + node.bounds - kept), self.generator.random(1))
        walk.node, walk.bound = self.tree.child(node, index), float(node.bounds[index])
        has_match = walk.node.selection.length is not None
        walk.is_done = walk.node.is_over or (has_match and not self._settles)
        if walk.node.depth > MAX_SYMBOLS:
            raise too_long()

    def _resampled(self, run: list[_Walk]) -> list[_Walk]:
        """Resamples an unfinished run if its effective sample size is below half of its size."""
        if all(walk.is_done for walk in run):
            return run
        weights, mean = _weights(run), _mean(run)
        if weights.sum() ** 2 >= len(run) / 2 * (weights @ weights):
            return run
        points = (np.arange(len(run)) + self.generator.random()) / len(run)
        return [replace(run[index], logweight=mean) for index in choose(weights, points)]


def _weights(run: list[_Walk]) -> NDArray[np.float64]:
    logs = np.array([walk.logweight for walk in run])
    weights: NDArray[np.float64] = np.exp(logs - logs.max())
    return weights


def _mean(run: list[_Walk]) -> float:
    return float(np.logaddexp.reduce([walk.logweight for walk in run])) - math.log(len(run))


def no_match() -> Error:
    return Error(
        "no continuation matches the pattern; a match starts right after the prefix, so it may "
        "need a space first"
    )


def _no_match_found() -> LimitError:
    return LimitError(
        "the search reached its work limit with no match; check that the model, through its "
        "grammars, can write all of the pattern"
    )
