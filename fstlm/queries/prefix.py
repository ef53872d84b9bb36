"""The hypotheses of a search, carried on past the end of its target."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.determinize import Frontier
from fstlm.errors import Error, LimitError
from fstlm.generation.ancestral import write_token
from fstlm.inference.batching import run_search
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.pool import Hypothesis
from fstlm.inference.scores import Checkpoint, Scores
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.sources.source import Context, Distribution
from fstlm.sources.vocabulary import Node
from fstlm.strings import END, Output, String, quote

MAX_TOKENS = 1_000  # in one path past the prefix
_LONG_DELAY = 4  # symbols pending after the prefix, whose combinations can fill a search


class Branch(NamedTuple):
    """The source strings that go on from `context` with a token of `node`, or with anything."""

    mass: float  # their probability, given the prefix
    context: Context
    frontier: Frontier
    output: String  # what they are certain to write after the prefix; END comes last if they end
    node: Node | None = None
    depth: int = 0  # of the node


class Impossible(Error):
    """A prefix has probability zero."""


class _Open(Target):
    """A target that keeps all pending output beyond its end."""

    overhang = 0  # the most symbols that it has kept there

    def cut(self, position: int, pending: String) -> String:
        rest = self.symbols[position : position + len(pending)]
        if pending[: len(rest)] != tuple(rest):
            return super().cut(position, pending)
        self.overhang = max(self.overhang, len(pending) - len(rest))
        return pending


class Prefix:
    """An output, with `branches` that share out all that can follow it.

    Args:
        raw: A text whose output starts with `output`, if one is known.
        resume: The `checkpoint` of a shorter prefix, so that a text is searched only once.

    Raises:
        Impossible: The model never writes `output`.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        output: Output,
        *,
        raw: bytes | None = None,
        resume: Checkpoint | None = None,
    ) -> None:
        self.pipeline, self.source, self.output = pipeline, pipeline.source, output
        self.settings = replace(settings, seed=None)
        self.determinizer = pipeline.determinizer
        self.distributions: dict[Context, Distribution] = {}  # of every branch with a node
        target = _Open(output)
        search = Search(pipeline, self.settings, target, raw=raw, resume=resume)
        try:
            scores = run_search(self.source, search)
        except LimitError as error:
            if target.overhang < _LONG_DELAY:
                raise
            raise LimitError(
                f"{error}. The likelier cause is that the transducer holds back {target.overhang} "
                "symbols after the prefix; bound its delay, or use next_logprobs or "
                "prefix_logprob, which need not know them"
            ) from None
        if scores.prefixes[-1] == -math.inf:
            raise Impossible(
                f"the output {quote(output[-40:], pipeline.unit)} has probability zero, so nothing "
                "follows it; give what the model writes, as `transform` does"
            )
        self.checkpoint = scores.checkpoint
        self.branches = list(self._covering(scores))

    def _covering(self, scores: Scores) -> Iterator[Branch]:
        """Each source string is in the branch that first writes all of the prefix."""
        assert self.determinizer.start is not None
        opening, frontier = self.determinizer.start
        if len(opening) >= len(self.output):
            yield Branch(1.0, self.source.start, frontier, opening[len(self.output) :])
            return
        total = float(scores.prefixes[-1])
        self.evaluate(hypothesis.context for hypothesis in scores.last)
        for hypothesis in scores.last:
            yield from self._leaving(hypothesis, math.exp(hypothesis.logweight - total))

    def _leaving(self, hypothesis: Hypothesis, weight: float) -> Iterator[Branch]:
        position, frontier = hypothesis.walk.origin
        due = tuple(self.output[position:])
        stack = list(self.split(Branch(weight, hypothesis.context, frontier, ())))
        while stack:
            branch = stack.pop()
            if branch.output[: len(due)] != due[: len(branch.output)]:
                continue
            if len(branch.output) >= len(due):
                yield branch._replace(output=branch.output[len(due) :])
            elif branch.node:  # the search itself has followed the tokens that end sooner
                stack += self.split(branch)

    def evaluate(self, contexts: Iterable[Context]) -> None:
        missing = {context: None for context in contexts if context not in self.distributions}
        self.distributions.update(self.source.distributions(missing))

    def split(self, branch: Branch) -> Iterator[Branch]:
        """The branch's parts after one more input symbol. Its context must be evaluated."""
        mass, context, frontier, output, node, depth = branch
        if not mass:
            return
        distribution, row = self.distributions[context], self.determinizer.row(frontier)
        if node is None:
            node = self.source.vocabulary.root
            if row.ending is not None and distribution[-1]:
                yield Branch(mass * float(distribution[-1]), context, frontier, output + row.ending)
        else:
            mass /= float(distribution[node.low : node.high].sum(dtype=np.float64))
        for token in range(node.low, node.split):
            if p := float(distribution[token]):
                yield Branch(mass * p, self.source.extend(context, token), frontier, output)
        children = node.children
        if not children:
            return
        lows = [child.low - node.split for child in children.values()]
        sums = np.add.reduceat(distribution[node.split : node.high], lows, dtype=np.float64)
        for (label, child), p in zip(children.items(), sums.tolist(), strict=True):
            if p and (move := self.determinizer.step(row, label)):
                yield Branch(mass * p, context, move[1], output + move[0], child, depth + 1)

    def after(self, branch: Branch, token: int) -> Branch:
        """The branch once one of its tokens, or the end, has come. The mass stays as it is."""
        written, frontier = write_token(self.pipeline, branch.frontier, token, branch.depth)
        if token == self.source.vocabulary.eos:
            return branch._replace(output=(*branch.output, *written, END))
        context = self.source.extend(branch.context, token)
        return Branch(branch.mass, context, frontier, branch.output + written)

    def complete(
        self,
        branches: Sequence[Branch],
        is_done: Callable[[String], bool],
        generator: np.random.Generator,
        what: str,
    ) -> list[String]:
        """The outputs of branches between tokens, each sampled on until it is done."""
        paths = list(branches)
        live = list(range(len(paths)))
        for _ in range(MAX_TOKENS):
            live = [index for index in live if not is_done(paths[index].output)]
            if not live:
                return [path.output for path in paths]
            # Drawn beforehand, since the order of evaluation depends on what is cached.
            waiting: dict[Context, list[tuple[int, float]]] = {}
            for index, u in zip(live, generator.random(len(live)).tolist(), strict=True):
                waiting.setdefault(paths[index].context, []).append((index, u))
            for context, distribution in self.source.distributions(waiting):
                indices, points = zip(*waiting[context], strict=True)
                for index, token in zip(indices, choose(distribution, points), strict=True):
                    paths[index] = self.after(paths[index], token)
        raise LimitError(f"a sample passes the work limit of {MAX_TOKENS:,} tokens in {what}")


def choose(
    weights: Sequence[float] | Distribution, points: Sequence[float] | NDArray[np.float64]
) -> list[int]:
    """The index that each point in [0, 1) falls on, where indices are as wide as their weights."""
    sums = np.cumsum(weights, dtype=np.float64)
    return list(map(int, np.searchsorted(sums / sums[-1], points, side="right")))
