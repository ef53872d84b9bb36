"""The likeliest next words: a search that bounds them, and then the sum that surprisal takes."""

import heapq
import math
from collections.abc import Iterable, Iterator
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
from fstlm.sources.source import Context, Source
from fstlm.strings import BOUNDARIES, BOUNDARY, END, WHITESPACE, Label, Text, as_bytes, quote

RAREST = 1e-12  # without a floor, a loop that writes nothing would be followed for ever
MAX_BRANCHES = 1_000_000

# A waiting token usually loses over half its mass to punctuation and longer words. Asking for the
# runners-up at once saves passes.
_FORESIGHT = 0.6
_CONTEXTS_A_PREFIX = 48  # about, with GPT-2
_HEAVY = 0.05  # of the prefix's mass
_COARSEST = 0.05
_SEARCHES = 64  # at a time


def before_word(
    pipeline: Pipeline, settings: Settings, text: Text, *, raw: bool, boundary: Boundary
) -> Steps[Prefix]:
    """The output that a word after `text` is conditioned on."""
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
        if raw:  # whitespace at the end was let pass, since a grammar may change it
            pipeline.require_spelling(data.rstrip(b" "))
        advice = "" if raw else "give what the model writes, as `transform` does, and "
        raise Error(
            f"the output {quote(output[-40:], 'byte')} has probability zero, so no word follows "
            f"it; {advice}check that the model writes whitespace there, as it must before a word"
        ) from None


