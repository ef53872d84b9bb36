"""One target's search: draft, sweep, ask the source for what is missing, and sweep again."""

import math
from collections.abc import Callable, Generator
from dataclasses import replace

from fstlm.errors import LimitError
from fstlm.inference.forward import Forward
from fstlm.inference.lookahead import Lookahead, Request
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.pool import NO_TOKEN, Pool
from fstlm.inference.pruning import Pruning
from fstlm.inference.resampling import Resampling
from fstlm.inference.routes import Draft, Routes
from fstlm.inference.scores import Checkpoint, Scores
from fstlm.inference.settings import Settings
from fstlm.inference.settling import GRAMMAR_MERGE_RISK, RISK, Settlement
from fstlm.inference.splits import Splits
from fstlm.inference.target import Event, Target
from fstlm.inference.walk import Masses, Site, Walk, Walker
from fstlm.sources.source import Context
from fstlm.strings import BOUNDARY

_SPARE_CONTEXTS = 5_000  # what widening may spend on the next symbols that seem impossible


class Search:
    """`run` yields the contexts that it needs, and expects their masses in `Walk.known`.

    Args:
        raw: A text whose output starts with the target, if one is known.
        resume: From the search of a prefix of the target.
        thorough: Whether a next symbol that seems impossible must be shown to be.
        progress: Told of each position that is finished.
    """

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
    ) -> None:
        self._source, self._determinizer = pipeline.source, pipeline.determinizer
        if self._source.finite_state or settings.exact:
            settings = Settings(threshold=0)
        self._settings, self.target, self._raw = settings, target, raw
        self._resume = resume or Checkpoint()
        self.left = target.length - (resume.pool.position if resume and resume.pool else 0)
        self._thorough, self._progress = thorough, progress
        self._walker = Walker(self._determinizer, self._source.vocabulary, target)
        self._ahead = Lookahead(self._source.batch_size, self._settings.threshold)
        self._draft: Draft = {}
        self._budget = math.inf
        self._risk = RISK if pipeline.transducer is None else GRAMMAR_MERGE_RISK

    def run(self) -> Generator[list[Request], None, Scores]:
        pool = self._resume.pool.copy() if self._resume.pool else self._first_pool()
        settings = self._settings
        if not self._source.finite_state:
            self._draft = self._find_draft(pool)
        scores = yield from self._sweep(pool, settings)
        scores.checkpoint = replace(scores.checkpoint, sites=self._resume.sites)
        if scores.approximate and settings.seed is None and self._thorough:
            scores = yield from self._recover(scores)
        if settings.seed is None:
            scores.warn_of_loss()
        if self._source.floored and not self._source.finite_state:
            scores.warn_of_floor()
        return scores

    def _first_pool(self) -> Pool:
        events, site, _ = self._walker.start()
        pool = Pool()
        for event in events:
            pool.record(event, 0.0)
        if site is not None:
            pool.arrivals[site[0]] = [(0.0, None, NO_TOKEN, site[1])]
        return pool

    def _find_draft(self, pool: Pool) -> Draft:
        """Tokens that write the target. Many grammars leave their own output as it is."""
        source, target = self._source, self.target
        origins = pool.sites()
        if not origins:
            return {}
        routes = Routes(self._walker, origins)
        text = target.symbols[origins[0][0] :] if self._raw is None else self._raw
        if isinstance(text, bytes):
            begun = self._raw is None and origins[0][0] > 0
            tokens = source.tokenize_rest(text) if begun else source.tokenize(text)
            routes.suggest(tokens, source.vocabulary)
        if not self._settings.exact:  # an exact search loses no route
            routes.explore(target.last_events())
        last = max((position for position, _ in routes.found), default=0)
        return routes.draft(event for event in routes.found if event[0] == last)

    def _recover(self, scores: Scores) -> Generator[list[Request], None, Scores]:
        """Starts again, wider each time, while an event that is possible has no mass."""
        target = self.target
        goals = target.last_events()
        if goals is not None and all(scores.logprob(goal, target) > -math.inf for goal in goals):
            return scores
        _, start, saw_end = self._walker.start()
        origins = [start] if start else []
        routes = Routes(self._walker, self._resume.sites or origins)
        routes.explore(None)
        sites = routes.edge_of_target() if routes.complete and not saw_end else None
        possible = {*routes.found, *(goals or () if not routes.complete else ())}
        if target.rivals:  # they are only estimated, and a search for each would never end
            possible = {
                (at, x) for at, x in possible if at < target.length and x == target.symbols[at]
            }

        def lost() -> list[Event]:
            return [event for event in possible if scores.logprob(event, target) == -math.inf]

        settings = self._settings
        while scores.approximate and lost():
            if goals is None and scores.prefixes[-1] > -math.inf and not self._source.batch_size:
                # A function's own zeros look the same, and proving each takes the exact sum.
                self._budget = min(self._budget, _SPARE_CONTEXTS)
            self._walker = Walker(self._determinizer, self._source.vocabulary, target)
            if self._budget < target.length:
                break
            routes = Routes(self._walker, origins)
            routes.explore(lost())
            self._draft = routes.draft(lost()) | self._draft
            settings = settings.wider()
            try:
                scores = yield from self._sweep(self._first_pool(), settings)
            except LimitError as error:
                if self._budget < math.inf:
                    break
                raise LimitError(
                    "the search found no source text for this output, and cannot tell whether "
                    f"there is none: {error}"
                ) from None
        scores.checkpoint = replace(scores.checkpoint, sites=sites)
        return scores

    def _sweep(self, pool: Pool, settings: Settings) -> Generator[list[Request], None, Scores]:
        target, walker = self.target, self._walker
        scores = Scores(pool.position, target.length)
        pool.horizon = target.length + (target.wanted(target.length) != frozenset())
        forward = Forward(self._source, walker) if Forward.suits(self._source) else None
        saw_end = walker.start()[2]
        while pool.logprob > -math.inf:
            position = pool.position
            if not (forward and forward.expand(pool)) and position in pool.arrivals:
                settled = self._settle(pool, settings)
                if self._ahead.requests:
                    yield self._requests(pool.copy(), settled, settings)
                    continue
                if not saw_end and self._sees_end(pool, settled):
                    saw_end = True
                    scores.checkpoint = Checkpoint(pool.copy())
                scores.dropped[position - scores.first] = settled.dropped
                scores.merged[position - scores.first] = settled.merged
                scores.last += [kept for kept in settled.kept if kept.walk.sees_end]
                pool.expand(settled)
            scores.prefixes[position - scores.first] = pool.logprob
            events = pool.advance(target)
            if BOUNDARY in events:
                scores.boundaries[position] = events.pop(BOUNDARY)
            if position == target.length:
                scores.following = events
            elif target.rivals:
                scores.rivals.append(events)
            walker.release(position)
            if self._progress:
                self._progress(position)
        if not saw_end and settings.seed is not None:
            scores.checkpoint = Checkpoint(pool)  # a second try for the dead would be a bias
        scores.approximate = pool.approximate
        scores.drawn = pool.approximate and settings.seed is not None
        return scores

    def _sees_end(self, pool: Pool, settled: Settlement) -> bool:
        if self._settings.seed is None:
            return any(hypothesis.walk.sees_end for hypothesis in settled.kept)
        # To resume at a position because of its own draws would bias the estimate.
        arrivals = pool.arrivals.get(pool.position, ())
        return self._walker.may_see_end(pool.position, (arrival[3] for arrival in arrivals))

    def _requests(self, pool: Pool, settled: Settlement, settings: Settings) -> list[Request]:
        """Sweeps on with guessed masses, only to learn which contexts will be needed."""
        floor = settings.threshold / 10 if settings.seed is None else 0.0
        while True:
            pool.expand(settled)
            pool.advance(self.target)
            while pool.position not in pool.arrivals and pool.logprob > -math.inf:
                pool.advance(self.target)
            if pool.logprob == -math.inf or self._ahead.full:
                break
            settled = self._settle(pool, settings, floor)
        return self._ahead.take()

    def _settle(self, pool: Pool, settings: Settings, floor: float = 0.0) -> Settlement:
        source, draft = self._source, self._draft
        if settings.seed is not None:
            return Resampling(pool, source, settings, draft, self._lookup, floor)
        if not Splits.suits(source, self._walker, settings.threshold):
            return Pruning(pool, source, settings, draft, self._lookup, floor)
        discount = Splits(pool, source, draft, self._walker).discount
        return Pruning(pool, source, settings, draft, self._lookup, floor, discount, self._risk)

    def _lookup(self, context: Context, site: Site) -> tuple[Walk, Masses]:
        walk = self._walker.shared(site)
        if context in walk.known:
            return walk, walk.known[context]
        if self._source.batch_size:
            return walk, self._ahead.guess(context, walk, self._draft.get(site, ()))
        self._budget -= 1
        if self._budget < 0:
            raise LimitError("no contexts to spare")
        ((_, distribution),) = self._source.distributions([context])
        return walk, walk.measure(distribution)
