"""Inputs on which a sum could miss its mass or never end. Work is counted, and not timed."""

import itertools
import math
from copy import copy

import numpy as np
import pytest

import fstlm
from fstlm import EOS, grammars
from fstlm.inference import loops
from fstlm.inference.batching import run_search
from fstlm.inference.search import Search
from fstlm.inference.settings import Settings
from fstlm.inference.target import Target
from fstlm.model import pipeline_of
from fstlm.sources.backoff import BackoffTable
from tests.inference import forward as oracle
from tests.inference.forward_models import dna_model

pytestmark = pytest.mark.filterwarnings("ignore:.*may be far off")


def cold(lm, work):
    """The result, the contexts that were run, and the passes."""
    source = pipeline_of(lm).source
    source.forget()
    before = copy(source.counts)
    return work(), source.counts.tokens - before.tokens, source.counts.passes - before.passes


@pytest.mark.parametrize(
    "text",
    ["The old man left in 1984 -- and never came back.", "Costs rose - by 3% - in May & June."],
)
def test_deleted_punctuation_is_found_from_the_output_alone(gpt2, text):
    lm = gpt2 >> grammars.strip_punctuation()
    found = lm.logprob(lm.transform(text))
    assert found > gpt2.logprob(text)
    assert found == pytest.approx(lm.score(text).logprob_nats[0], abs=1.0)


def test_the_text_itself_is_kept_beside_a_likelier_reading(gpt2):
    """'Lizzy Will,' starts a letter, and cannot expect how the sentence goes on."""
    lm, text = (
        gpt2 >> grammars.lowercase() >> grammars.words(),
        "“My dearest Lizzy will, I am sure, be",
    )
    assert lm.surprisal(text).surprisal_bits.iloc[-1] < 5


def test_a_seed_costs_about_as_much_as_none(gpt2):
    text = "The old man walked to the shop and bought some bread."
    plain, seeded = (fstlm.transduce(gpt2, grammars.words(), seed=seed) for seed in (None, 0))
    expected, contexts, passes = cold(plain, lambda: plain.surprisal(text).surprisal_bits)
    found, seeded_contexts, seeded_passes = cold(seeded, lambda: seeded.surprisal(text))
    assert seeded_contexts < 2 * contexts
    assert seeded_passes <= 2 * passes
    assert abs(found.surprisal_bits - expected).max() < 0.05


@pytest.mark.parametrize("seed", [None, 0])
def test_masked_numbers_are_summed_in_groups(gpt2, seed):
    text = "In 1999, sales rose 12.5% to $1,234,567; in 2004 they fell 3.25% to $998,000."
    lm = fstlm.transduce(gpt2, grammars.mask_digits(), seed=seed)
    raw, plain_contexts, _ = cold(gpt2, lambda: gpt2.logprob(text))
    found, contexts, _ = cold(lm, lambda: lm.score(text).logprob_nats[0])
    assert contexts < 25 * plain_contexts
    assert found > raw + 30  # for 27 digits


@pytest.mark.parametrize("grammar", [grammars.words, grammars.treebank])
def test_a_match_does_not_follow_whitespace_for_ever(gpt2, grammar):
    lm, prefix = gpt2 >> grammar(), "the answer is"
    expected, contexts, passes = cold(
        lm, lambda: lm.prefix_logprob(prefix + " yes") - lm.prefix_logprob(prefix)
    )
    found, match_contexts, match_passes = cold(lm, lambda: lm.match_logprob(" yes", prefix))
    assert found == pytest.approx(expected, abs=0.02)
    assert match_contexts < 5 * contexts
    assert match_passes < 4 * passes


@pytest.fixture(scope="module")
def trigram():
    letters = ["".join(x) for x in itertools.product("abcdeTh0123456789,.é", repeat=2)]
    return fstlm.fit_ngram([" ".join(letters), "The cat sat."], 3)


@pytest.mark.parametrize("asked", [None, ()], ids=["every prefix", "the whole"])
def test_an_exact_sum_is_linear_in_the_digits_of_a_number(trigram, asked):
    pipeline = pipeline_of(trigram >> grammars.normalize_numbers())

    def work(digits):
        target = Target(b"The " + (b"1234567890" * 9)[:digits] + b" cat", asked=asked)
        scores = run_search(pipeline.source, Search(pipeline, Settings(), target))
        assert scores.prefixes[-1] > -math.inf
        return scores.work

    assert work(82) < 2.3 * work(41)


def test_a_match_finds_an_ngrams_successors_a_row_at_a_time(trigram, monkeypatch):
    steps, step = [], BackoffTable.step
    monkeypatch.setattr(BackoffTable, "step", lambda *x: steps.append(x) or step(*x))
    source = pipeline_of(trigram).source
    source.forget()
    assert -3 < trigram.match_logprob(r"\w+ ", "The ") < 0
    assert len(steps) < 500
    tokens = np.arange(source.vocabulary.eos)
    for context in list(source._nodes):
        assert source.successors(context, tokens) == [source.extend(context, x) for x in tokens]


def test_a_loop_too_large_to_solve_is_summed_round_by_round():
    letters = [chr(code) for code in range(0x30, 0x30 + 65)]
    assert len(letters) ** 2 > loops.MAX_LOOP
    rows = np.random.default_rng(0).dirichlet([1] * 65 + [10, 10], (65, 65))

    def following(history):
        a, b = (ord(x) - 0x30 if x != " " else 0 for x in ("0", "0", *history)[-2:])
        return dict(zip([*letters, " ", EOS], rows[a, b], strict=True))

    expected = np.zeros((65, 65))
    for _ in range(300):
        expected = rows[:, :, 65] + np.einsum("abc,bc->ab", rows[:, :, :65], expected)
    lm = fstlm.from_function(following, [*letters, " "], memory=2)
    assert lm.match_logprob("[^ ]* ") == pytest.approx(math.log(expected[0, 0]), abs=1e-12)


@pytest.mark.parametrize("length", [124, 354])
def test_the_likeliest_coding_sequence_is_viterbis(length):
    table, generator = oracle.random_dna_model(5), np.random.default_rng(length)
    protein = "".join(generator.choice(list("ACDEFGHIKLMNPQRSTVWY"), length))
    best = {"": (0.0, "")}
    for residue in protein:
        paths = []
        for (logp, gene), codon in itertools.product(best.values(), oracle.CODONS[residue]):
            for base in codon:
                logp, gene = logp + math.log(table[gene[-5:]][base]), gene + base
            paths.append((logp, gene))
        best = {gene[-5:]: (logp, gene) for logp, gene in sorted(paths)}
    logp, gene = max(best.values())
    found = (dna_model(table, 5) >> grammars.translate()).top_sources(protein, top=1)
    assert list(found.source) == [gene]
    share = logp - oracle.protein_logprob(table, 5, protein)
    assert math.log(found.probability[0]) == pytest.approx(share)
