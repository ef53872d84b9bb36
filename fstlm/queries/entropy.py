"""The entropy of the next word, from a few sampled words and the exact entropy of each token.

A sampled word's surprisal is mostly that of its tokens, and the mean of each token's surprisal is
known once its context has been evaluated. So the tokens' surprisals are control variates, and
little is left to chance but which contexts the word passes through.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple
from weakref import WeakKeyDictionary
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from fstlm.automata.determinize import Frontier
from fstlm.errors import LimitError
from fstlm.inference.batching import Steps, finish, gather
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.prefix import MAX_TOKENS, Branch, Prefix, choose
from fstlm.inference.scores import Checkpoint
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.inference.trie import ROOT
from fstlm.queries.blocks import batched
from fstlm.queries.words import RAREST, WordTrie, side_by_side, word_probabilities
from fstlm.sources.source import Context, Distribution
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import BOUNDARIES, END, Output, as_bytes, decode

NETWORK_SAMPLES, CHEAP_SAMPLES = 32, 64
_SAMPLES_A_WORD = 8  # a source that is no network sums one word exactly for this many samples
# Divided by the number of samples, these multiply a network's threshold for a sampled word's other
# spellings. With GPT-2 that adds 0.002 bits. Through a grammar, far more of a word's mass is in
# other spellings.
_COARSER, _COARSER_WITH_GRAMMAR = 1500, 150
# A rare, short token often starts a long word. With GPT-2 the rest of such a word varies by about 5
# bits, against 1 after other tokens, so it is drawn more often. None of this can cause a bias.
_RARE, _SHORT = 7, 4  # bits, and characters
_EMPHASIS = 1.5, 5.0  # for a rare token that is long, and for one that is short
_LENGTHS: WeakKeyDictionary[Vocabulary, NDArray[np.float64]] = WeakKeyDictionary()


class Entropy(NamedTuple):
    """An estimate of an entropy, as `LanguageModel.word_entropy` returns it.

    Attributes:
        bits: The entropy in bits.
        stderr: The standard error that sampling adds to it, in bits.
    """

    bits: float
    stderr: float


def word_entropy(prefix: Prefix, samples: int | None, seed: int) -> Steps[Entropy]:
    """Estimates the next word's entropy; see `LanguageModel.word_entropy`."""
    # With the same draws at every position, a whole text's values would err together.
    generator = np.random.default_rng([seed, crc32(as_bytes(prefix.output))])
    is_cheap, trie = not prefix.source.batch_size, WordTrie(prefix, _too_much)
    samples = samples or (CHEAP_SAMPLES if is_cheap else NETWORK_SAMPLES)
    head: dict[bytes, float] = {}
    if is_cheap or prefix.settings.exact:
        wanted = None if prefix.settings.exact else math.ceil(samples / _SAMPLES_A_WORD)
        head = yield from trie.top(wanted)
    else:
        yield from trie.begin()
    tail = list(trie.others(head))
    sampling = _sampled(prefix, tail, head, 2 * math.ceil(samples / 2), generator)
    no_word, (rest, stderr) = yield from gather([_no_word(prefix), sampling])
    bits = math.fsum(-p * math.log2(p) for p in (*head.values(), *no_word) if 0 < p < 1)
    return Entropy(max(bits + rest, 0.0), stderr)


def entropies_along(
    pipeline: Pipeline, settings: Settings, output: Output, starts: Sequence[int]
) -> Iterator[Entropy]:
    """Yields the word entropy at each of `starts`. Neighbours share the source's passes."""

    def at(start: int, resume: Checkpoint | None) -> Steps[tuple[Entropy, Checkpoint]]:
        prefix = yield from Prefix(pipeline, settings, output[:start]).find(resume=resume)
        return (yield from word_entropy(prefix, None, 0)), prefix.checkpoint

    source, checkpoint = pipeline.source, None
    for block in batched(starts, side_by_side(source)):
        found = finish(source, gather([at(start, checkpoint) for start in block]))
        _, checkpoint = found[-1]
        yield from (entropy for entropy, _ in found)


def _too_much(limit: str) -> LimitError:
    return LimitError(
        f"the next word's entropy passes the work limit of {limit}. If the model writes few "
        "spaces, as in Chinese, ask for the next byte's entropy with rows='characters', or --rows "
        "characters, and the default boundary. Otherwise keep the threshold above 0, and check "
        "that the transducer's delay is bounded"
    )


def _no_word(prefix: Prefix) -> Steps[tuple[float, float]]:
    """Returns the probabilities that the output ends at once, and that whitespace comes.

    The trie holds only part of each, since the rest lies behind tokens that write nothing.
    """
    target = Target(prefix.output, following=BOUNDARIES)
    search = Search(
        prefix.pipeline, prefix.settings, target, resume=prefix.checkpoint, thorough=False
    )
    scores = yield from search.run()
    found = {x: math.exp(logp - scores.prefixes[-1]) for x, logp in scores.following.items()}
    return found.pop(END, 0.0), math.fsum(found.values())


