"""The quotient and remainder of an output, as a search found them, and what follows it."""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.determinize import Determinizer, Frontier, Move
from fstlm.errors import Error, LimitError
from fstlm.inference.batching import Steps
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.scores import Checkpoint, Scores
from fstlm.inference.search import Search, walker_for
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.inference.traversal import REMAINDER, Walk
from fstlm.inference.trie import ROOT
from fstlm.sources.source import Context, Distribution, Queries
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import Label, Output, String, quote

MAX_TOKENS = 1_000  # in one path past the prefix
_LONG_DELAY = 4  # symbols pending after the prefix, whose combinations can fill a search


class Branch(NamedTuple):
    """The source strings that go on from `context` with a token under `node`."""

    mass: float  # their probability, given the prefix
    context: Context
    frontier: Frontier
    output: String  # what they are certain to write after the prefix; END comes last if they end
    node: int = ROOT  # of the trie; the root between tokens
    tokens: slice = slice(0)  # the node's


class Impossible(Error):
    """A prefix has probability zero."""


def impossible(pipeline: Pipeline, output: Output) -> Impossible:
    return Impossible(
        f"the output {quote(output[-40:], pipeline.unit)} has probability zero, so nothing follows "
        "it; give what the model writes, as `transform` does"
    )


_ANYTHING = Target((), following=None, is_open=True)


