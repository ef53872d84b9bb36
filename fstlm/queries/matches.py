"""The probability that a pattern matches after a prefix, and samples in which it does."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.patterns import Pattern
from fstlm.compiled.structs import NONE
from fstlm.errors import LimitError
from fstlm.inference import policy
from fstlm.inference.acceptor import COVERED, PatternAcceptor, decide_pattern
from fstlm.inference.loops import total_weights
from fstlm.inference.prefix import MAX_TOKENS, Branch, Prefix, choose, write_token
from fstlm.inference.traversal import Walker
from fstlm.inference.trie import ROOT, trie_of
from fstlm.queries.sampled_matches import no_match
from fstlm.sources.source import Context, Distribution
from fstlm.strings import String

MAX_PATHS = 200_000
_MAX_WALKED = 30_000_000  # tokens
_MAX_UNDECIDED = 40_000_000  # tokens after the paths of one step
_MAX_PENDING = 200  # symbols


class _Moves(NamedTuple):
    """The tokens that make a match certain from a site, and those that leave it undecided."""

    matching: NDArray[np.intp]
    undecided: NDArray[np.intp]
    sites: NDArray[np.intp]  # where each of the undecided leads


class _Sites:
    """Walks the token trie against the pattern.

    A site is a position in the pattern and a frontier of the transducer, packed into one integer.
    """

    def __init__(self, prefix: Prefix, pattern: Pattern) -> None:
        self._acceptor = PatternAcceptor(pattern, prefix.determinizer.codes)
        self._walker = Walker(
            prefix.determinizer, trie_of(prefix.source.vocabulary), self._acceptor
        )
        self._moves: dict[tuple[int, int], _Moves] = {}
        self._walked = 0

    def number(self, branch: Branch) -> int:
        """Returns a branch's site, or COVERED if it is sure to match, or NONE if it cannot."""
        position = self._acceptor.position(branch.output)
        if position >= 0:
            determinizer = self._walker.determinizer
            position = decide_pattern(self._acceptor, determinizer, position, branch.frontier)
        return position if position < 0 else position << 32 | branch.frontier

    def moves(self, site: int, node: int) -> _Moves:
        """Returns the moves of the tokens under a trie node. The root includes the end."""
        if (site, node) not in self._moves:
            self._walker.make_room()
            edges, _, quotient, _ = self._walker.walk((site >> 32, site & 0xFFFFFFFF), node)
            sizes = quotient["high"] - quotient["low"]
            matching = np.repeat(quotient["high"] - sizes.cumsum(), sizes) + np.arange(sizes.sum())
            sites = edges["position"] << 32 | edges["frontier"]
            self._moves[site, node] = _Moves(matching, edges["token"].copy(), sites)
            self._walked += len(edges) + len(matching)
            if self._walked > _MAX_WALKED:
                raise _too_much(f"{_MAX_WALKED:,} steps through the vocabulary")
            if self._acceptor.overhang > _MAX_PENDING:
                raise _too_much(f"{_MAX_PENDING} symbols that the transducer holds back")
        return self._moves[site, node]


@dataclass(eq=False)
class _Path:
    """Source strings that share a context and a site, or a branch of the prefix."""

    context: Context
    site: int
    branch: Branch | None = None
    logweight: float = -math.inf
    logmatch: float = -math.inf  # the chance that its next token makes a match certain
    leak: float = 1.0  # the chance that its next token decides; 1 - rest would lose a rare exit
    kept: float = 1.0  # the chance that the search had of keeping it
    silent_tokens: int = 0  # in a row
    entering: list["tuple[_Path, int, float]"] = field(default_factory=list)  # token, log factor

    @property
    def node(self) -> int:
        return self.branch.node if self.branch else ROOT


class _Links(NamedTuple):
    """The undecided tokens after a path of a finite-state source."""

    successors: NDArray[np.int64]  # the paths' numbers
    tokens: NDArray[np.int64]
    logps: NDArray[np.float64]


_Expansion: TypeAlias = tuple[_Path, _Moves, NDArray[np.float64]]
"""A path, its moves, and the probabilities of the undecided ones."""


