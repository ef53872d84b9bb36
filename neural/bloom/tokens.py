"""Texts as a source's tokens, and where those repeat."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from tqdm import tqdm

from fstlm.errors import Error
from fstlm.model import LanguageModel, pipeline_of
from fstlm.sources.source import Context, Distribution, Source
from fstlm.strings import common_prefix, decode, encode

T = TypeVar("T")


class SpellingError(Error):
    """The tokens cannot spell a text. The commands catch it, to suggest their own options."""


def source_of(lm: LanguageModel) -> Source:
    if not isinstance(lm, LanguageModel):
        raise Error(
            f"expected a model from fstlm.load, not the {type(lm).__name__} given; open one in "
            "memory with fstlm.load(model, tokenizer)"
        )
    return pipeline_of(lm).source


def tokenize(source: Source, text: str, way_out: str = "remove that") -> list[int]:
    data = source.complete(encode(text))
    tokens = source.tokenize(data)
    if (spelled := source.text(tokens)) != data:
        rest = decode(data[len(spelled) :])
        raise SpellingError(
            f"the tokens of {source.name!r} cannot spell {rest[:20]!r} in {text[:80]!r}; {way_out}"
        )
    return tokens


def tokenize_all(
    source: Source, texts: str | Iterable[str], way_out: str = "remove that"
) -> list[list[int]]:
    given = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, str) else [texts]
    if hasattr(texts, "columns") or not all(isinstance(text, str) for text in given):
        raise Error(f"expected a str or a list of them, not {texts!r:.60}")
    if not any(given):
        raise Error("there is no text; give at least one that is not empty")
    return [tokenize(source, str(text), way_out) for text in given]


class Repeat(NamedTuple):
    query: int  # a token's position
    key: int  # an earlier position of the same token


def repeats(tokens: Sequence[int]) -> list[Repeat]:
    """Each position whose token has come before, with that of its first occurrence."""
    first: dict[int, int] = {}
    return [Repeat(at, first[x]) for at, x in enumerate(tokens) if first.setdefault(x, at) != at]


def slots(repeat: list[int], near_miss: list[int]) -> Repeat | None:
    """Returns where the two sentences first differ, and where `repeat` had that token before.

    Neither position is after the shared start, so a synonym of any length shifts neither.
    """
    query = _shared(repeat, near_miss)
    if query in (len(repeat), len(near_miss)) or repeat[query] not in repeat[:query]:
        return None
    # A piece of the word may be in another word too; the longest match is in the word itself.
    return Repeat(query, max(range(query), key=lambda key: _shared(repeat[key:], repeat[query:])))


def _shared(first: list[int], second: list[int]) -> int:
    return len(common_prefix(tuple(first), tuple(second)))


def predictions(
    source: Source, rows: Sequence[Sequence[int]]
) -> Iterator[tuple[int, int, Distribution]]:
    """Yields each row's number, each position in it, and the distribution there, in any order."""
    places: dict[Context, list[tuple[int, int]]] = {}
    for i, tokens in enumerate(rows):
        context = source.start
        for at, token in enumerate(tokens):
            places.setdefault(context, []).append((i, at))
            context = source.extend(context, token)
    for context, distribution in with_progress(source.distributions(places), len(places)):
        yield from ((i, at, distribution) for i, at in places[context])


def with_progress(steps: Iterable[T], total: int) -> Iterator[T]:
    """Iterates with a progress bar, which appears on a terminal after three seconds."""
    return iter(tqdm(steps, total=total, disable=None, leave=False, delay=3))


def shown(source: Source, token: int) -> str:
    """Returns a token's text for a table. Bytes that are only part of a character are escaped."""
    vocabulary = source.vocabulary
    return vocabulary.data[token].decode("utf-8", "backslashreplace") or vocabulary.names[token]
