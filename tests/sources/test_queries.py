"""Masses of token ranges, against sums of known probabilities."""

import math
import random

import numpy as np
import pytest

import fstlm
from fstlm.model import pipeline_of
from fstlm.sources import source as sources
from fstlm.sources.source import Queries

SYMBOLS = [f"{i:03}" for i in range(150)]


def probabilities(history):
    """Spread over 200 powers of ten, with some zeros. The end is last."""
    generator = random.Random(str(history))
    weights = [10 ** -generator.uniform(0, 200) * (generator.random() < 0.8) for _ in range(151)]
    return [weight / math.fsum(weights) for weight in weights]


def function_source():
    def fn(history):
        return dict(zip([*SYMBOLS, fstlm.EOS], probabilities(history), strict=True))

    return pipeline_of(fstlm.from_function(fn, SYMBOLS)).source


def random_queries(contexts, width, generator, slots=40):
    """The last context and some slots have no range."""
    ranges = []
    for slot in range(slots):
        context = generator.randrange(max(len(contexts) - 1, 1))
        for _ in range(generator.randrange(4)):
            length = min(generator.choice([1, 1, 2, 17, 70, width // 2, width]), width)
            low = generator.choice([0, width - length, generator.randint(0, width - length)])
            ranges.append((context, low, low + length, slot))
    generator.shuffle(ranges)
    texts = np.array([generator.randrange(3) for _ in contexts])
    return Queries(contexts, texts, *np.array(ranges).T, slots)


def expected_masses(queries, rows):
    terms = [[] for _ in range(queries.size)]
    ranges = zip(queries.context, queries.low, queries.high, queries.slot, strict=True)
    for context, low, high, slot in ranges:
        terms[slot] += rows[context][low:high]
    return [math.log(math.fsum(x)) if any(x) else -math.inf for x in terms]


@pytest.mark.parametrize("at_once", [1, 400, 1 << 18])
def test_rare_ranges_keep_their_relative_accuracy(at_once, engine, monkeypatch):
    monkeypatch.setattr(sources, "_SUMMED_AT_ONCE", at_once)
    source = function_source()
    contexts = [source.extend(source.start, token) for token in range(7)]
    queries = random_queries(contexts, 151, random.Random(0))
    expected = expected_masses(queries, [probabilities((name,)) for name in SYMBOLS[:7]])
    assert list(source.log_masses(queries)) == pytest.approx(expected, abs=1e-12)


def test_a_context_with_no_range_is_cached():
    source, nothing = function_source(), np.zeros(0, np.int64)
    assert not source.is_cached(source.start)
    queries = Queries([source.start], np.zeros(1, np.int64), *[nothing] * 4, 1)
    assert list(source.log_masses(queries)) == [-math.inf]
    assert source.is_cached(source.start)


@pytest.mark.parametrize("count", [0, 3, 500])
def test_top_tokens_are_possible_and_best_first(count):
    source, row = function_source(), probabilities(())
    expected = sorted((t for t in range(20, 151) if row[t]), key=lambda t: -row[t])[:count]
    tokens, logs = source.top_tokens(source.start, 20, 151, count)
    assert list(tokens) == expected
    assert list(logs) == pytest.approx([math.log(row[t]) for t in expected])
