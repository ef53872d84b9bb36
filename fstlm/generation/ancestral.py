"""Plain sampling, which draws the source's tokens and runs them through the transducer.

It searches the prefix, and draws from their posterior a hypothesis and the token that completes the
prefix. Every later token is drawn from the source. That takes one pass a token, and is exact given
the posterior. A finite-state source leaves a loop that writes nothing by a linear solve.
"""

import random
from collections.abc import Iterator

import numpy as np

from fstlm.errors import LimitError
from fstlm.generation.belief import Belief
from fstlm.generation.choosing import Decoding, pick, symbols
from fstlm.inference import policy
from fstlm.inference.batching import finish
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.pool import Pool
from fstlm.inference.prefix import Prefix, write_token
from fstlm.inference.scores import Checkpoint
from fstlm.inference.settings import Settings
from fstlm.inference.trie import ROOT
from fstlm.strings import END, Label, Output, String, pack, quote

# Divides the source's limit on hypotheses. A prefix that needs more has unbounded delay, and is
# sampled a symbol at a time, which does not keep the output that hypotheses hold back.
_LIMIT_DIVISOR = 16


def pieces(
    pipeline: Pipeline, settings: Settings, output: Output, generator: random.Random
) -> Iterator[String]:
    """Searches the prefix at once, and returns an iterator over each later token's output."""
    max_live = pipeline.source.max_live // _LIMIT_DIVISOR
    try:
        finding = Prefix(pipeline, settings, output).find(max_live=max_live)
        return _draw(finish(pipeline.source, finding), generator)
    except LimitError:
        belief = Belief.after(pipeline, settings, output, coarse=True)
        return symbols(belief, Decoding(), generator)


def _draw(prefix: Prefix, generator: random.Random) -> Iterator[String]:
    pipeline, source, numbering = prefix.pipeline, prefix.source, prefix.numbering
    masses = np.array([branch.mass for branch in prefix.branches])
    branch = prefix.branches[pick(masses, generator.random())]
    if branch.node != ROOT:
        weights = prefix.distributions[branch.context][branch.tokens]
        branch = prefix.after(branch, branch.tokens.start + pick(weights, generator.random()))
    context, frontier, piece = branch.context, branch.frontier, branch.output
    output: list[Label] = [*prefix.output]
    silent = 0
    while piece[-1:] != (END,):
        output += piece
        yield piece
        if numbering.is_full:
            old, numbering = numbering, pipeline.numbering()
            frontier = numbering.determinizer.adopt(frontier, old.determinizer)
        silent = 0 if piece else silent + 1
        if silent > policy.MAX_SILENT_TOKENS:
            if not source.finite_state:
                raise LimitError(
                    f"after {quote(output[-40:], pipeline.unit)} the model drew "
                    f"{policy.MAX_SILENT_TOKENS:,} tokens in a row that write nothing; check that "
                    "the grammar's delay is bounded, and that it does not delete all that follows"
                )
            # A linear solve leaves the loop at once, or shows that there is no way out.
            site, index = (len(output), frontier), numbering.index_of(context)
            here = Checkpoint(numbering, Pool.at(len(output), [site], index))
            belief = Belief(pipeline, Settings(0), pack(output, pipeline.unit), here)
            yield from symbols(belief, Decoding(), generator)
            return
        ((_, distribution),) = source.distributions([context])
        token = pick(distribution, generator.random())
        piece, frontier = write_token(numbering.determinizer, source.vocabulary, frontier, token, 0)
        context = context if token == source.vocabulary.eos else source.extend(context, token)
    yield piece[:-1]
