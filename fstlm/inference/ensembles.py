"""Several models as one source, whose tokens are their output symbols."""

import warnings
from abc import abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.machine import Machine
from fstlm.errors import Error
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.scores import Checkpoint
from fstlm.inference.settings import Settings
from fstlm.inference.stretches import Stretch, Weights, weigh
from fstlm.sources.edits import Edit
from fstlm.sources.ngram import byte_vocabulary
from fstlm.sources.source import SMALLEST, Context, Distribution, Source
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import END, Label, Output, encode, pack, quote


class Component(NamedTuple):
    pipeline: Pipeline
    settings: Settings
    weight: float


class _Bookmark(NamedTuple):
    """Where each component's search can resume, for any output that starts with this one."""

    output: Output
    checkpoints: list[Checkpoint | None]
    possible: bool


class CombinedSource(Source):
    """Models combined into one source. A chain of contexts costs each component one search."""

    batch_size = 256
    max_live = 4096
    floored = False  # it warns by itself
    kind: str

    def __init__(self, components: Sequence[Component]) -> None:
        self._components = [c._replace(settings=replace(c.settings, seed=None)) for c in components]
        pipelines = [component.pipeline for component in components]
        names = ", ".join(pipeline.source.name for pipeline in pipelines)
        alphabet = self._alphabet([_output_alphabet(pipeline) for pipeline in pipelines])
        super().__init__(f"the {self.kind} of ({names})", _vocabulary(alphabet, pipelines))
        self.approximate = any(
            pipeline.source.approximate or not (pipeline.source.finite_state or settings.exact)
            for pipeline, settings, _ in components
        )
        self.locks += tuple({lock for pipeline in pipelines for lock in pipeline.source.locks})
        self.eos_as_bos = any(pipeline.source.eos_as_bos for pipeline in pipelines)
        self.unknown = pipelines[0].source.unknown
        self._labels = [*(spelling[0] for spelling in self.vocabulary.spellings), END]
        self._tokens = {label: token for token, label in enumerate(self._labels)}
        self._weights = np.array([[component.weight] for component in components])
        self._bookmarks: WeakKeyDictionary[Context, _Bookmark] = WeakKeyDictionary()
        # Raw text becomes named tokens as the first model that has such tokens would have it.
        self._tokenizer = next(iter(_token_sources(pipelines)), None)
        if self._tokenizer:
            self.spacing = self._tokenizer.spacing

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_bookmarks": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._bookmarks = WeakKeyDictionary()

    def placement(self) -> tuple[str | None, str | None]:
        found = zip(*(p.source.placement() for p, _, _ in self._components), strict=True)
        device, dtype = (", ".join(dict.fromkeys(filter(None, kind))) or None for kind in found)
        return device, dtype

    @abstractmethod
    def _alphabet(self, alphabets: list[set[Label]]) -> set[Label]: ...

    @abstractmethod
    def _combine(self, logs: NDArray[np.float64]) -> NDArray[np.float64]:
        """Each token's log weight, from a row of `Weights` for each component."""

    def with_prompt(self, prompt: Any) -> "CombinedSource":
        source = type(self)(
            [c._replace(pipeline=c.pipeline.with_prompt(prompt)) for c in self._components]
        )
        source.prompt = copy(prompt)
        return source

    def forget(self) -> None:
        super().forget()
        self._bookmarks.clear()
        for component in self._components:
            component.pipeline.source.forget()

    def fingerprint(self) -> Hashable:
        found = tuple(component.pipeline.source.fingerprint() for component in self._components)
        return found if any(found) else None

    def require_one_spelling(self) -> None:
        spelled = dict(zip(self.vocabulary.names, self.vocabulary.data, strict=True))
        for source in _token_sources(component.pipeline for component in self._components):
            source.require_one_spelling()
            own = zip(source.vocabulary.names, source.vocabulary.data, strict=True)
            name = next((name for name, data in own if spelled.get(name, data) != data), None)
            if name is not None or source.spacing != self.spacing:
                what = "the dummy prefix" if name is None else f"the bytes of {name!r:.60}"
                raise Error(
                    f"the models in {self.name} disagree on {what}, so its tokens spell no one "
                    "text; combine models of bytes instead"
                )

    def complete(self, data: bytes) -> bytes:
        """Completes the text only if every model would do so alike, as models of words do."""
        pipelines = [component.pipeline for component in self._components]
        texts = {p.source.complete(data) if p.transducer is None else data for p in pipelines}
        return texts.pop() if len(texts) == 1 else data

    def edits(self, data: bytes) -> list[Edit]:
        """Returns the models' edits if they all make the same ones, and otherwise none."""
        first, *others = (
            p.source.edits(data) if p.transducer is None else [] for p, _, _ in self._components
        )
        return first if all(edits == first for edits in others) else []

    def reading(self, data: bytes) -> bytes:
        """Returns the text as read by the first model whose tokenizer changes it."""
        for pipeline, _, _ in self._components:
            if pipeline.misreading(data, "", raw=False):
                return pipeline.source.reading(data)
        return data

    def tokenize(self, data: bytes) -> list[int]:
        if self._tokenizer is None:
            return super().tokenize(data)
        names = [self._tokenizer.vocabulary.names[t] for t in self._tokenizer.tokenize(data)]
        if all(name in self._tokens for name in names):
            tokens = [self._tokens[name] for name in names]
            return max(tokens, super().tokenize(data), key=lambda found: len(self.text(found)))
        return super().tokenize(data)

    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]:
        waiting = set(contexts)
        chains = list(self._chains(contexts))
        outputs = [self._output(bookmark, chain) for bookmark, chain in chains]
        found = []
        for index, (pipeline, settings, _) in enumerate(self._components):
            stretches = [
                Stretch(output, len(bookmark.output), bookmark.checkpoints[index])
                for (bookmark, _), output in zip(chains, outputs, strict=True)
            ]
            found.append(weigh(pipeline, settings, stretches))
        for (bookmark, chain), output, *results in zip(chains, outputs, *found, strict=True):
            possible = bookmark.possible
            for step, context in enumerate(chain):
                weights = [rows[step] for rows, _ in results]
                distribution = self._distribution(weights, output[: context.depth], possible)
                if context in waiting:
                    waiting.remove(context)
                    yield context, distribution
                if step + 1 < len(chain):
                    possible = self._can_take(distribution[chain[step + 1].token]) and possible
            self._bookmarks[chain[-1]] = _Bookmark(output, [end for _, end in results], possible)

    def _chains(self, contexts: list[Context]) -> Iterator[tuple[_Bookmark, list[Context]]]:
        """Yields chains of contexts that cover `contexts`, each with the bookmark it starts at."""
        first = _Bookmark(
            pack((), self.vocabulary.unit), [Checkpoint()] * len(self._components), True
        )
        covered: set[Context] = set()
        for context in sorted(contexts, key=lambda context: -context.depth):
            if context not in covered:
                chain = [context]
                while chain[-1].parent and chain[-1] not in self._bookmarks:
                    chain.append(chain[-1].parent)
                covered.update(chain)
                yield self._bookmarks.get(chain[-1], first), chain[::-1]

    def _output(self, bookmark: _Bookmark, chain: list[Context]) -> Output:
        more = (self._labels[context.token] for context in chain[1:])
        return pack((*bookmark.output, *more), self.vocabulary.unit)

    def _distribution(self, weights: list[Weights], output: Output, possible: bool) -> Distribution:
        """Combines the weights. Looking ahead also asks for impossible contexts, which get EOS."""
        if not possible:
            return np.eye(1, len(self._labels), self.vocabulary.eos).ravel()
        logs = self._combine(
            np.array([[row.get(label, -np.inf) for label in self._labels] for row in weights])
        )
        if logs.max() == -np.inf:
            shown = quote(output[-40:], self.vocabulary.unit)
            raise Error(
                f"after {shown} the models agree on no next symbol, nor on the end, so {self.name} "
                "has no distribution there; first mix one of them with a model that allows more"
            )
        probabilities = np.exp(logs - np.logaddexp.reduce(logs))
        return np.where(logs > -np.inf, np.maximum(probabilities, SMALLEST), 0.0)

    def _can_take(self, probability: float) -> bool:
        if probability == SMALLEST:
            warnings.warn(
                f"{self.name} gave a symbol less than the smallest probability that it can hold, "
                f"{SMALLEST:g}, and used that; score this output with each model separately",
                RuntimeWarning,
                stacklevel=1,
            )
        return bool(probability)


