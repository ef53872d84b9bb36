"""The interface between the search and a source of next-token probabilities."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import Error
from fstlm.sources.edits import Edit, edited
from fstlm.sources.locks import Lock
from fstlm.sources.spacing import Spacing
from fstlm.sources.vocabulary import Vocabulary

Distribution: TypeAlias = NDArray[np.floating[Any]]
"""Next-token probabilities in the vocabulary's order, with the end of the string last."""

SMALLEST = 1e-300  # the least probability of a possible token, so that none rounds to zero
CACHED_PROBABILITIES = 12_000_000  # about 240 of GPT-2's distributions
MAX_CACHED_CONTEXTS = 50_000
MAX_WINDOW = 8192  # bounds the cache for models that declare far more
_SUMMED_AT_ONCE = 1 << 18  # probabilities, so that they stay in the processor's cache


class Context:
    """The tokens that a source can see, as a node in a tree. Equal contexts are one object."""

    __slots__ = ("__weakref__", "depth", "parent", "token")

    def __init__(self, parent: "Context | None", token: int) -> None:
        self.parent, self.token = parent, token
        self.depth: int = parent.depth + 1 if parent else 0

    def tokens(self, count: int) -> list[int]:
        """The last `count` tokens, or as many as there are."""
        tokens: list[int] = []
        node = self
        while node.parent and len(tokens) < count:
            tokens.append(node.token)
            node = node.parent
        return tokens[::-1]


class Queries(NamedTuple):
    """Sums of next-token probabilities over ranges of tokens, after any number of contexts.

    Attributes:
        contexts: Distinct contexts. One that no range names is only evaluated and cached.
        texts: For each context, a number for the text that it belongs to. It is only a hint for
            batching.
        context: For each range, in any order, an index into `contexts`.
        low: For each range, its first token. The end of the string is the token `vocabulary.eos`.
        high: For each range, one more than its last token. No range is empty.
        slot: The answer that the range adds to. All ranges of a slot have one context. Ranges of
            different slots may nest or overlap.
        size: The number of answers.
    """

    contexts: Sequence[Context]
    texts: NDArray[np.int64]
    context: NDArray[np.int64]
    low: NDArray[np.int64]
    high: NDArray[np.int64]
    slot: NDArray[np.int64]
    size: int


