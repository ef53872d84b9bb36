"""One target's search: draft, sweep, ask the source for what is missing, and sweep on."""

import math
import warnings
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import LimitError
from fstlm.inference import policy, traversal
from fstlm.inference.acceptor import TargetAcceptor
from fstlm.inference.drafts import Draft, DraftTable, Routes
from fstlm.inference.hypotheses import Hypotheses
from fstlm.inference.masses import Masses
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.policy import Policy
from fstlm.inference.pool import Numbering, Pool
from fstlm.inference.scores import Checkpoint, Scores
from fstlm.inference.settings import Settings
from fstlm.inference.sweep import NEEDS_MASSES, SURPRISED, Sweep, sweep
from fstlm.inference.target import Event, Target
from fstlm.inference.traversal import Walker
from fstlm.inference.trie import trie_of
from fstlm.sources.source import Queries

Run: TypeAlias = Generator[Queries, NDArray[np.float64], Scores]
"""Yields what it asks of the source, and is sent the log masses."""

STRIDE = 1024  # positions between checks of the numbering's size, and reports of progress


def walker_for(
    numbering: Numbering, target: Target, first: int = 0, *, keeps_nodes: bool = False
) -> Walker:
    """Makes a walker for sites at the position `first` or later."""
    determinizer, trie = numbering.determinizer, trie_of(numbering.contexts.source.vocabulary)
    acceptor = TargetAcceptor(target, determinizer.codes, first)
    return Walker(determinizer, trie, acceptor, keeps_nodes)