class Prefix:
    """An output, with `branches` that partition all that can follow it. `find` fills them in."""

    def __init__(self, pipeline: Pipeline, settings: Settings, output: Output) -> None:
        self.pipeline, self.source, self.output = pipeline, pipeline.source, output
        self.settings = replace(settings, seed=None)
        self.distributions: dict[Context, Distribution] = {}  # of every branch with a node

    def find(
        self,
        *,
        raw: bytes | None = None,
        resume: Checkpoint | None = None,
        max_live: int | None = None,
    ) -> Steps["Prefix"]:
        """Searches for the branches.

        Args:
            raw: A text whose output starts with `output`, if one is known.
            resume: The `checkpoint` of a shorter prefix, so that a text is searched only once.
            max_live: As for a `Search`.

        Raises:
            Impossible: The model never writes `output`.
        """
        pipeline, output = self.pipeline, self.output
        target = Target(output, is_open=True)
        search = Search(pipeline, self.settings, target, raw=raw, resume=resume, max_live=max_live)
        try:
            scores = yield from search.run()
        except LimitError as error:
            if (overhang := search.walker.acceptor.overhang) < _LONG_DELAY:
                raise
            raise LimitError(
                f"{error}. The likelier cause is that the transducer holds back {overhang} "
                "symbols after the prefix; bound its delay, or use next_logprobs or "
                "prefix_logprob, which need not know them"
            ) from None
        if scores.prefixes[-1] == -math.inf:
            raise impossible(pipeline, output)
        self.checkpoint, self.numbering = scores.checkpoint, scores.numbering
        self.determinizer = scores.numbering.determinizer
        self._anything = walker_for(self.numbering, _ANYTHING, keeps_nodes=True)
        contexts = [self.numbering.contexts.objects[index] for index in scores.last["context"]]
        yield from self.evaluate(contexts)
        self.branches = list(self._precover(target, scores, contexts))
        return self

    def _precover(
        self, target: Target, scores: Scores, contexts: list[Context]
    ) -> Iterator[Branch]:
        """Yields the branches. A source string is in the one that first writes the whole prefix."""
        opening, frontier = self.determinizer.start
        if len(opening) >= target.length:
            yield Branch(1.0, self.source.start, frontier, opening[target.length :])
            return
        walker = walker_for(self.numbering, target, scores.first, keeps_nodes=True)
        covered = target.length - 1, target.symbols[-1]
        for hypothesis, context in zip(scores.last, contexts, strict=True):
            walk = walker.walk((int(hypothesis["position"]), int(hypothesis["frontier"])))
            if covered in walk.events:
                quotient = walk._replace(ranges=walk.quotient(covered))
                weight = math.exp(hypothesis["logweight"] - scores.prefixes[-1])
                for branch, position in self._ranges(quotient, context, weight):
                    yield branch._replace(output=branch.output[target.length - position :])

    def _ranges(self, walk: Walk, context: Context, weight: float) -> Iterator[tuple[Branch, int]]:
        """For each range, a branch with the output of its last move, and where that was written."""
        masses, string = weight * walk.sums(self.distributions[context]), self.determinizer.string
        for row, mass in zip(walk.ranges.tolist(), masses.tolist(), strict=True):
            _, low, high, node, position, output, frontier = row
            if mass:
                inside = () if node == REMAINDER else (node, slice(low, high))
                yield Branch(mass, context, frontier, string(output), *inside), position

    def evaluate(self, contexts: Iterable[Context]) -> Steps[None]:
        missing = {context: None for context in contexts if context not in self.distributions}
        if self.source.batch_size and (new := [x for x in missing if not self.source.is_cached(x)]):
            none = np.empty(0, np.int64)  # with no ranges, they are only evaluated and cached
            yield Queries(new, np.zeros(len(new), np.int64), none, none, none, none, 0)
        self.distributions.update(self.source.distributions(missing))

    def split(self, branch: Branch) -> Iterator[Branch]:
        """Splits a branch where it writes more or ends a token. Its context must be evaluated."""
        mass, context, frontier, output, node, tokens = branch
        distribution = self.distributions[context]
        if node != ROOT:
            mass /= float(distribution[tokens].sum(dtype=np.float64))
        self._anything.make_room()
        walk = self._anything.walk((0, frontier), node)
        for token, _, after in walk.edges.tolist():
            if p := mass * float(distribution[token]):
                yield Branch(p, self.source.extend(context, token), after, output)
        for part, _ in self._ranges(walk, context, mass):
            yield part._replace(output=output + part.output)

    def tokens_that_start_with(
        self, labels: Container[Label], frontier: Frontier
    ) -> NDArray[np.bool_]:
        """For each token and the end, whether its first certain output symbol is in `labels`."""
        self._anything.make_room()
        found = np.zeros(self.source.vocabulary.eos + 1, np.bool_)
        for _, low, high, _, _, output, _ in self._anything.walk((0, frontier)).ranges.tolist():
            found[low:high] = self.determinizer.string(output)[0] in labels
        return found

    def after(self, branch: Branch, token: int) -> Branch:
        """The branch once one of its tokens, or the end, has come. The mass stays as it is."""
        vocabulary, depth = self.source.vocabulary, self._anything.trie.nodes[branch.node].depth
        written, frontier = write_token(
            self.determinizer, vocabulary, branch.frontier, token, depth
        )
        if token == vocabulary.eos:
            return branch._replace(output=branch.output + written)
        context = self.source.extend(branch.context, token)
        return Branch(branch.mass, context, frontier, branch.output + written)

    def complete(
        self,
        branches: Sequence[Branch],
        is_done: Callable[[String], bool],
        generator: np.random.Generator,
        what: str,
    ) -> list[String]:
        """Samples tokens after branches that stand between tokens, until each output is done."""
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


def write_token(
    determinizer: Determinizer, vocabulary: Vocabulary, frontier: Frontier, token: int, depth: int
) -> Move:
    """What a token makes certain from its label `depth` on; for the end, the rest and END."""
    if token == vocabulary.eos:
        if (ending := determinizer.ending(frontier)) is None:
            raise Error("the transducer is not total: it rejects a text that the model wrote")
        return ending, frontier
    if (move := determinizer.read(frontier, vocabulary.spellings[token][depth:])) is None:
        raise Error(f"the transducer is not total: it rejects {vocabulary.names[token]!r}")
    return move


def choose(
    weights: Sequence[float] | Distribution, points: Sequence[float] | NDArray[np.float64]
) -> list[int]:
    """The index that each point in [0, 1) falls on, where indices are as wide as their weights."""
    sums = np.cumsum(weights, dtype=np.float64)
    return list(map(int, np.searchsorted(sums / sums[-1], points, side="right")))