class Source(ABC):
    """A language model over the tokens of a vocabulary.

    A context that would grow beyond `window` tokens keeps only its last `overlap`.
    """

    finite_state = False  # few enough contexts recur that they can all be kept
    approximate = False  # its own probabilities come from searches that drop hypotheses
    floored = True  # it raises probabilities to SMALLEST
    batch_size = 0  # contexts worth collecting for one call; 0 if a call has no fixed cost
    shared_symbols = 4096  # output symbols of different texts that may be searched at once
    spare_contexts = 0  # speculative contexts that are nearly free in a pass that runs anyway
    max_live = 100_000  # the work limit: hypotheses at one position
    spacing = Spacing()
    temperature = 1.0  # divides the log probabilities of its tokens
    eos_as_bos = False  # the model has no BOS, so its texts start after an EOS
    revision: str | None = None  # of a checkpoint from the hub
    unknown: bytes | None = None  # what `edits` puts in place of a word that the model lacks
    prompt: Any = None  # what the model is given before every text

    def __init__(
        self, name: str, vocabulary: Vocabulary, window: int | None = None, overlap: int = 0
    ) -> None:
        self.name, self.vocabulary = name, vocabulary
        self.window, self.overlap = window, overlap
        self.locks: tuple[Lock, ...] = (Lock(),)  # every public call holds them
        self._begin()

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the contexts, whose chains are too deep to pickle."""
        return vars(self) | dict.fromkeys(["start", "_contexts", "_recent", "_cached_for"])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._begin()

    def _begin(self) -> None:
        self.start = Context(None, -1)
        self._contexts: WeakValueDictionary[tuple[Context, int], Context] = WeakValueDictionary()
        self._recent: OrderedDict[Context, Distribution] = OrderedDict()
        self._cached_for: Hashable = None  # the fingerprint when the caches were filled

    @property
    def dummy_prefix(self) -> bool:
        """Whether a space that the tokens write first is no part of the text."""
        return self.spacing.prefix

    def extend(self, context: Context, token: int) -> Context:
        """Returns the context after one more token."""
        if context.depth != self.window:
            return self._child(context, token)
        kept = [*context.tokens(self.overlap - 1), token] if self.overlap else []
        context = self.start
        for token in kept:
            context = self._child(context, token)
        return context

    def successors(self, context: Context, tokens: NDArray[np.int64]) -> list[Context]:
        """Does `extend` for each of several tokens."""
        return [self.extend(context, token) for token in tokens.tolist()]

    def _child(self, parent: Context, token: int) -> Context:
        child = self._contexts.get((parent, token))
        if child is None:
            child = self._contexts[parent, token] = Context(parent, token)
        return child

    def distributions(self, contexts: Iterable[Context]) -> Iterator[tuple[Context, Distribution]]:
        """The next-token distribution of each context, in any order."""
        self._refresh()
        missing = []
        for context in contexts:
            if context in self._recent:
                self._recent.move_to_end(context)
                yield context, self._recent[context]
            else:
                missing.append(context)
        room = self._distributions_kept()
        for context, distribution in self._evaluate(missing):
            self._recent[context] = distribution
            if len(self._recent) > room:
                self._recent.popitem(last=False)
            yield context, distribution

    def log_masses(self, queries: Queries) -> NDArray[np.float64]:
        """The natural log of each slot's probability; -inf for a slot with no range."""
        width = self.vocabulary.eos + 1
        index = {context: i for i, context in enumerate(queries.contexts)}
        masses = np.zeros(queries.size)
        found = self.distributions(queries.contexts)
        while chunk := list(islice(found, max(_SUMMED_AT_ONCE // width, 1))):
            starts = np.full(len(index), -1)
            starts[[index[context] for context, _ in chunk]] = np.arange(len(chunk)) * width
            start = starts[queries.context]
            ranges = np.flatnonzero(start >= 0)
            # reduceat also sums from each range's end to the next one's start, if that is later.
            ranges = ranges[np.argsort(-(start + queries.low)[ranges], kind="stable")]
            bounds = np.stack([queries.low[ranges], queries.high[ranges]], 1) + start[ranges, None]
            flat = np.concatenate([*(row for _, row in chunk), np.zeros(1)])
            np.add.at(masses, queries.slot[ranges], np.add.reduceat(flat, bounds.ravel())[::2])
        with np.errstate(divide="ignore"):
            return np.log(masses)

    @property
    def cache_size(self) -> int:
        """How many contexts it can answer for without evaluating them again."""
        return self._distributions_kept()

    def _distributions_kept(self) -> int:
        return min(CACHED_PROBABILITIES // (self.vocabulary.eos + 1), MAX_CACHED_CONTEXTS)

    def is_cached(self, context: Context) -> bool:
        """Whether the context's masses would need no new evaluation."""
        return context in self._recent

    def top_tokens(
        self, context: Context, low: int, high: int, count: int
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The likeliest tokens `low <= t < high`, best first, and their log probabilities.

        There are at most `count`, and none is impossible.
        """
        ((_, distribution),) = self.distributions([context])
        part = distribution[low:high]
        least = np.partition(part, -count)[-count] if 0 < count < len(part) else 0
        tokens = np.flatnonzero((part >= least) & (part > 0))
        tokens = tokens[np.argsort(-part[tokens], kind="stable")[:count]]
        return tokens + low, np.log(part[tokens], dtype=np.float64)

    def placement(self) -> tuple[str | None, str | None]:
        """The kind of device that a network runs on, and its precision."""
        return None, None

    def fingerprint(self) -> Hashable:
        """Returns a value that changes with the probabilities, as when a network is trained."""
        return None

    def _refresh(self) -> None:
        if (fingerprint := self.fingerprint()) != self._cached_for:
            self.forget()
            self._cached_for = fingerprint

    def forget(self) -> None:
        """Empties the caches, so that a measurement starts cold."""
        self._recent.clear()

    def require_one_spelling(self) -> None:  # noqa: B027
        """Raises if its named tokens do not stand for one text."""

    def complete(self, data: bytes) -> bytes:
        """Returns a raw text as the source would write it, if that were the whole text."""
        return data

    def edits(self, data: bytes) -> list[Edit]:
        """Returns the edits that turn a raw text into the source's own form, which is scored."""
        return []

    def reading(self, data: bytes) -> bytes:
        """The text that its tokenizer's own tokens spell, which may have lost some of `data`."""
        return data

    def tokenize(self, data: bytes) -> list[int]:
        """The tokens that the source would most expect for raw text, as far as it can spell it."""
        if not (self.dummy_prefix and data):
            return self.tokenize_rest(data)
        tokens = self.tokenize_rest(b" " + data)
        if len(self.text(tokens)) == len(data) or data.startswith(b" "):
            return tokens
        return max(tokens, self.tokenize_rest(data), key=lambda found: len(self.text(found)))

    def tokenize_edited(self, raw: bytes, edits: list[Edit]) -> list[int]:
        return self.tokenize(edited(raw, edits))

    def tokenize_rest(self, data: bytes) -> list[int]:
        """Like `tokenize` for the rest of a text that has begun, so with no dummy prefix."""
        return self.vocabulary.segment(data)

    def text(self, tokens: Iterable[int]) -> bytes:
        """The raw text that tokens write from the start."""
        return self.spacing.text(self.vocabulary.spell(tokens))

    def with_prompt(self, prompt: Any) -> "Source":
        """Returns a source with the same weights and vocabulary, after another prompt."""
        raise Error(f"{self.name} takes no prompt; only Hugging Face and GGUF models do")

    @abstractmethod
    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]: ...
