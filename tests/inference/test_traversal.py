"""The trie and its traversal, against what their definitions say."""

import math
import random

import pynini
import pytest

import fstlm
from fstlm import EOS, Transducer
from fstlm.inference.search import walker_for
from fstlm.inference.target import Target
from fstlm.inference.traversal import REMAINDER
from fstlm.inference.trie import Trie
from fstlm.model import pipeline_of
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import END


@pytest.mark.parametrize("seed", range(30))
def test_a_node_is_the_range_of_the_tokens_with_its_prefix(seed):
    generator = random.Random(seed)
    data = [bytes(generator.choices(b"abc", k=generator.randrange(5))) for _ in range(seed)]
    vocabulary = Vocabulary(list(map(str, range(seed))), data, "byte")
    words = vocabulary.data
    prefixes = sorted({b"", *(word[:n] for word in words for n in range(len(word) + 1))})
    expected = []
    for prefix in prefixes:
        low = sum(word < prefix for word in words)
        size = sum(other.startswith(prefix) for other in prefixes)
        high = low + sum(word.startswith(prefix) for word in words)
        label = prefix[-1] if prefix else 0
        expected.append((label, len(prefix), size, low, low + words.count(prefix), high))
    assert Trie(vocabulary).nodes.read().tolist() == expected


def uniform(tokens):
    symbols = [*tokens, EOS]
    return fstlm.from_function(lambda _: dict.fromkeys(symbols, 1 / len(symbols)), tokens, memory=0)


def first_walk(lm, target):
    """Its edges, and for each event its quotient and whether the end is in its remainder."""
    pipeline = pipeline_of(lm)
    walker, names = walker_for(pipeline.numbering(), target), pipeline.source.vocabulary.names
    walk = walker.walk(*walker.start().sites())
    precovers = {event: ([], False) for event in walk.events}
    for event, low, high, node in walk.ranges[["event", "low", "high", "node"]].tolist():
        quotient, ends = precovers[walk.events[event]]
        precovers[walk.events[event]] = quotient + names[low:high], ends or node == REMAINDER
    return [names[token] for token in walk.edges["token"]], precovers


def test_the_quotient_and_the_remainder_of_each_prefix():
    lm = (
        uniform(["a", "ab", "abc", "ac", "b", "ba"])
        >> pynini.union(pynini.cross("b", ""), "a", "c").star
    )
    edges, precovers = first_walk(lm, Target(b"ac", following=frozenset([END])))
    assert edges == ["a", "ab", "abc", "ac", "b", "ba"]
    assert precovers == {
        (0, ord("a")): (["a", "ab", "abc", "ac", "ba"], False),
        (1, ord("c")): (["abc", "ac"], False),
    }
    assert first_walk(lm, Target(b"", following=frozenset([END]))) == (
        ["b"],
        {(0, END): ([], True)},
    )


WORDS = {"aaa": "xp", "aab": "xq", "aba": "xr", "abb": "yp", "baa": "yq", "bab": "yr"}


def dictionary():
    """It writes only at a word's end, and every string of three letters is a word."""

    def step(word, letter):
        word += letter.decode()
        return (WORDS.get(word, "zz"), "") if len(word) == 3 else ("", word)

    return Transducer(Transducer.from_step(step, "", alphabet="ab").to_pynini(), alphabet="ab")


@pytest.mark.parametrize(("asked", "edges"), [(None, ["a", "aa", "ab"]), ({2}, ["a", "aa"])])
def test_a_branch_is_left_once_it_cannot_write_what_is_asked(asked, edges):
    lm = uniform(["a", "aa", "aab", "ab", "b", "ba", "bb"]) >> dictionary()
    assert first_walk(lm, Target(b"xp", asked=asked))[0] == edges


def test_trimming_changes_no_result(engine):
    lm = uniform(["a", "aa", "aab", "ab", "b", "ba", "bb"]) >> dictionary()
    texts = ["aaabab", "abbaab", "bbbaba"]
    expected = [lm.logprob(lm.transform(text)) for text in texts]
    assert min(expected) > -math.inf
    assert list(lm.score(texts).logprob_nats) == pytest.approx(expected, abs=1e-12)