class Search:
    """The search for one target's probabilities. `batching.run_searches` runs it.

    Args:
        raw: A text whose output starts with the target, if one is known.
        resume: The checkpoint from the search of a prefix of the target.
        thorough: Whether it reopens after a surprise, and searches wider for what seems impossible.
        progress: Is called now and then with a position that is finished.
        max_live: A limit on the hypotheses at a position, below the source's own.
    """

    warns = True

    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        target: Target,
        *,
        raw: bytes | None = None,
        resume: Checkpoint | None = None,
        thorough: bool = True,
        progress: Callable[[int], None] | None = None,
        max_live: int | None = None,
    ) -> None:
        self._pipeline, self._source = pipeline, pipeline.source
        if self._source.finite_state or settings.exact:
            settings = Settings(threshold=0)
        self._settings, self.target, self._raw = settings, target, raw
        self._resume = resume or Checkpoint()
        self.left = target.length - (self._resume.pool.position if self._resume.pool else 0)
        self._thorough, self._progress, self._max_live = thorough, progress, max_live
        self._draft: Draft = {}
        self._budget = math.inf
        self._masses: Masses | None = None  # of the last sweep

    def run(self) -> Run:
        try:
            return (yield from self._run())
        except LimitError as error:
            error.args = (f"{error}{self._pipeline.describe_drift()}",)
            raise

    def _run(self) -> Run:
        self._numbering = self._pipeline.numbering()
        with self._numbering.determinizer.lock:
            self._numbering.contexts.forget_distributions()  # only the source knows if they hold
        resume = self._resume = self._resume.renumbered(self._numbering)
        first = min([self.target.length - self.left, *(at for at, _ in resume.sites or ())])
        self.walker = walker_for(self._numbering, self.target, first)
        pool = resume.pool.copy() if resume.pool else None
        settings = self._settings
        scores = yield from self._sweep(pool, settings, drafts=not self._source.finite_state)
        if scores.approximate and settings.seed is None and self._thorough:
            scores = yield from self._recover(scores)
        if scores.approximate and settings.seed is None:
            scores = yield from self._finish(scores)
        if self._source.floored and not self._source.finite_state:
            scores.warn_of_floor()
        return scores

    def _finish(self, scores: Scores) -> Run:
        """Warns if the result is far off. It is the last step of an unseeded approximate search."""
        if self.warns and (doubt := scores.doubt()):
            warnings.warn(
                f"{doubt}, so its results may be far off; lower the threshold, raise "
                f"max_hypotheses, or use estimate with max_error{self._pipeline.describe_drift()}",
                RuntimeWarning,
                stacklevel=1,
            )
        yield from ()  # a subclass may ask the source for more
        return scores

    def _find_draft(self, pool: Pool) -> Draft:
        """Finds tokens that write the target.

        Without a raw text it tries the target's own tokens, since many grammars leave their output
        as it is.
        """
        source, target = self._source, self.target
        origins = pool.sites()
        if not origins or (self._settings.exact and not source.batch_size):
            return {}
        routes = Routes(self.walker, origins)
        begun = origins[0][0]
        if self._raw is not None:
            routes.suggest(source.tokenize_edited(self._raw, self._pipeline.edits(self._raw)))
        elif isinstance(text := target.symbols[begun:], bytes):
            routes.suggest(source.tokenize_rest(text) if begun else source.tokenize(text))
        if not self._settings.exact:  # an exact search loses no route
            routes.explore(target.last_events())
        last = max((position for position, _ in routes.found), default=0)
        return routes.draft(event for event in routes.found if event[0] == last)

    def _explore_all(self) -> Routes:
        """Finds every event that tokens can cause, and the sites where a longer target resumes."""
        origins, sees_end = self._resume.sites, False
        if not origins:
            if self.walker.acceptor.first:
                self.walker = walker_for(self._numbering, self.target)
            start = self.walker.start()
            origins, sees_end = start.sites(), start.sees_end
        routes = Routes(self.walker, origins)
        routes.explore(None)
        sites = routes.edge_of_target() if routes.complete and not sees_end else None
        self._resume = replace(self._resume, sites=sites)
        return routes

    def _recover(self, scores: Scores) -> Run:
        """Starts again, wider each time, while an event that is possible has no mass."""
        target = self.target
        goals = target.last_events()
        if goals is not None and all(scores.logprob(goal, target) > -math.inf for goal in goals):
            return scores
        if goals is None and self._pipeline.unit == "byte" and len(scores.following) > 256:
            scores.checkpoint = replace(scores.checkpoint, sites=None)
            return scores  # every byte has mass, and so has the end
        routes = self._explore_all()
        scores.checkpoint = replace(scores.checkpoint, sites=self._resume.sites)
        possible = {*routes.found, *(goals or () if not routes.complete else ())}
        if target.rivals:  # they are only estimated, and a search for each would never end
            possible = {
                (at, x) for at, x in possible if at < target.length and x == target.symbols[at]
            }

        def lost() -> list[Event]:
            return [event for event in possible if scores.logprob(event, target) == -math.inf]

        for settings in policy.widening(self._settings):
            if not (scores.approximate and lost()):
                break
            if goals is None and scores.prefixes[-1] > -math.inf and not self._source.batch_size:
                # A function's own zeros look the same, and proving each takes the exact sum.
                self._budget = min(self._budget, policy.SPARE_CONTEXTS)
            if self._budget < target.length:
                break
            self.walker = walker_for(self._numbering, target)
            routes = Routes(self.walker, self.walker.start().sites())
            routes.explore(lost())
            self._draft = routes.draft(lost()) | self._draft
            try:
                scores = yield from self._sweep(None, settings, drafts=False)
            except LimitError as error:
                if self._budget < math.inf:
                    break
                raise LimitError(
                    "the search found no source text for this output, and cannot tell whether "
                    f"there is none: {error}"
                ) from None
        return scores

    def _sweep_again(self, settings: Settings) -> Run:
        """Sweeps again from the start, and reuses the masses that are known."""
        if self._masses is not None:
            self._masses.forget_thinned()
            self._masses.budget = self._budget
        return self._sweep(None, settings, drafts=False, masses=self._masses)

    def _sweep(
        self, pool: Pool | None, settings: Settings, *, drafts: bool, masses: Masses | None = None
    ) -> Run:
        """Sweeps from a pool, or with None from the start."""
        target, sees_end = self.target, False
        if pool is None:
            start = self.walker.start()
            pool, sees_end = Pool.first(start, self._numbering), start.sees_end
        if drafts:
            self._draft = self._find_draft(pool)
        rules = self._policy(settings)
        state = Sweep(Hypotheses(rules, masses or self._new_masses()), pool)
        state.wants_checkpoint, state.has_checkpoint = target.asked is None, sees_end
        cleared = state.first  # the position at which room was last made
        while why := self._go_on(state):
            if why == SURPRISED:
                state.go_back()
                continue
            if self._progress:
                self._progress(state.pool.position)
            if state.pool.position > cleared and self._make_room(state):  # and drops the requests
                cleared = state.pool.position
            elif why == NEEDS_MASSES:
                state.hypotheses.masses.answer((yield self._question(state)))
        self._budget = state.hypotheses.masses.budget
        scores = Scores(state, settings, target.length, self._numbering.determinizer.codes)
        kept = state.checkpoint if state.has_checkpoint and not sees_end else None
        if settings.seed is not None and state.wants_checkpoint and not state.has_checkpoint:
            kept = state.pool  # retrying a run whose estimate is zero would bias the mean
        scores.checkpoint = Checkpoint(self._numbering, kept, self._resume.sites)
        return scores

    def _policy(self, settings: Settings) -> Policy:
        has_grammar = self._pipeline.has_grammar
        rules = Policy(self._source, settings, self.target, has_grammar=has_grammar)
        rules.max_live = min(self._max_live or rules.max_live, rules.max_live)
        rules.reopens = rules.reopens and self._thorough
        return rules

    def _go_on(self, state: Sweep) -> int:
        state.mark()
        with self._numbering.determinizer.lock:
            return sweep(
                state,
                state.pool.position + (policy.REOPEN_SYMBOLS if state.has_gone_back else STRIDE),
                traversal.CACHED_ROWS,
                self._numbering.max_words,
            )

    def _question(self, state: Sweep) -> Queries:
        return state.hypotheses.masses.question(None)

    def _new_masses(self) -> Masses:
        self._masses = Masses(self.walker, self._numbering.contexts, DraftTable(self._draft))
        self._masses.budget = self._budget
        return self._masses

    def _make_room(self, state: Sweep) -> bool:
        """Drops walks and masses if they are many, and takes a new numbering if that is full."""
        old, masses = self._numbering, state.hypotheses.masses
        # What a search keeps for its caller must stay in one numbering.
        if old.is_full and not state.has_checkpoint and self._budget == math.inf:
            new = self._numbering = self._pipeline.numbering()
            self._resume = self._resume.renumbered(new)
            self._draft = {new.site(site, old): tokens for site, tokens in self._draft.items()}
            self.walker = walker_for(new, self.target, self.walker.acceptor.first)
            state.renumber(new, old)
        elif not self.walker.make_room(len(masses.logs)):
            return False
        self._budget = masses.budget
        state.hypotheses = Hypotheses(state.hypotheses.policy, self._new_masses())
        return True