class Matches:
    """The token paths from a prefix to a match, and their total log probability.

    A finite-state source has few paths, which are all kept, with their loops. Otherwise they form a
    tree. Unless the search is exact, light paths are kept by chance, at weights that make up for it
    (Fearnhead and Clifford 2003). `error` is then the relative standard error of the probability.
    """

    def __init__(self, prefix: Prefix, pattern: Pattern, generator: np.random.Generator) -> None:
        self._prefix, self._pattern, self._generator = prefix, pattern, generator
        self._source, self._sites = prefix.source, _Sites(prefix, pattern)
        self._paths: list[_Path] = []
        self._links: dict[_Path, _Links] = {}  # moved to `entering` only for sampling
        self.logprob, self.error, self._thinned = -math.inf, 0.0, False
        if self._source.finite_state:
            self._solve()
            return
        usual = policy.MATCH_WIDTH if self._source.batch_size else policy.CHEAP_MATCH_WIDTH
        width = prefix.settings.max_hypotheses or usual
        self._sweep(width)
        while self._thinned and self.logprob == -math.inf:  # -inf must mean impossible
            width *= 8
            self._sweep(width)
        self.error = self._relative_error() if self._thinned else 0.0

    def _first_paths(self) -> list[_Path]:
        paths = []
        for branch in self._prefix.branches:
            site = self._sites.number(branch)
            if site != NONE and branch.mass:
                paths.append(_Path(branch.context, site, branch, math.log(branch.mass)))
        return paths

    def _expand(self, paths: list[_Path]) -> list[_Expansion]:
        self._paths += paths
        if len(self._paths) > MAX_PATHS:
            raise _too_much(f"{MAX_PATHS:,} paths")
        expansions, size = {}, 0
        for path in paths:
            if path.site == COVERED:
                path.logmatch = 0.0
        for path, distribution in self._evaluate([p for p in paths if p.site != COVERED]):
            moves, whole = self._sites.moves(path.site, path.node), 1.0
            if path.branch and path.node != ROOT:
                whole = distribution[path.branch.tokens].sum(dtype=np.float64)
            path.logmatch = _log(distribution[moves.matching].sum(dtype=np.float64) / whole)
            if self._source.finite_state:
                path.leak = float(np.delete(distribution, moves.undecided).sum())
            expansions[path] = path, moves, distribution[moves.undecided].astype(np.float64) / whole
            size += len(moves.undecided)
            if size > _MAX_UNDECIDED:
                raise _too_much(f"{_MAX_UNDECIDED:,} tokens to choose from")
        return [expansions[path] for path in paths if path in expansions]

    def _evaluate(self, paths: list[_Path]) -> Iterator[tuple[_Path, Distribution]]:
        waiting: dict[Context, list[_Path]] = {}
        for path in paths:
            waiting.setdefault(path.context, []).append(path)
        for context, distribution in self._source.distributions(waiting):
            yield from ((path, distribution) for path in waiting[context])

    def _solve(self) -> None:
        fresh = self._first_paths()
        first = len(fresh)  # no token leads to these
        numbers: dict[tuple[Context, int], int] = {}
        links: dict[_Path, _Links] = {}
        while fresh:
            expansions, fresh = self._expand(fresh), []
            for path, moves, probabilities in expansions:
                possible = np.flatnonzero(probabilities)
                tokens, sites = moves.undecided[possible], moves.sites[possible].tolist()
                keys = list(zip(self._source.successors(path.context, tokens), sites, strict=True))
                for key in keys:
                    if key not in numbers:
                        numbers[key] = first + len(numbers)
                        fresh.append(_Path(*key))
                successors = np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys))
                links[path] = _Links(successors, tokens, np.log(probabilities[possible]))
                if len(numbers) > MAX_PATHS:
                    raise _too_much(f"{MAX_PATHS:,} paths")
        paths, self._links = self._paths, links
        if links:
            counts = [len(links[path].tokens) if path in links else 0 for path in paths]
            successors, _, logps = map(np.concatenate, zip(*links.values(), strict=True))
            inflow, leaks = [path.logweight for path in paths], [path.leak for path in paths]
            weights = total_weights(inflow, leaks, counts, successors, logps)
            for path, logweight in zip(paths, weights.tolist(), strict=True):
                path.logweight = logweight
        self.logprob = _total(paths)

    def _sweep(self, width: int) -> None:
        self._paths, self._thinned = [], False
        paths = self._first_paths()
        for _ in range(MAX_TOKENS):
            if not paths:
                return
            expansions = self._expand(paths)
            self.logprob = float(np.logaddexp(self.logprob, _total(paths)))
            paths = list(self._survivors(expansions, width)) if expansions else []
        raise _too_much(f"{MAX_TOKENS:,} tokens in a row")

    def _survivors(self, expansions: list[_Expansion], width: int) -> Iterator[_Path]:
        scale = max(path.logweight for path, _, _ in expansions)
        weights = np.concatenate(
            [
                math.exp(path.logweight - scale) / self._loop_penalty(path) * p
                for path, _, p in expansions
            ]
        )
        settings, level = self._prefix.settings, 0.0
        if not settings.exact:
            # Paths that are light beside the matches so far need not fill the beam.
            floor = settings.threshold * math.exp(min(self.logprob - scale, 700))
            level = max(_level(weights, width), floor)
        chosen = np.flatnonzero(weights >= level if level else weights)
        light = np.cumsum(np.where(weights < level, weights, 0.0))
        if len(light) and light[-1]:
            self._thinned = True
            points = np.arange(self._generator.random(), light[-1] / level) * level
            drawn = np.searchsorted(light, points[points < light[-1]], side="right")
            chosen = np.concatenate([chosen, drawn])
        if len(chosen) > self._source.max_live:
            raise _too_much(f"{self._source.max_live:,} paths at a time")
        firsts = np.cumsum([0] + [len(p) for _, _, p in expansions])
        for at, owner in zip(chosen, np.searchsorted(firsts, chosen, "right") - 1, strict=True):
            (path, moves, probabilities), index = expansions[owner], at - firsts[owner]
            token = int(moves.undecided[index])
            kept = float(weights[at] / level) if weights[at] < level else 1.0
            logp = math.log(probabilities[index] / kept)
            yield _Path(
                self._source.extend(path.context, token),
                int(moves.sites[index]),
                logweight=path.logweight + logp,
                kept=kept,
                silent_tokens=path.silent_tokens + 1 if self._is_silent(path, token) else 0,
                entering=[(path, token, logp)],
            )

    def _loop_penalty(self, path: _Path) -> float:
        """Returns a divisor that thins paths in a long run of silent tokens, as with a seed."""
        if self._prefix.settings.exact:
            return 1.0
        return policy.impatience(path.silent_tokens / policy.patience_for(self._source))

    def _is_silent(self, path: _Path, token: int) -> bool:
        if path.node != ROOT:
            return False
        frontier, vocabulary = path.site & 0xFFFFFFFF, self._source.vocabulary
        return not write_token(self._prefix.determinizer, vocabulary, frontier, token, 0)[0]

    def _relative_error(self) -> float:
        """Estimates the error as if paths were kept independently; too high for a broad pattern."""
        shares = {p: math.exp(p.logweight + p.logmatch - self.logprob) for p in self._paths}
        variance = 0.0
        for path in reversed(self._paths):
            for before, _, _ in path.entering:
                shares[before] += shares[path]
                variance += before.kept * (1 - path.kept) * shares[path] ** 2
        return math.sqrt(variance)

    def sample(self, count: int) -> list[String]:
        """Draws `count` continuations and returns their matches; exact if no path was dropped."""
        if self.logprob == -math.inf:
            raise no_match()
        prefix, generator = self._prefix, self._generator
        while self._links:
            path, links = self._links.popitem()
            for number, token, logp in zip(*(column.tolist() for column in links), strict=True):
                self._paths[number].entering.append((path, token, logp))
        shares = [math.exp(p.logweight + p.logmatch - self.logprob) for p in self._paths]
        lasts = [self._paths[index] for index in choose(shares, generator.random(count))]
        branches = [self._trace(path) for path in lasts]
        points: dict[_Path, list[tuple[int, float]]] = {}
        for index, path in enumerate(lasts):
            if path.site != COVERED or branches[index].node != ROOT:
                points.setdefault(path, []).append((index, generator.random()))
        for path, distribution in self._evaluate(list(points)):
            if path.branch and path.site == COVERED:
                tokens = np.arange(path.branch.tokens.start, path.branch.tokens.stop)
            else:
                tokens = self._sites.moves(path.site, path.node).matching
            indices, chances = zip(*points[path], strict=True)
            for index, pick in zip(indices, choose(distribution[tokens], chances), strict=True):
                branches[index] = prefix.after(branches[index], int(tokens[pick]))
        what = "one match; bound the pattern's length"
        select = self._pattern.selection_in
        outputs = prefix.complete(branches, lambda x: select(x).state is None, generator, what)
        return [output[: select(output).length] for output in outputs]

    def _trace(self, path: _Path) -> Branch:
        """Draws one token sequence that leads to a path, from its end backwards."""
        tokens: list[int] = []
        while path.branch is None:
            if len(tokens) > MAX_PATHS:
                raise _too_much(f"{MAX_PATHS:,} tokens in a row")
            shares = [math.exp(p.logweight + logp - path.logweight) for p, _, logp in path.entering]
            path, token, _ = path.entering[choose(shares, self._generator.random(1))[0]]
            tokens.append(token)
        branch = path.branch
        for token in reversed(tokens):
            branch = self._prefix.after(branch, token)
        return branch


def _level(weights: NDArray[np.float64], width: int) -> float:
    """Returns the level at which keeping each weight with chance weight / level keeps `width`."""
    if np.count_nonzero(weights) <= width:
        return 0.0
    parted = np.partition(weights, -width)
    heavy = np.sort(parted[-width:])
    levels = (parted[:-width].sum() + np.cumsum(heavy)) / np.arange(1, width + 1)
    return float(levels.min())


def _total(paths: list[_Path]) -> float:
    return float(np.logaddexp.reduce([p.logweight + p.logmatch for p in paths], initial=-math.inf))


def _log(p: float) -> float:
    return math.log(p) if p else -math.inf


def _too_much(limit: str) -> LimitError:
    return LimitError(
        f"the search for matches passes the work limit of {limit}; narrow the pattern or bound "
        "its length, and keep the threshold above 0. Where a transducer's output waits on much "
        "later input, ask prefix_logprob for each matching string instead"
    )
