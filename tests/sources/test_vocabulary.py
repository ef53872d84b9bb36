"""Cutting bytes into tokens, against every sequence of tokens."""

import random

import pytest

from fstlm.sources.vocabulary import Vocabulary


@pytest.mark.parametrize("unit", ["byte", "token"])
@pytest.mark.parametrize("seed", range(10))
def test_segment_and_reach_go_as_far_as_any_tokens_do(seed, unit):
    generator = random.Random(seed)
    data = [bytes(generator.choices(b"ab", k=generator.randrange(5))) for _ in range(7)]
    vocabulary = Vocabulary(list("gfedcba"), data, unit)
    for _ in range(20):
        text, spelled = bytes(generator.choices(b"ab", k=9)), {b""}
        for _ in text:
            spelled |= {x + y for x in spelled for y in data if text.startswith(x + y)}
        assert vocabulary.spell(vocabulary.segment(text)) == max(spelled, key=len)
        begun = (x + y[:k] for x in spelled for y in data for k in range(5))
        assert vocabulary.reach(text) == max(len(x) for x in begun if text.startswith(x))
