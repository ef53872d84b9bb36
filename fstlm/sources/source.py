"""What the engine asks of a source."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from fstlm.errors import Error
from fstlm.sources.vocabulary import Vocabulary

Distribution: TypeAlias = NDArray[np.floating[Any]]
"""Next-token probabilities in the vocabulary's order, with the end of the string last."""

SMALLEST = 1e-300  # what is possible but rarer gets this, where it would round to zero
CACHED_PROBABILITIES = 12_000_000  # about 240 of GPT-2's distributions
_MAX_CACHED_CONTEXTS = 50_000


class Context:
    """The tokens that a source can see, as a node in a tree. Equal contexts are one object."""

    __slots__ = ("__weakref__", "depth", "digest", "parent", "token")

    def __init__(self, parent: "Context | None", token: int) -> None:
        self.parent, self.token = parent, token
        self.depth: int = parent.depth + 1 if parent else 0
        self.digest: int = hash((parent.digest, token)) if parent else 0  # the same in any process

    def tokens(self, count: int) -> list[int]:
        """The last `count` tokens, or as many as there are."""
        tokens: list[int] = []
        node = self
        while node.parent and len(tokens) < count:
            tokens.append(node.token)
            node = node.parent
        return tokens[::-1]

    def common_suffix(self, other: "Context") -> int:
        """How many tokens the two contexts end with in common."""
        node, length = self, 0
        while node.token == other.token and node.parent and other.parent:
            node, other, length = node.parent, other.parent, length + 1
        return length


class Source(ABC):
    """A language model over the tokens of a vocabulary.

    A context that would grow beyond `window` tokens keeps only its last `overlap`.
    """

    finite_state = False  # few enough contexts recur that they can all be kept
    approximate = False  # its own probabilities come from searches that drop hypotheses
    floored = True  # it raises probabilities to SMALLEST
    batch_size = 0  # contexts worth collecting for one call; 0 if a call has no fixed cost
    max_live = 100_000  # the work limit: hypotheses at one position
    dummy_prefix = False  # a space that the tokens write first is no part of the text
    eos_as_bos = False  # the model has no BOS, so its texts start after an EOS
    revision: str | None = None  # of a checkpoint from the hub
    prompt: Any = None  # what the model is given before every text

    def __init__(
        self, name: str, vocabulary: Vocabulary, window: int | None = None, overlap: int = 0
    ) -> None:
        self.name, self.vocabulary = name, vocabulary
        self.window, self.overlap = window, overlap
        self.start = Context(None, -1)
        self._contexts: WeakValueDictionary[tuple[Context, int], Context] = WeakValueDictionary()
        self._recent: OrderedDict[Context, Distribution] = OrderedDict()

    def extend(self, context: Context, token: int) -> Context:
        """The context once `token` has followed."""
        if context.depth != self.window:
            return self._child(context, token)
        kept = [*context.tokens(self.overlap - 1), token] if self.overlap else []
        context = self.start
        for token in kept:
            context = self._child(context, token)
        return context

    def _child(self, parent: Context, token: int) -> Context:
        child = self._contexts.get((parent, token))
        if child is None:
            child = self._contexts[parent, token] = Context(parent, token)
        return child

    def distributions(self, contexts: Iterable[Context]) -> Iterator[tuple[Context, Distribution]]:
        """The next-token distribution of each context, in any order."""
        missing = []
        for context in contexts:
            if context in self._recent:
                self._recent.move_to_end(context)
                yield context, self._recent[context]
            else:
                missing.append(context)
        room = min(CACHED_PROBABILITIES // (self.vocabulary.eos + 1), _MAX_CACHED_CONTEXTS)
        for context, distribution in self._evaluate(missing):
            self._recent[context] = distribution
            if len(self._recent) > room:
                self._recent.popitem(last=False)
            yield context, distribution

    def forget(self) -> None:
        """Empties the caches, so that a measurement starts cold."""
        self._recent.clear()

    def require_one_spelling(self) -> None:  # noqa: B027
        """Raises if its named tokens do not stand for one text."""

    def complete(self, data: bytes) -> bytes:
        """A raw text as the source would write it, were that all of it."""
        return data

    def tokenize(self, data: bytes) -> list[int]:
        """The tokens that the source would most expect for raw text, as far as it can spell it."""
        if not (self.dummy_prefix and data):
            return self.tokenize_rest(data)
        tokens = self.tokenize_rest(b" " + data)
        if len(self.text(tokens)) == len(data) or data.startswith(b" "):
            return tokens
        return max(tokens, self.tokenize_rest(data), key=lambda found: len(self.text(found)))

    def tokenize_rest(self, data: bytes) -> list[int]:
        """Like `tokenize` for the rest of a text that has begun, so with no dummy prefix."""
        return self.vocabulary.segment(data)

    def text(self, tokens: Iterable[int]) -> bytes:
        """The raw text that tokens write from the start."""
        return self.vocabulary.spell(tokens).removeprefix(b" " if self.dummy_prefix else b"")

    def with_prompt(self, prompt: Any) -> "Source":
        """The same weights and vocabulary after another prompt."""
        raise Error(f"{self.name} takes no prompt; only Hugging Face models do")

    @abstractmethod
    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]: ...
