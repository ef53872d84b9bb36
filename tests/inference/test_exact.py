"""Finite-state sources against forward algorithms, on targets too long to enumerate."""

import math
import random

import numpy as np
import pynini
import pytest
from pynini.lib import byte

import fstlm
from fstlm import EOS, grammars
from tests.conftest import starve
from tests.inference import forward as oracle
from tests.inference.forward_models import bigram_model, dna_model

# Model-written.
TEXTS = [
    b"\"We can't stay,\" she said (twice) -- it's 3:15, and they're gonna close at 4.",
    "The café's owners, Mr. and Mrs. Ito, sold 1,200 cups... a record; who knew?".encode(),
]
BIGRAM = oracle.byte_bigram(TEXTS)


def close(expected):
    return pytest.approx(expected, abs=1e-9, rel=0)


@pytest.fixture(params=["roomy", "starved"])
def caches(request, monkeypatch):
    if request.param == "starved":
        starve(monkeypatch)
    return request.param


def test_a_long_protein(caches):
    table = oracle.random_dna_model(5)
    length = 2000 if caches == "roomy" else 100
    protein = "".join(random.Random(0).choices("ACDEFGHIKLMNPQRSTVWY*", k=length))
    lm = dna_model(table, 5) >> grammars.translate()
    assert lm.prefix_logprob(protein) == close(oracle.protein_logprob(table, 5, protein))


@pytest.fixture(scope="module")
def treebank_fst():
    return grammars.treebank().to_pynini()


@pytest.mark.parametrize("text", TEXTS, ids=["quotes", "accents"])
def test_treebank_under_a_byte_bigram(caches, treebank_fst, text):
    lm = bigram_model(BIGRAM) >> grammars.treebank()
    output = lm.transform(text)
    assert lm.logprob(output) == close(oracle.bigram_logprob(BIGRAM, treebank_fst, output))


@pytest.mark.parametrize("seed", range(10))
def test_a_walk_is_reused_only_where_the_target_looks_the_same(caches, seed):
    generator = random.Random(seed)

    def string(low, high):
        return "".join(generator.choices("ab", k=generator.randint(low, high)))

    rule = pynini.cross(string(1, 3), string(0, 3))
    fst = pynini.cdrewrite(rule, string(0, 2), string(1, 3), byte.BYTE.star)
    bigram = oracle.byte_bigram([string(20, 20).encode()])
    lm = bigram_model(bigram) >> fst
    output = lm.transform(string(80, 80))
    assert lm.logprob(output) == close(oracle.bigram_logprob(bigram, fst, output))


def test_a_word_boundary_is_part_of_what_a_walk_sees(caches):
    lm = fstlm.from_function(lambda _: {"a": 0.5, " ": 0.25, "\n": 0.125, EOS: 0.125}, "a \n", 0)
    assert list(lm.surprisal("a a  a   aa a").surprisal_bits) == close([2, 2, 2, 3, 2])


@pytest.mark.parametrize("rare", [1e-100, 1e-200, 1e-300])
def test_a_rare_path_that_wins_in_the_end_does_not_underflow(caches, rare):
    def source(history):
        if history == ("A",):
            return {"A": rare, "!": 0.5, EOS: 0.5}
        return {"a": 1.0} if history else {"a": 0.5, "A": 0.5}

    lm = fstlm.from_function(source, "aA!", memory=1) >> grammars.lowercase()
    steps = lm.symbol_logprobs("a" * 30 + "!")
    assert np.sum(steps) == pytest.approx(29 * math.log(rare) + math.log(0.25), rel=1e-12)
