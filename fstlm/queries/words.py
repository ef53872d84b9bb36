"""The likeliest next words: a search that bounds them, and then the sum that surprisal takes."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import count

from fstlm.automata.determinize import Frontier
from fstlm.compiled.structs import NONE
from fstlm.errors import Error, LimitError
from fstlm.inference.batching import Steps, gather
from fstlm.inference.boundaries import Boundary, marked
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.prefix import MAX_TOKENS, Branch, Impossible, Prefix
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.inference.trie import ROOT
from fstlm.queries.alignment import align
from fstlm.queries.blocks import batched
from fstlm.sources.source import Context, Source
from fstlm.strings import BOUNDARIES, BOUNDARY, END, WHITESPACE, Label, Text, as_bytes, quote

RAREST = 1e-12  # without a floor, a loop that writes nothing would be followed for ever
MAX_BRANCHES = 1_000_000

# A waiting token usually loses over half its mass to punctuation and longer words. Asking for the
# runners-up at once, down to this share of the cutoff, saves passes.
_PREFETCH = 0.6
_CONTEXTS_A_PREFIX = 48  # roughly, with GPT-2
_HEAVY = 0.05  # a context with this share of the prefix's mass is evaluated at the start
_COARSEST = 0.05  # the most to which `coarser` raises a threshold
_SEARCHES = 64  # that run at a time


def before_word(
    pipeline: Pipeline, settings: Settings, text: Text, *, raw: bool, boundary: Boundary
) -> Steps[Prefix]:
    """Searches the output on which the word after `text` is conditioned."""
    if pipeline.unit != "byte" or (raw and pipeline.source.vocabulary.unit != "byte"):
        if pipeline.unit == "byte":
            raise Error("raw=True needs a source of bytes, and this one has tokens; give output")
        raise Error("words need a model of bytes, and this one writes tokens; use next_logprobs")
    data = output = _spaced(as_bytes(text))
    if pipeline.spacing.unspaced and len(pipeline.spacing.text(b" " + data[-5:])) < len(data[-5:]):
        raise Error(
            "this model writes no space after a Chinese or Japanese character, so no word begins "
            "there; use next_logprobs, or surprisal with your words in rows"
        )
    pipeline.warn_if_misread(data.rstrip(), "the prefix", raw=raw)
    if raw:
        pipeline.require_spelling(data.rstrip())
        output = _output_before_word(pipeline, data)
    try:
        shown = marked(output)[0] if boundary == "punctuation" else output
        prefix = Prefix(pipeline.ending_words_at(boundary), settings, shown)
        return (yield from prefix.find(raw=data if raw or not pipeline.has_grammar else None))
    except Impossible:
        if raw:  # whitespace at the end was not checked, since a grammar may change it
            pipeline.require_spelling(data.rstrip(b" "))
        advice = "" if raw else "give what the model writes, as `transform` does, and "
        raise Error(
            f"the output {quote(output[-40:], 'byte')} has probability zero, so no word follows "
            f"it; {advice}check that the model writes whitespace there, as it must before a word"
        ) from None


def side_by_side(source: Source) -> int:
    """Returns how many prefixes to work on at once, so that their contexts fit in the cache."""
    return max(min(source.cache_size // _CONTEXTS_A_PREFIX, source.batch_size // 8), 1)


def output_of_word(pipeline: Pipeline, text: bytes, word: bytes) -> bytes:
    """Returns the output of one or more raw words after a raw text."""
    if not word:
        return word
    output, words = align(pipeline, _spaced(text) + word)
    own = [x for x in words[len(text.split()) :] if x.start < x.end]
    return output[own[0].start : own[-1].end] if own else b""


def _spaced(data: bytes) -> bytes:
    return data + b" " if data and data[-1] not in WHITESPACE else data


def _output_before_word(pipeline: Pipeline, raw: bytes) -> bytes:
    """Returns what a text writes if a word follows, which may differ from its output alone."""
    for word in (b"x", *raw.split()[-3:]):
        try:
            output, words = align(pipeline, raw + word)
        except Error:  # not in the grammar's alphabet
            continue
        if words[-1].start < words[-1].end:
            output = output[: words[-1].start]
            break
    else:
        output = bytes(map(int, pipeline.apply(raw).output))
    return _spaced(output)


def _too_much(limit: str) -> LimitError:
    return LimitError(
        f"the search for next words passes the work limit of {limit}; ask for fewer, keep the "
        "threshold above 0, and check that the model writes whitespace and that the transducer's "
        "delay is bounded"
    )


class _Stem:
    """A node of a `WordTrie`. It holds the branches that have written `text`."""

    __slots__ = ("children", "done", "inside", "mass", "text", "waiting")

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.mass = 0.0  # of all the branches that have written `text`
        self.done = 0.0  # of those that wrote a boundary next
        self.children: dict[Label, _Stem] = {}
        self.inside: list[Branch] = []  # inside a token, so they need no pass
        self.waiting: dict[tuple[Context, Frontier], Branch] = {}  # these need a pass

    def open_mass(self) -> float:
        return sum(branch.mass for branch in self.waiting.values())


class WordTrie:
    """A trie of the outputs after a prefix, up to their first boundary, expanded where likely.

    A word's probability is at least its stem's `done`, and at most that plus the mass that waits on
    the way to it. `too_much` makes the error for a work limit, since the advice depends on the
    caller.
    """

    def __init__(self, prefix: Prefix, too_much: Callable[[str], LimitError] = _too_much) -> None:
        self._prefix, self._root, self._size = prefix, _Stem(b""), 0
        self._too_much = too_much
        for branch in prefix.branches:
            self._insert(self._root, branch)

    def top(self, wanted: int | None) -> Steps[dict[bytes, float]]:
        """Returns the `wanted` likeliest words, or all, and runners-up, with probabilities."""
        for _ in range(MAX_TOKENS):
            cutoff = max(self._cutoff(wanted), RAREST) if wanted else RAREST
            requests, candidates = self._requests(cutoff)
            if not requests:
                return (yield from word_probabilities(self._prefix, candidates))
            yield from self._resolve(self._requests(cutoff * _PREFETCH)[0] or requests)
        raise self._too_much(f"{MAX_TOKENS:,} tokens in a row")

    def begin(self) -> Steps[None]:
        """Evaluates the heavy contexts after which the word's first token is still to come."""
        self._expand(root := self._root)
        yield from self._resolve([(root, x) for x in root.waiting.values() if x.mass > _HEAVY])

    def others(self, words: Iterable[bytes]) -> Iterator[Branch]:
        """Yields branches that hold all the mass of every word but these."""
        self._expand(self._root)
        known, stack = {b"", *words}, [self._root]
        for stem in stack:  # grows as it is read
            stack += stem.children.values()
            yield from stem.inside
            yield from stem.waiting.values()
            if stem.done and stem.text not in known:
                yield Branch(stem.done, self._prefix.source.start, NONE, (*stem.text, END))

    def _insert(self, stem: _Stem, branch: Branch) -> None:
        """Moves a branch down from a stem that has counted it to the stem of its output."""
        self._size += 1
        if self._size > MAX_BRANCHES:
            raise self._too_much(f"{MAX_BRANCHES:,} branches")
        for label in branch.output[len(stem.text) :]:
            if label in BOUNDARIES:
                stem.done += branch.mass
                return
            if label not in stem.children:
                stem.children[label] = _Stem(stem.text + bytes([int(label)]))
            stem = stem.children[label]
            stem.mass += branch.mass
        if branch.node != ROOT:
            stem.inside.append(branch)
            return
        key = branch.context, branch.frontier
        same = stem.waiting.get(key)
        stem.waiting[key] = branch._replace(mass=branch.mass + same.mass) if same else branch

    def _expand(self, stem: _Stem) -> None:
        while stem.inside:
            for part in self._prefix.split(stem.inside.pop()):
                self._insert(stem, part)

    def _cutoff(self, wanted: int) -> float:
        """Estimates the last wanted word's probability; all that waits at a stem is its word."""
        ties = count()
        heap: list[tuple[float, int, _Stem | None]] = [(-1.0, next(ties), self._root)]
        while heap:
            mass, _, stem = heapq.heappop(heap)
            if stem is None:
                wanted -= 1
                if not wanted:
                    return -mass
                continue
            self._expand(stem)
            own = max(stem.done if stem.text else 0.0, stem.open_mass())
            heapq.heappush(heap, (-own, next(ties), None))
            for child in stem.children.values():
                heapq.heappush(heap, (-child.mass, next(ties), child))
        return 0.0

    def _requests(self, cutoff: float) -> tuple[list[tuple[_Stem, Branch]], list[bytes]]:
        """Returns the branches to evaluate next, and the words that may reach `cutoff`."""
        requests, candidates = [], []
        stack = [(self._root, 0.0)]
        while stack:
            stem, skipped = stack.pop()
            self._expand(stem)
            spare = (cutoff / 2 - skipped) / 3  # keeps `skipped` below half of `cutoff`
            for branch in sorted(stem.waiting.values(), key=lambda branch: branch.mass):
                if branch.mass > spare:
                    requests.append((stem, branch))
                else:
                    spare -= branch.mass
                    skipped += branch.mass
            least = (cutoff - skipped) * (1 - 1e-9)  # a stem's mass is rounded unlike its parts'
            if stem.text and stem.done >= least:
                candidates.append(stem.text)
            stack += [(child, skipped) for child in stem.children.values() if child.mass >= least]
        return requests, candidates

    def _resolve(self, requests: list[tuple[_Stem, Branch]]) -> Steps[None]:
        prefix = self._prefix
        contexts = {branch.context: None for _, branch in requests}
        if len(contexts.keys() | prefix.distributions.keys()) > prefix.source.max_live:
            raise self._too_much(f"{prefix.source.max_live:,} contexts")
        yield from prefix.evaluate(contexts)
        for stem, branch in requests:
            for part in prefix.split(stem.waiting.pop((branch.context, branch.frontier))):
                self._insert(stem, part)


