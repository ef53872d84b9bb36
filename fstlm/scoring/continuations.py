"""The probability of a raw continuation after a raw context, and whether it is the greedy one."""

import math
from collections import deque
from collections.abc import Iterable, Iterator

from fstlm.errors import Error
from fstlm.inference.averaging import Job, run_jobs
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.sources.edits import edited
from fstlm.strings import String, common_prefix, pack, quote


def score_continuations(
    pipeline: Pipeline, settings: Settings, pairs: Iterable[tuple[bytes, bytes]]
) -> Iterator[tuple[float, bool]]:
    """Yields each continuation's log probability, and whether each symbol is the likeliest.

    f(context) need not be a prefix of f(context + continuation). So the condition is the output
    that the context makes certain, which is the same for all of its continuations.

    Raises:
        Error: A context is impossible.
    """
    waiting: deque[tuple[int, int]] = deque()

    def jobs() -> Iterator[Job]:
        for context, rest in pairs:
            output = tuple(pipeline.apply(context + rest).output)
            given = len(common_prefix(_certain(pipeline, context), output))
            decoded = len(common_prefix(tuple(pipeline.apply(context).output), output))
            waiting.append((given, decoded))
            # Scoring every alternative symbol of a long context would cost several times more.
            target = Target(pack(output, "byte"), rivals=True, rivals_from=decoded)
            yield Job(target, context + rest)

    for found in run_jobs(pipeline, [settings], jobs()):
        given, decoded = waiting.popleft()
        target = found.target
        if found.reach < given:
            shown = quote(target.symbols[: found.reach + 1][-40:], "byte")
            raise Error(f"a context has probability zero, from the end of {shown} on")
        logprob = found.between(given, target.length).logprob
        rivals = found.scores[0].events
        greedy = logprob > -math.inf and all(
            max(rivals[i], key=rivals[i].__getitem__) == target.symbols[i]
            for i in range(decoded, target.length)
        )
        yield min(logprob, 0.0), greedy


def _certain(pipeline: Pipeline, raw: bytes) -> String:
    """Returns the output that has been written once `raw` is read, whatever comes next."""
    raw = edited(raw, pipeline.edits(raw))
    if pipeline.transducer is None:
        return tuple(raw)
    determinizer = pipeline.numbering().determinizer
    opening, frontier = determinizer.start
    move = determinizer.read(frontier, b" " * pipeline.spacing.prefix + raw)
    if move is None:  # the source cannot write this, though it may write the same output
        return tuple(pipeline.output_for(raw).output)
    return opening + move[0]