class MixtureSource(CombinedSource):
    kind = "mixture"

    def _alphabet(self, alphabets: list[set[Label]]) -> set[Label]:
        return set().union(*alphabets)

    def _combine(self, logs: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.logaddexp.reduce(np.log(self._weights) + logs))


class ProductSource(CombinedSource):
    kind = "product"

    def _alphabet(self, alphabets: list[set[Label]]) -> set[Label]:
        shared = set.intersection(*alphabets)
        if not shared:
            raise Error(
                "the models agree on no symbol, so their product could write nothing; transduce "
                "them to one alphabet first"
            )
        return shared

    def _combine(self, logs: NDArray[np.float64]) -> NDArray[np.float64]:
        # Each prefix's own probability is a common factor, which normalising removes.
        return np.asarray((self._weights * logs).sum(0))


def _output_alphabet(pipeline: Pipeline) -> set[Label]:
    if pipeline.unit == "byte" and not isinstance(pipeline.machine, Machine):
        return set(range(256))
    if (labels := pipeline.machine.output_labels()) is not None:
        return labels
    raise Error(
        f"the tokens that a step function writes after {pipeline.source.name} cannot be listed; "
        "combine the models first, and transduce the result"
    )


def _token_sources(pipelines: Iterable[Pipeline]) -> list[Source]:
    """The sources whose own tokens are the output."""
    return [p.source for p in pipelines if p.unit == "token" and p.transducer is None]


def _vocabulary(alphabet: set[Label], pipelines: Sequence[Pipeline]) -> Vocabulary:
    if pipelines[0].unit == "byte":
        return byte_vocabulary(bytes(map(int, alphabet)), "byte")
    data: dict[str, bytes] = {}
    for source in reversed(_token_sources(pipelines)):
        data.update(zip(source.vocabulary.names, source.vocabulary.data, strict=True))
    names = list(map(str, alphabet))
    return Vocabulary(names, [data.get(name, encode(name)) for name in names], "token")