def _sampled(
    prefix: Prefix,
    tail: list[Branch],
    head: dict[bytes, float],
    count: int,
    generator: np.random.Generator,
) -> Steps[tuple[float, float]]:
    """Estimates what the words of `tail` add to the entropy, with the standard error."""
    if math.fsum(branch.mass for branch in tail) < RAREST:
        return 0.0, 0.0
    first = _FirstTokens(prefix, tail)
    # Two draws from each stratum, whose difference shows the variance.
    points = (np.arange(count) // 2 + generator.random(count)) / (count // 2)
    picks = choose(first.masses * first.emphasis, points)
    paths = [first.branch(pick) for pick in picks]
    controls = first.surprisals[picks] + (yield from _complete(prefix, paths, generator))
    words = [bytes(map(int, takewhile(lambda x: x not in BOUNDARIES, x.output))) for x in paths]
    coarser = (_COARSER_WITH_GRAMMAR if prefix.pipeline.has_grammar else _COARSER) / count
    coarser = max(coarser, 1.0) if prefix.source.batch_size else 1.0
    rare = yield from word_probabilities(prefix, set(words) - head.keys() - {b""}, coarser)
    values = np.array([-math.log2(max(rare.get(word, 1.0), math.ulp(0))) for word in words])
    rests = (values - controls) / first.emphasis[picks] * (first.masses @ first.emphasis)
    variance = np.square(rests[::2] - rests[1::2]).sum() / count**2
    return float(first.masses @ first.surprisals + rests.mean()), math.sqrt(variance)


class _FirstTokens:
    """Every token that can finish one of some branches, sorted so that similar ones are adjacent.

    Attributes:
        masses: Each token's probability given the prefix.
        surprisals: Its surprisal in bits, given its context too.
        emphasis: The factor by which it is drawn more often than its mass says.
    """

    def __init__(self, prefix: Prefix, branches: Sequence[Branch]) -> None:
        self._prefix, self._branches = prefix, branches
        parts, tokens = [], []
        totals: dict[Context, float] = {}
        for branch in prefix.branches:
            totals[branch.context] = totals.get(branch.context, 0.0) + branch.mass
        for branch in branches:
            if branch.node == ROOT:
                parts.append(np.array([branch.mass]))
                tokens.append(np.array([-1]))
            else:
                weights = prefix.distributions[branch.context][branch.tokens].astype(np.float64)
                parts.append(weights * (branch.mass / weights.sum()))
                tokens.append(np.arange(branch.tokens.start, branch.tokens.stop))
        owners = np.repeat(np.arange(len(branches)), list(map(len, parts)))
        masses = np.concatenate(parts)
        numbers = np.concatenate(tokens)
        lengths = _lengths(prefix.source.vocabulary)[numbers]
        rarity = -np.log2(masses, out=np.zeros(len(masses)), where=masses > 0)
        emphasis = np.where(rarity < _RARE, 1.0, np.where(lengths > _SHORT, *_EMPHASIS))
        order = np.argsort(emphasis * 1e4 + rarity / 4 - lengths)
        order = order[masses[order] > 0]
        self.masses, self._tokens, self.emphasis = masses[order], numbers[order], emphasis[order]
        self._owners = owners[order]
        given = np.array([totals.get(branch.context, 1.0) for branch in branches])
        self.surprisals = -np.log2(self.masses / given[self._owners])

    def branch(self, index: int) -> Branch:
        branch, token = self._branches[self._owners[index]], int(self._tokens[index])
        return branch if branch.node == ROOT else self._prefix.after(branch, token)


def _lengths(vocabulary: Vocabulary) -> NDArray[np.float64]:
    """Returns each token's length in characters, as a sign of whether it starts a long word.

    A capital, or punctuation at the end, makes a long word likelier, so such tokens count as
    shorter.
    """
    if vocabulary not in _LENGTHS:
        words = [decode(data).strip() for data in vocabulary.data]
        lengths = [
            len(word) - word[:1].isupper() / 2 if word[-1:].isalnum() else 0 for word in words
        ]
        _LENGTHS[vocabulary] = np.array([*lengths, 0], np.float64)
    return _LENGTHS[vocabulary]


def _complete(
    prefix: Prefix, paths: list[Branch], generator: np.random.Generator
) -> Steps[NDArray[np.float64]]:
    """Samples each path to its word's end, and returns its tokens' surprisals less their means."""
    controls, enders = np.zeros(len(paths)), dict[Frontier, NDArray[np.bool_]]()
    for _ in range(MAX_TOKENS):
        live = [index for index, path in enumerate(paths) if BOUNDARIES.isdisjoint(path.output)]
        if not live:
            return controls
        yield from prefix.evaluate(paths[index].context for index in live)
        for index, point in zip(live, generator.random(len(live)), strict=True):
            path = paths[index]
            distribution = prefix.distributions[path.context]
            if path.frontier not in enders:
                enders[path.frontier] = prefix.tokens_that_start_with(BOUNDARIES, path.frontier)
            (token,) = choose(distribution, [point])
            controls[index] += _excess(distribution, enders[path.frontier], token)
            paths[index] = prefix.after(path, token)
    raise _too_much(f"{MAX_TOKENS:,} tokens in one word")


def _excess(distribution: Distribution, is_end: NDArray[np.bool_], token: int) -> float:
    """Returns a token's surprisal less the mean. All tokens that end the word count as one."""
    end, others = float(distribution[is_end].sum(dtype=np.float64)), distribution[~is_end]
    others = others[others > 0]
    mean = -float(others @ np.log2(others)) - (end * math.log2(end) if end else 0.0)
    return -math.log2(end if is_end[token] else distribution[token]) - mean
