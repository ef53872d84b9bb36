"""What the model's questions take and give: checked arguments in, tables out."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fstlm.automata.patterns import FollowedBy, Pattern
from fstlm.errors import whole_number
from fstlm.inference.batching import finish
from fstlm.inference.boundaries import Boundary
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.prefix import Prefix
from fstlm.inference.settings import Settings
from fstlm.queries import entropy, posterior
from fstlm.queries.matches import Matches
from fstlm.queries.words import before_word
from fstlm.strings import Output, Text, as_string, pack

if TYPE_CHECKING:
    import pandas as pd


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
    pipeline: Pipeline, settings: Settings, pattern: Any, prefix: Text, followed_by: FollowedBy
) -> float:
    reader = Pattern(pattern, followed_by, pipeline.unit)
    return logprob_of_pattern(pipeline, settings, reader, prefix)


def logprob_of_pattern(
    pipeline: Pipeline, settings: Settings, reader: Pattern, prefix: Text
) -> float:
    before = _before(pipeline, settings, prefix)
    return min(Matches(before, reader, _generator(settings.seed or 0)).logprob, 0.0)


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
    reader = Pattern(pattern, followed_by, pipeline.unit)
    before = _before(pipeline, settings, prefix)
    matches = Matches(before, reader, generator).sample(count)
    return [pack((*before.output, *match), pipeline.unit) for match in matches]


def _before(pipeline: Pipeline, settings: Settings, prefix: Text) -> Prefix:
    output = as_string(prefix, pipeline.unit)
    return finish(pipeline.source, Prefix(pipeline, settings, output).find())


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else whole_number("seed", seed, least=0))


def _table(rows: list[Any], *columns: str) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(rows, columns=list(columns), dtype=object).astype({"probability": float})
