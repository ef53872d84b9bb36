"""What is known of the source's tokens, given an output that grows a symbol at a time.

A hypothesis can add no more than its own weight to any later symbol. So one that needs a forward
pass waits, as slack, until a choice depends on it, and then all that wait share the pass.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import reduce

from fstlm.errors import Error
from fstlm.generation.branches import Branches
from fstlm.generation.stages import Crowded, Owed, Rules, Stage
from fstlm.inference.batching import run_search
from fstlm.inference.loops import log_add
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.pool import NO_TOKEN, Arrival, Pool
from fstlm.inference.scores import Checkpoint, Scores
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.sources.source import Context, Distribution
from fstlm.strings import Label, String, pack, quote

NEGLIGIBLE = 1e-12  # a share that is lost in rounding
# Scoring fills large passes, where a rival costs little. Here GPT-2 on a CPU takes twice as long
# for three contexts as for one, so choosing a symbol multiplies the threshold by this.
COARSER = 10
_RIDERS = math.log(1e-4)  # lighter than this beside the heaviest, a hypothesis misses its pass


class Belief:
    """`advance` leaves it as it is, so it can branch. `refine` narrows its bounds.

    Without stages, each distribution takes a search.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        settings: Settings,
        output: String,
        stages: list[Stage],
        resume: Checkpoint | None = None,
        scale: float | None = None,
    ) -> None:
        self.pipeline, self.settings, self.output = pipeline, settings, output
        self._stages = stages  # from the first at which a hypothesis may be waiting
        self._resume = resume
        self._scale = stages[-1].logprob if scale is None and stages else scale
        self._bounds: tuple[dict[Label, float], float] | None = None

    @classmethod
    def after(
        cls,
        pipeline: Pipeline,
        settings: Settings,
        prefix: String,
        *,
        coarse: bool = False,
        tails: bool = False,
    ) -> "Belief":
        """A search reads the prefix, up to the first token that may reach beyond it.

        Args:
            coarse: Whether the symbols after it are for choosing, and their values not reported.
            tails: Whether even the rarest symbols matter.

        Raises:
            Error: The prefix is impossible.
        """
        settings = Settings(0) if pipeline.source.finite_state else replace(settings, seed=None)
        factor = COARSER if coarse and pipeline.source.batch_size else 1
        steps = replace(settings, threshold=min(factor * settings.threshold, 1.0))
        rules = _rules(pipeline, steps, 0.0 if tails else settings.threshold)
        assert pipeline.determinizer.start is not None
        opening, frontier = pipeline.determinizer.start
        first = Stage(rules, {}, 0, 0.0, [], [Owed(opening, (0.0, None, NO_TOKEN, frontier))])
        if not prefix:
            return cls(pipeline, settings, prefix, [first])
        search = Search(pipeline, settings, Target(pack(prefix, pipeline.unit)))
        scores = run_search(pipeline.source, search)
        logprob = float(scores.prefixes[-1])
        shown = quote(prefix[-40:], pipeline.unit)
        impossible = Error(f"the output {shown} has probability zero, so no symbol follows it")
        if logprob == -math.inf:
            raise impossible
        if pool := scores.checkpoint.pool:
            owed = [
                Owed(prefix[pool.position : position], arrival)
                for position, arrivals in pool.arrivals.items()
                for arrival in arrivals
            ]
            first = Stage(rules, {}, pool.position, pool.logprob, [], owed)
        belief = cls(pipeline, settings, prefix, [], scores.checkpoint, logprob)
        # The search had a draft, which keeps a light path that the prefix needs. Widening finds it.
        wider, enough = settings, math.log(0.98)
        try:
            while True:
                stages = _read(replace(first, rules=replace(rules, settings=wider)), prefix)
                if wider.exact or stages[-1].logprob > logprob + enough:
                    break
                wider, enough = wider.wider(), math.log(0.5)
        except Crowded:
            return belief
        if stages[-1].logprob == -math.inf:  # a merge had lent it some mass
            raise impossible
        belief._stages = [replace(stages[-1], rules=rules)]
        return belief

    @classmethod
    def given(cls, pipeline: Pipeline, output: String, arrival: Arrival) -> "Belief":
        """For a finite-state source that is known to stand at `arrival`, after `output`."""
        here, settings = len(output), Settings(0)
        stage = Stage(_rules(pipeline, settings, 0.0), {}, here, 0.0, [], [Owed((), arrival)])
        resume = Checkpoint(Pool(here, 0.0, {here: [arrival]}))
        return cls(pipeline, settings, output, [stage], resume)

    @property
    def posterior(self) -> Stage | None:
        """Straight from `after`, the tokens that may have written the prefix's last symbol."""
        return self._stages[-1] if self._stages else None

    def bounds(self) -> tuple[dict[Label, float], float]:
        """A weight for each next symbol, and the slack: all that refining can add to them.

        Raises:
            Error: Nothing follows.
        """
        if self._bounds is None:
            try:
                weights, slack = self._sum() if self._stages else (self._search(), 0.0)
            except Crowded:
                self._stages = []
                return self.bounds()
            total = sum(weights.values())
            if not total + slack:
                shown = quote(self.output[-40:], self.pipeline.unit)
                raise Error(f"after {shown} the model neither writes another symbol nor ends")
            self._bounds = weights, slack if slack > NEGLIGIBLE * total else 0.0
        return self._bounds

    def advance(self, symbol: Label) -> "Belief":
        """The belief after a symbol to which `bounds` gave some weight."""
        stages = self._stages
        if stages:
            if stages[-1].settled.waiting:
                with suppress(Crowded):
                    passed = replace(stages[-1], chosen=symbol)
                    if symbol in passed.weights(passed.logprob):
                        stages = [*stages[:-1], passed]
            done = next((i for i, s in enumerate(stages) if s.settled.waiting), len(stages) - 1)
            flights = (flight for stage in stages[done:] for flight in stage.settled.flights)
            known = {flight.context: flight.distribution for flight in flights}
            stages = [*stages[done:], stages[-1].after(symbol, known)]
        return Belief(self.pipeline, self.settings, (*self.output, symbol), stages, self._resume)

    def _sum(self) -> tuple[dict[Label, float], float]:
        assert self._scale is not None
        waiting = [logweight for stage in self._stages for logweight, _ in stage.settled.waiting]
        slack = math.exp(min(reduce(log_add, waiting, -math.inf) - self._scale, 100.0))
        return self._stages[-1].weights(self._scale), slack

    def _search(self) -> dict[Label, float]:
        target = Target(pack(self.output, self.pipeline.unit), following=None)

        def run(thorough: bool) -> Scores:
            search = Search(
                self.pipeline, self.settings, target, resume=self._resume, thorough=thorough
            )
            return run_search(self.pipeline.source, search)

        scores = run(thorough=False)
        scores = scores if scores.following else run(thorough=True)
        if scores.checkpoint.pool:
            self._resume = scores.checkpoint
        scale = float(scores.prefixes[-1]) if self._scale is None else self._scale
        return {symbol: math.exp(logp - scale) for symbol, logp in scores.following.items()}


