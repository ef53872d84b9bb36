"""The query methods of `LanguageModel`, which check their arguments and build the tables."""

import math
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from fstlm.automata.patterns import FollowedBy, Pattern
from fstlm.errors import Error, whole_number
from fstlm.inference.averaging import plan_runs
from fstlm.inference.batching import finish
from fstlm.inference.boundaries import Boundary
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.prefix import Prefix
from fstlm.inference.settings import Settings
from fstlm.queries import entropy, posterior
from fstlm.queries.best_matches import best_matches
from fstlm.queries.choices import Choice, choose_among
from fstlm.queries.match_tree import MatchTree
from fstlm.queries.matches import Matches
from fstlm.queries.sampled_matches import draw_matches, estimate_logprob
from fstlm.queries.words import before_word
from fstlm.strings import Output, Text, as_bytes, as_string, decode, pack

if TYPE_CHECKING:
    import pandas as pd

_NOISY = 0.1  # a relative standard error that is worth a warning


def word_entropy(
    pipeline: Pipeline,
    settings: Settings,
    prefix: Text,
    raw: bool,
    samples: int | None,
    seed: int | None,
    boundary: Boundary,
) -> entropy.Entropy:
    count = None if samples is None else whole_number("samples", samples, least=2)
    source = pipeline.source
    seed = int(_generator(None).integers(1 << 62)) if seed is None else seed
    before = finish(source, before_word(pipeline, settings, prefix, raw=raw, boundary=boundary))
    return finish(source, entropy.word_entropy(before, count, whole_number("seed", seed, least=0)))


def top_sources(
    pipeline: Pipeline, settings: Settings, output: Text, top: int, end: bool, tokens: bool
) -> "pd.DataFrame":
    string, top = as_string(output, pipeline.unit), whole_number("top", top, least=1)
    rows = posterior.top_sources(pipeline, settings, string, top, end=end, tokens=tokens)
    return _table(rows, *posterior.SourceString._fields).astype({"ends": bool})


def match_logprob(
    pipeline: Pipeline,
    settings: Settings,
    pattern: Any,
    prefix: Text,
    followed_by: FollowedBy,
    max_error: float | None,
) -> float:
    reader = Pattern(pattern, followed_by, pipeline.unit)
    error = None if max_error is None else plan_runs(Settings(), None, max_error)[0].max_error
    if error is None or _is_exact(pipeline, settings):
        return logprob_of_pattern(pipeline, settings, reader, prefix)
    tree = MatchTree(pipeline, settings, as_string(prefix, pipeline.unit), reader)
    return min(estimate_logprob(tree, error, _generator(settings.seed or 0)), 0.0)


def logprob_of_pattern(
    pipeline: Pipeline, settings: Settings, reader: Pattern, prefix: Text
) -> float:
    found = Matches(_before(pipeline, settings, prefix), reader, _generator(settings.seed or 0))
    if found.error > _NOISY:
        warnings.warn(
            f"the match's probability has a standard error of about {found.error:.0%}; raise "
            "max_hypotheses, narrow the pattern, or use match_logprob with max_error",
            RuntimeWarning,
            stacklevel=1,
        )
    return min(found.logprob, 0.0)


def sample_matches(
    pipeline: Pipeline,
    settings: Settings,
    pattern: Any,
    prefix: Text,
    count: int,
    followed_by: FollowedBy,
    seed: int | None,
) -> list[Output]:
    count, generator = whole_number("count", count, least=1), _generator(seed)
    reader, output = Pattern(pattern, followed_by, pipeline.unit), as_string(prefix, pipeline.unit)
    if _is_exact(pipeline, settings):
        matches = Matches(_before(pipeline, settings, output), reader, generator).sample(count)
    else:
        matches = draw_matches(MatchTree(pipeline, settings, output, reader), count, generator)
    return [pack((*output, *match), pipeline.unit) for match in matches]


def top_matches(
    pipeline: Pipeline,
    settings: Settings,
    pattern: Any,
    prefix: Text,
    top: int,
    followed_by: FollowedBy,
) -> "pd.DataFrame":
    top, unit = whole_number("top", top, least=1), pipeline.unit
    tree = MatchTree(
        pipeline, settings, as_string(prefix, unit), Pattern(pattern, followed_by, unit)
    )
    found = [(pack(match, unit), math.exp(min(x, 0.0))) for match, x in best_matches(tree, top)]
    rows = [(decode(match) if isinstance(match, bytes) else match, p) for match, p in found]
    return _table(rows, "match", "probability")


def choices(
    pipeline: Pipeline, settings: Settings, options: Any, prefix: Text, raw: bool
) -> "pd.DataFrame":
    if isinstance(options, str | bytes) or not isinstance(options, Iterable):
        raise Error(f"options={options!r:.60} must be a list of texts, and the prefix comes second")
    steps = choose_among(pipeline, settings, list(map(as_bytes, options)), prefix, raw=raw)
    return _table(finish(pipeline.source, steps), *Choice._fields)


def _is_exact(pipeline: Pipeline, settings: Settings) -> bool:
    return pipeline.source.finite_state or settings.exact


def _before(pipeline: Pipeline, settings: Settings, prefix: Text) -> Prefix:
    output = as_string(prefix, pipeline.unit)
    return finish(pipeline.source, Prefix(pipeline, settings, output).find())


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else whole_number("seed", seed, least=0))


def _table(rows: list[Any], *columns: str) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=list(columns), dtype=object).astype({"probability": float})
