"""Plain sampling: draw the source's tokens, and run them through the machine."""

import random
from collections.abc import Iterator

import numpy as np

from fstlm.automata.determinize import Frontier
from fstlm.errors import Error, LimitError
from fstlm.generation.belief import Belief
from fstlm.generation.choosing import Decoding, pick, symbols
from fstlm.generation.stages import Stage
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.pool import NO_TOKEN
from fstlm.inference.pruning import MAX_SILENT_TOKENS
from fstlm.sources.source import Context
from fstlm.strings import END, Label, String, quote


def pieces(belief: Belief, generator: random.Random) -> Iterator[String]:
    """The output of each token after the belief's prefix, until the end."""
    pipeline, source = belief.pipeline, belief.pipeline.source
    if belief.posterior is None:
        yield from symbols(belief, Decoding(), generator)
        return
    output = list(belief.output)
    context, token, piece, frontier = _first(pipeline, belief.posterior, generator)
    silent = 0
    while token != source.vocabulary.eos:
        output += piece
        yield piece
        context = context if token == NO_TOKEN else source.extend(context, token)
        silent = 0 if piece else silent + 1
        if silent > MAX_SILENT_TOKENS:
            if not source.finite_state:
                raise LimitError(
                    f"after {quote(output[-40:], pipeline.unit)} the model drew "
                    f"{MAX_SILENT_TOKENS:,} tokens in a row that write nothing; check that the "
                    "grammar's delay is bounded, and that it does not delete all that follows"
                )
            # A linear solve leaves the loop at once, or shows that there is no way out.
            known = Belief.given(pipeline, tuple(output), (0.0, context, NO_TOKEN, frontier))
            yield from symbols(known, Decoding(), generator)
            return
        ((_, distribution),) = source.distributions([context])
        token = pick(distribution, generator.random())
        piece, frontier = write_token(pipeline, frontier, token)
    yield piece


def _first(
    pipeline: Pipeline, stage: Stage, generator: random.Random
) -> tuple[Context, int, String, Frontier]:
    """The context and token that complete the prefix, what they write beyond it, and where to."""
    weights = [np.exp(arrival[0] - stage.logprob) for _, arrival in stage.owed]
    masses = [
        np.array([flight.distribution[low:high].sum() for low, high in flight.branch.ranges], float)
        for flight in stage.flights
    ]
    for flight, found in zip(stage.flights, masses, strict=True):
        weights.append(np.exp(flight.logweight + np.log(found.sum()) - stage.logprob))
    index = pick(np.array(weights), generator.random()) - len(stage.owed)
    if index < 0:
        output, (_, context, token, frontier) = stage.owed[index]
        return context or pipeline.source.start, token, output, frontier
    flight, branch = stage.flights[index], stage.flights[index].branch
    low, high = branch.ranges[pick(masses[index], generator.random())]
    token = low + pick(flight.distribution[low:high], generator.random())
    output, frontier = write_token(pipeline, branch.origin, token)
    return flight.context, token, output[len(branch.written) :], frontier


def write_token(
    pipeline: Pipeline, frontier: Frontier, token: int, depth: int = 0
) -> tuple[String, Frontier]:
    """The output that a token makes certain from `depth` on; for the end, all that is pending."""
    determinizer, vocabulary = pipeline.determinizer, pipeline.source.vocabulary
    if token == vocabulary.eos:
        ending = determinizer.row(frontier).ending
        if ending is None:
            raise Error("the transducer is not total: it rejects a text that the model wrote")
        return ending[: ending.index(END)], frontier
    output: list[Label] = []
    for label in vocabulary.spellings[token][depth:]:
        move = determinizer.step(determinizer.row(frontier), label)
        if move is None:
            raise Error(f"the transducer is not total: it rejects {vocabulary.names[token]!r}")
        output += move[0]
        frontier = move[1]
    return tuple(output), frontier