def side_by_side(source: Source) -> int:
    """How many prefixes to work on at once: as many as the source's cache holds the words of."""
    return max(min(source.cache_size // _CONTEXTS_A_PREFIX, source.batch_size // 8), 1)


def output_of_word(pipeline: Pipeline, text: bytes, word: bytes) -> bytes:
    """What a raw word, or several, write after a raw text."""
    if not word:
        return word
    output, words = align(pipeline, _spaced(text) + word)
    own = [x for x in words[len(text.split()) :] if x.start < x.end]
    return output[own[0].start : own[-1].end] if own else b""


def _spaced(data: bytes) -> bytes:
    return data + b" " if data and data[-1] not in WHITESPACE else data


def _output_before_word(pipeline: Pipeline, raw: bytes) -> bytes:
    """What a text writes if a word follows, which need not be what it writes if it ends."""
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


class _Stem:
    """The branches that have written some of a word."""

    __slots__ = ("children", "done", "inside", "mass", "text", "waiting")

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.mass = 0.0  # of all that has come here
        self.done = 0.0  # of those that wrote a boundary next
        self.children: dict[Label, _Stem] = {}
        self.inside: list[Branch] = []  # can go on without the source
        self.waiting: dict[tuple[Context, Frontier], Branch] = {}  # need it

    def open_mass(self) -> float:
        return sum(branch.mass for branch in self.waiting.values())


class WordTrie:
    """The output after a prefix, as far as its first boundary, unfolded where it is heavy.

    A word's probability is at least its stem's `done`, and at most that plus what waits on the way.
    """

    def __init__(self, prefix: Prefix) -> None:
        self._prefix, self._root, self._size = prefix, _Stem(b""), 0
        for branch in prefix.branches:
            self._file(self._root, branch)

    def top(self, wanted: int | None) -> Steps[dict[bytes, float]]:
        """The likeliest words, or all, with their probabilities; and a few that were close."""
        for _ in range(MAX_TOKENS):
            bar = max(self._bar(wanted), RAREST) if wanted else RAREST
            requests, candidates = self._survey(bar)
            if not requests:
                return (yield from word_probabilities(self._prefix, candidates))
            yield from self._resolve(self._survey(bar * _FORESIGHT)[0] or requests)
        raise self._too_much(f"{MAX_TOKENS:,} tokens in a row")

    def begin(self) -> Steps[None]:
        """Evaluates the heavy contexts after which the word's first token is still to come."""
        self._unfold(root := self._root)
        yield from self._resolve([(root, x) for x in root.waiting.values() if x.mass > _HEAVY])

    def others(self, words: Iterable[bytes]) -> Iterator[Branch]:
        """Branches that hold all of every other word's mass."""
        self._unfold(self._root)
        known, stack = {b"", *words}, [self._root]
        for stem in stack:  # grows as it is read
            stack += stem.children.values()
            yield from stem.inside
            yield from stem.waiting.values()
            if stem.done and stem.text not in known:
                yield Branch(stem.done, self._prefix.source.start, NONE, (*stem.text, END))

    def _file(self, stem: _Stem, branch: Branch) -> None:
        """Takes a branch from a stem that has counted it to the one that it has written."""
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
        twin = stem.waiting.get(key)
        stem.waiting[key] = branch._replace(mass=branch.mass + twin.mass) if twin else branch

    def _unfold(self, stem: _Stem) -> None:
        while stem.inside:
            for part in self._prefix.split(stem.inside.pop()):
                self._file(stem, part)

    def _bar(self, wanted: int) -> float:
        """The probability of the last word wanted, if all that waits at a stem were that word."""
        ties = count()
        heap: list[tuple[float, int, _Stem | None]] = [(-1.0, next(ties), self._root)]
        while heap:
            mass, _, stem = heapq.heappop(heap)
            if stem is None:
                wanted -= 1
                if not wanted:
                    return -mass
                continue
            self._unfold(stem)
            own = max(stem.done if stem.text else 0.0, stem.open_mass())
            heapq.heappush(heap, (-own, next(ties), None))
            for child in stem.children.values():
                heapq.heappush(heap, (-child.mass, next(ties), child))
        return 0.0

    def _survey(self, bar: float) -> tuple[list[tuple[_Stem, Branch]], list[bytes]]:
        """What must be evaluated to tell which words may reach `bar`, and those words."""
        requests, candidates = [], []
        stack = [(self._root, 0.0)]
        while stack:
            stem, doubt = stack.pop()
            self._unfold(stem)
            spare = (bar / 2 - doubt) / 3  # so that the doubt stays below half the bar
            for branch in sorted(stem.waiting.values(), key=lambda branch: branch.mass):
                if branch.mass > spare:
                    requests.append((stem, branch))
                else:
                    spare -= branch.mass
                    doubt += branch.mass
            least = (bar - doubt) * (1 - 1e-9)  # a stem's mass is rounded unlike its parts'
            if stem.text and stem.done >= least:
                candidates.append(stem.text)
            stack += [(child, doubt) for child in stem.children.values() if child.mass >= least]
        return requests, candidates

    def _resolve(self, requests: list[tuple[_Stem, Branch]]) -> Steps[None]:
        prefix = self._prefix
        contexts = {branch.context: None for _, branch in requests}
        if len(contexts.keys() | prefix.distributions.keys()) > prefix.source.max_live:
            raise self._too_much(f"{prefix.source.max_live:,} contexts")
        yield from prefix.evaluate(contexts)
        for stem, branch in requests:
            for part in prefix.split(stem.waiting.pop((branch.context, branch.frontier))):
                self._file(stem, part)

    def _too_much(self, limit: str) -> LimitError:
        return LimitError(
            f"the search for next words passes the work limit of {limit}; ask for fewer, keep the "
            "threshold above 0, and check that the model writes whitespace and that the "
            "transducer's delay is bounded"
        )


def word_probabilities(
    prefix: Prefix, words: Iterable[bytes], coarser: float = 1.0
) -> Steps[dict[bytes, float]]:
    """P(the word, then a boundary | the prefix) for each, likeliest first."""
    logs = yield from word_logprobs(prefix, words, coarser)
    return {word: math.exp(logs[word]) for word in sorted(logs, key=lambda word: -logs[word])}


def word_logprobs(
    prefix: Prefix, words: Iterable[bytes], coarser: float = 1.0
) -> Steps[dict[bytes, float]]:
    """`coarser` multiplies the search's threshold."""
    before, listed, settings = as_bytes(prefix.output), sorted(words), prefix.settings
    threshold = max(min(settings.threshold * coarser, _COARSEST), settings.threshold)
    settings = replace(settings, threshold=threshold)
    targets = [Target(before + word, {len(before) + len(word)}) for word in listed]
    found, results = {}, []
    for low in range(0, len(targets), _SEARCHES):
        searches = [
            Search(prefix.pipeline, settings, target, resume=prefix.checkpoint)
            for target in targets[low : low + _SEARCHES]
        ]
        for search in searches:
            search.warns = coarser == 1
        results += yield from gather([search.run() for search in searches])
    for word, target, scores in zip(listed, targets, results, strict=True):
        joint = scores.logprob((len(before) + len(word), BOUNDARY), target)
        found[word] = min(joint - float(scores.prefixes[len(before) - scores.first]), 0.0)
    return found