def word_probabilities(
    prefix: Prefix, words: Iterable[bytes], coarser: float = 1.0
) -> Steps[dict[bytes, float]]:
    """Returns P(the word, then a boundary | the prefix) for each word, likeliest first."""
    logs = yield from word_logprobs(prefix, words, coarser)
    return {word: math.exp(logs[word]) for word in sorted(logs, key=lambda word: -logs[word])}


def word_logprobs(
    prefix: Prefix, words: Iterable[bytes], coarser: float = 1.0
) -> Steps[dict[bytes, float]]:
    """Returns the logs of `word_probabilities`. `coarser` multiplies the search's threshold."""
    before, listed, settings = as_bytes(prefix.output), sorted(words), prefix.settings
    threshold = max(min(settings.threshold * coarser, _COARSEST), settings.threshold)
    settings = replace(settings, threshold=threshold)
    targets = [Target(before + word, {len(before) + len(word)}) for word in listed]
    found, results = {}, []
    for block in batched(targets, _SEARCHES):
        searches = [Search(prefix.pipeline, settings, x, resume=prefix.checkpoint) for x in block]
        for search in searches:
            search.warns = coarser == 1
        results += yield from gather([search.run() for search in searches])
    for word, target, scores in zip(listed, targets, results, strict=True):
        joint = scores.logprob((len(before) + len(word), BOUNDARY), target)
        found[word] = min(joint - float(scores.prefixes[len(before) - scores.first]), 0.0)
    return found
