"""The weight of every next symbol at each position of a stretch of output, from one search."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from fstlm.inference.batching import run_search, run_searches
from fstlm.inference.drafts import Draft, Routes
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.pool import Pool
from fstlm.inference.scores import Checkpoint
from fstlm.inference.search import Run, Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Event, Target
from fstlm.strings import Label, Output

Weights: TypeAlias = dict[Label, float]
"""For each possible symbol, the log probability of a prefix and then that symbol."""


class Stretch(NamedTuple):
    """The prefixes of `output` from the length `start` on."""

    output: Output
    start: int
    resume: Checkpoint | None  # the first prefix's checkpoint; None if that prefix is impossible


def weigh(
    pipeline: Pipeline, settings: Settings, stretches: Sequence[Stretch]
) -> list[tuple[list[Weights], Checkpoint | None]]:
    """For each stretch, what can follow each prefix, and where to resume after the last."""
    searches = {
        index: _Survey(pipeline, settings, stretch)
        for index, stretch in enumerate(stretches)
        if stretch.resume is not None
    }
    found = dict(zip(searches, run_searches(pipeline.source, searches.values()), strict=True))
    results = []
    for index, (output, start, resume) in enumerate(stretches):
        rows: list[Weights] = []
        if index in found:
            scores, missed = found[index], searches[index].missed
            for position in range(start, len(output) + 1):
                row = scores.events.get(position, {})
                if position in missed:
                    row = _thorough(pipeline, settings, output[: position + 1], position, resume)
                rows.append(row)
                if position < len(output) and output[position] not in row:
                    break
            resume = scores.checkpoint if len(rows) > len(output) - start else None
        rows += [{}] * (len(output) + 1 - start - len(rows))
        results.append((rows, resume))
    return results


def _thorough(
    pipeline: Pipeline, settings: Settings, output: Output, position: int, resume: Checkpoint | None
) -> Weights:
    """Searches one position again, to tell the source's own zeros from what was dropped."""
    search = Search(pipeline, settings, Target(output[:position], following=None), resume=resume)
    row = run_search(pipeline.source, search).following
    if position < len(output) and output[position] not in row:
        scores = run_search(pipeline.source, Search(pipeline, settings, Target(output)))
        if scores.prefixes[-1] > -math.inf:
            row[output[position]] = float(scores.prefixes[-1])
    return row


class _Survey(Search):
    """A search for every next symbol, which keeps a hypothesis on a route to each, however light.

    So an event that tokens could write has no mass only if the source itself gives it none.
    """

    def __init__(self, pipeline: Pipeline, settings: Settings, stretch: Stretch) -> None:
        target = Target(stretch.output, following=None, rivals=True)
        super().__init__(pipeline, settings, target, resume=stretch.resume, thorough=False)
        self._writable: set[Event] = set()
        self.missed: set[int] = set()  # the positions of such events

    def run(self) -> Run:
        scores = yield from super().run()
        if scores.approximate:
            self.missed = {at for at, x in self._writable if x not in scores.events.get(at, ())}
        return scores

    def _find_draft(self, pool: Pool) -> Draft:
        draft = super()._find_draft(pool)
        if self._settings.exact:
            return draft
        self._writable = set(self._explore_all().found)
        # A route must start where there is a hypothesis to take it.
        live = Routes(self.walker, pool.sites())
        live.explore(None)
        # No tokens are expected from these, or looking ahead would request them all.
        return dict.fromkeys(live.draft(live.found), ()) | draft
