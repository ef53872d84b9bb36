"""The probability that each of several options comes next, as whole words."""

import math
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fstlm.errors import Error
from fstlm.inference.batching import Steps
from fstlm.inference.boundaries import marked
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.policy import is_large_network
from fstlm.inference.prefix import Prefix
from fstlm.inference.settings import Settings
from fstlm.queries.words import before_word, output_of_word, word_logprobs
from fstlm.strings import WHITESPACE, Text, as_bytes, decode, encode


class Choice(NamedTuple):
    option: str
    probability: float
    share: float


def choose_among(
    pipeline: Pipeline, settings: Settings, options: Sequence[bytes], text: Text, *, raw: bool
) -> Steps[list[Choice]]:
    """Scores each option. Its probability excludes the longer options that start with it."""
    if pipeline.unit != "byte":
        raise Error("options are text, and this model writes named symbols; use match_logprob")
    before = as_bytes(text)
    if raw:
        before = before or b" " * bool(_continued_prompt(pipeline)[-1:].strip())
        prefix = yield from before_word(
            pipeline, settings, before, raw=True, boundary="punctuation"
        )
        outputs = [output_of_word(pipeline, before, option.strip()) for option in options]
        require_distinct(options, outputs)
        words = [marked(output)[0] for output in outputs]
    else:
        require_distinct(options, outputs := [option.rstrip() for option in options])
        _warn_if_no_space(pipeline, before or _continued_prompt(pipeline), outputs)
        start, _ = marked(before)
        words = [marked(before + output)[0][len(start) :] for output in outputs]
        prefix = yield from Prefix(pipeline.ending_words_at("punctuation"), settings, start).find()
    logs = yield from word_logprobs(prefix, words)
    own: dict[bytes, float] = {}
    for word in sorted(words, key=len, reverse=True):
        longer = [own[x] for x in own if x.startswith(word) and x[len(word)] in WHITESPACE]
        taken = math.fsum(math.exp(x - logs[word]) for x in longer if x > -math.inf)
        own[word] = logs[word] + math.log1p(-taken) if taken < 1 else -math.inf
    total = float(np.logaddexp.reduce(list(own.values())))
    if never := [option for option, x in zip(options, words, strict=True) if logs[x] == -math.inf]:
        way_out = "; give what the grammar writes, or pass raw=True" * (
            pipeline.has_grammar and not raw
        )
        message = f"the model never writes the option {decode(never[0])!r:.60} there{way_out}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    return [
        Choice(decode(option), math.exp(own[word]), math.exp(own[word] - total))
        for option, word in zip(options, words, strict=True)
    ]


def require_distinct(options: Sequence[bytes], outputs: Sequence[bytes]) -> None:
    seen: dict[bytes, bytes] = {}
    if not options:
        raise Error("there is no option to choose from; give at least one")
    for option, output in zip(options, outputs, strict=True):
        if not output:
            raise Error(f"the option {decode(option)!r:.60} writes nothing; leave it out")
        if output in seen:
            raise Error(
                f"the options {decode(seen[output])!r:.60} and {decode(option)!r:.60} are one "
                "output; leave one out"
            )
        seen[output] = option


def _continued_prompt(pipeline: Pipeline) -> bytes:
    """Returns the prompt if the output continues it as running text, and otherwise nothing.

    A chat, token ids and an encoder's input are not continued in that way.
    """
    source = pipeline.source
    return encode(source.prompt) if type(source.prompt) is str and not source.dummy_prefix else b""


def _warn_if_no_space(pipeline: Pipeline, before: bytes, outputs: Sequence[bytes]) -> None:
    """Warns if an option that looks like a new word follows the prefix with no space.

    It warns only if the model has a token for the word's start with a space before it.
    """
    tokens = pipeline.source.vocabulary.data if is_large_network(pipeline.source) else ()
    for output in outputs if before[-1:].isalnum() or before.endswith((b":", b"?")) else ():
        if output[:1].isalnum() and b" " + output[:3] in tokens:
            warnings.warn(
                f"no space comes between the prefix and the option {decode(output)!r:.60}; if it "
                "is a new word, start it with a space, or pass raw=True",
                RuntimeWarning,
                stacklevel=1,
            )
            return