def refine(beliefs: Iterable[Belief]) -> None:
    """Evaluates the hypotheses that wait in beliefs of one model, all in one call."""
    beliefs = list(beliefs)
    wanted = {context: None for belief in beliefs for context in _wanted(belief._stages)}
    found = dict(beliefs[0].pipeline.source.distributions(wanted))
    for belief in beliefs:
        belief._bounds = None
        try:
            belief._stages = _refined(belief._stages, found, belief.output)
        except Crowded:
            belief._stages = []


def _rules(pipeline: Pipeline, settings: Settings, tail: float) -> Rules:
    branches = Branches(pipeline.determinizer, pipeline.source.vocabulary)
    return Rules(pipeline.source, branches, settings, tail)


def _wanted(stages: list[Stage]) -> list[Context]:
    waiting = [entry for stage in stages for entry in stage.settled.waiting]
    waiting.sort(key=lambda entry: -entry[0])
    heaviest = waiting[: stages[0].rules.source.batch_size]
    return [context for logweight, context in heaviest if logweight > waiting[0][0] + _RIDERS]


def _refined(
    stages: list[Stage], found: dict[Context, Distribution], output: String
) -> list[Stage]:
    """New weight can push below the threshold a hypothesis that has since written the output."""
    rules, least = stages[-1].rules, stages[-1].logprob + math.log(0.5)
    wider, known = rules, {**stages[-1].known, **found}
    while True:
        again = _replay(replace(stages[0].knowing(known), rules=wider), output)
        if again[-1].logprob > least or wider.settings.exact:
            return [*again[:-1], replace(again[-1], rules=rules)]
        wider, least = replace(wider, settings=wider.settings.wider()), -math.inf


def _replay(first: Stage, output: String) -> list[Stage]:
    """The stages from one that has not been settled to the end of `output`."""
    stages = [first]
    for symbol in output[first.position :]:
        stages[-1].chosen = symbol
        stages.append(replace(stages[-1].after(symbol, first.known), rounds=first.rounds))
    return stages


def _read(first: Stage, output: String) -> list[Stage]:
    """Like `_replay`, with nothing of weight left waiting before the last stage."""
    floor = math.log(max(first.rules.settings.threshold, NEGLIGIBLE))
    while True:
        stages = _replay(first, output)
        waiting = [logweight for stage in stages[:-1] for logweight, _ in stage.settled.waiting]
        if not waiting or reduce(log_add, waiting) < stages[-1].logprob + floor:
            return stages
        found = first.rules.source.distributions(_wanted(stages[:-1]))
        first = first.knowing({**first.known, **dict(found)})
