"""The triplets, and each experiment against loops over a plain pass's `output_attentions`."""

import math
import re
from itertools import product

import numpy as np
import pytest
import torch

import fstlm
from fstlm.model import pipeline_of
from fstlm.neural import bloom
from fstlm.neural.bloom import natural, random_tokens, statistics, subject, tokens
from tests import tiny
from tests.neural.bloom_models import attention, ids, load, network, tokenizer

FEW = bloom.TRIPLETS[:6]
ARCHITECTURES = {
    "gpt2": {},
    "gpt_neox": {},
    "llama": {"num_key_value_heads": 2},
    "gemma2": {"sliding_window": 8, "head_dim": 4, "num_key_value_heads": 1},
    "opt": {"ffn_dim": 16, "word_embed_proj_dim": 32, "init_std": 0.3},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 8, "num_layers": 2},
    "openai-gpt": {},
    "bloom": {},
    "falcon": {},
    "mpt": {"max_seq_len": 64},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "roberta": {"is_decoder": True, "pad_token_id": 3},
}


@pytest.fixture(scope="module")
def eager():
    return network(attn_implementation="eager")


@pytest.fixture(scope="module")
def lm():
    return load(network())


def words(text):
    return re.findall(r"\w+", text.lower())


def test_the_triplets_are_what_they_claim(gpt2):
    assert len({words(triplet.repeat)[1] for triplet in bloom.TRIPLETS}) == 100
    distances = []
    for triplet in bloom.TRIPLETS:
        repeat, near_miss, no_repeat = map(words, triplet)
        (at,) = [i for i, (a, b) in enumerate(zip(repeat, near_miss, strict=True)) if a != b]
        assert repeat[at] == repeat[1] and repeat.count(repeat[1]) == 2
        assert near_miss[at] not in repeat
        assert len(set(no_repeat)) == len(no_repeat)
        pieces = pipeline_of(gpt2).source.tokenizer.original.encode(triplet.no_repeat)
        assert len(set(pieces)) == len(pieces)
        distances.append(at)
    assert max(map(distances.count, distances)) < 50  # or a fixed offset would find most


@pytest.mark.parametrize("size, metaspace", [(4000, False), (500, False), (0, False), (300, True)])
def test_near_misses_are_aligned_under_any_tokenizer(size, metaspace):
    aligned = 0
    for triplet in bloom.TRIPLETS:
        repeat, near_miss = (
            tokenizer(size, metaspace)(text, return_offsets_mapping=True) for text in triplet[:2]
        )
        query, key = tokens.slots(repeat.input_ids, near_miss.input_ids)
        assert repeat.input_ids[:query] == near_miss.input_ids[:query]
        assert near_miss.input_ids[query] != repeat.input_ids[query] == repeat.input_ids[key]
        first, second = re.finditer(rf" {words(triplet.repeat)[1]}\b", triplet.repeat)
        offsets = [repeat.offset_mapping[x][0] for x in (key, query)]
        aligned += offsets[0] - first.start() == offsets[1] - second.start() < len(first[0])
    assert aligned == 100


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_signature(architecture):
    config = ARCHITECTURES[architecture]
    plain = network(architecture, attn_implementation="eager", **config)
    hits, baselines, near = [], [], []
    for triplet in FEW:
        repeat, near_miss, no_repeat = map(ids, triplet)
        weights = attention(plain, repeat)
        hits += [weights[:, q, repeat.index(x)] for q, x in enumerate(repeat) if x in repeat[:q]]
        weights = attention(plain, no_repeat)
        baselines += [weights[:, q, 1:q].mean(1) for q in range(2, len(no_repeat))]
        near.append(attention(plain, near_miss)[:, repeat.index(repeat[2], 3), 2])
    hit, baseline = np.mean(hits, 0), np.mean(baselines, 0)
    table = bloom.find_heads(load(network(architecture, **config)), triplets=FEW)
    layers = [1] if architecture == "lfm2" else [0, 1]
    assert table[["layer", "head"]].values.tolist() == [*map(list, product(layers, range(4)))]
    expected = {
        "hit": hit,
        "baseline": baseline,
        "selectivity": hit / baseline,
        "miss_rate": np.mean(np.array(hits) < 0.01, 0),
        "fp_ratio": np.mean(near, 0) / hit,
    }
    for column, values in expected.items():
        assert table[column].tolist() == pytest.approx(values, rel=1e-3, abs=1e-7), column


def test_gpt2s_heads_are_found(gpt2):
    early = list(product(range(3), range(12)))
    table = bloom.find_heads(gpt2, early, triplets=bloom.TRIPLETS[::5])
    strong = table[table.strong]
    assert strong[["layer", "head"]].values.tolist() == [[0, 1], [0, 5], [1, 11]]
    assert strong.hit.tolist() == pytest.approx([0.478, 0.452, 0.478], abs=0.06)  # as published
    assert (strong.selectivity_low < strong.selectivity).all()
    assert (strong.selectivity < strong.selectivity_high).all()


def test_an_untrained_model_has_none():
    assert not bloom.find_heads(load(network(initializer_range=0.02))).strong.any()


def test_chosen_heads_and_small_batches_change_nothing(lm, monkeypatch):
    whole = bloom.find_heads(lm, triplets=FEW).set_index(["layer", "head"])
    monkeypatch.setattr(subject, "BATCH_TOKENS", 1)
    some = bloom.find_heads(lm, ["l1h2", (0, 3), "L1H2"], triplets=FEW).set_index(["layer", "head"])
    expected = whole.loc[[(0, 3), (1, 2)]].astype(float).to_numpy()
    assert some.astype(float).to_numpy() == pytest.approx(expected, rel=1e-4)


def test_the_interval_is_that_of_a_mean_when_the_baseline_is_fixed():
    random, ones = np.random.default_rng(0), np.ones(400)
    hits = random.normal(0.5, 0.1, (400, 1))
    found = statistics.selectivity(hits, ones, np.full((400, 1), 0.01), ones, random)
    half = 1.96 * hits.std() / 20
    expected = [100 * (hits.mean() - half), 100 * (hits.mean() + half)]
    assert [*found.low, *found.high] == pytest.approx(expected, abs=0.1)


def test_the_fit():
    loads = [5, 20, 50, 100, 180]
    exact = np.array([(1 - math.exp(-3 * n / 120)) ** 3 for n in loads])
    assert statistics.fit(loads, exact) == pytest.approx((120, 3, 1), rel=1e-4)
    # The published CPU rates of L3H0, with the fit published for them.
    found = statistics.fit(loads, np.array([0.01, 0.21, 0.80, 0.93, 0.96]))
    assert found == pytest.approx((69, 3.9, 0.994), rel=0.05)
    assert np.isnan(statistics.fit(loads, np.full(5, 0.3))).all()
    assert np.isnan(statistics.fit(loads[:2], exact[:2])).all()


@pytest.mark.parametrize(
    "loads, rates",
    [
        ([5, 20, 50, 100, 180], [0.97, 1, 1, 1, 1]),
        ([1, 2, 9], [0.67, 0.92, 1]),
        ([1, 2, 9], [0.08, 0.69, 0.76]),
    ],
)
def test_no_filter_fits_better_than_the_one_found(loads, rates):
    def error(m, k):
        return sum(
            ((1 - np.exp(-k * n / m)) ** k - x) ** 2 for n, x in zip(loads, rates, strict=True)
        )

    others = np.exp(np.random.default_rng(0).uniform([0, -2.3], [6.9, 2.3], (20_000, 2)))
    assert error(*statistics.fit(loads, np.array(rates))[:2]) <= error(*others.T).min() + 1e-7


def test_wilsons_interval():
    found = statistics.rates(np.arange(20)[:, None] < [0, 5])
    for i, p in enumerate([0, 0.25]):
        half = 1.96 * math.sqrt(p * (1 - p) / 20 + 1.96**2 / 1600)
        expected = [(p + 1.96**2 / 40 + x) / (1 + 1.96**2 / 20) for x in (-half, half)]
        assert [found["fp_low"][i], found["fp_high"][i]] == pytest.approx(expected, abs=1e-4)


def test_a_strong_head_meets_all_three_conditions(lm, monkeypatch):
    def made_up(_, rows, heads):
        for i, row in enumerate(rows):
            weights = np.full((4, len(row), len(row)), 0.001)
            weights[1] = 0.2  # not selective
            for q, k in ((q, row.index(x)) for q, x in enumerate(row) if x in row[:q]):
                weights[:, q, k] = [0.06, 0.5, 0.04, 0.5 * bool(i)]
            yield i, weights

    monkeypatch.setattr(subject.Subject, "attention", made_up)
    table = bloom.find_heads(lm, "L0H0,L0H1,L0H2,L0H3", triplets=FEW)
    assert table.strong.tolist() == [True, False, False, False]


@pytest.fixture
def drawn(monkeypatch):
    """The random rows of an experiment, as ids."""
    rows, draw = [], random_tokens._draw

    def spy(model, *arguments, **options):
        found = draw(model, *arguments, **options)
        rows.extend([model.ids[token] for token in row] for row in found)
        return found

    monkeypatch.setattr(random_tokens, "_draw", spy)
    return rows


def test_head_types(lm, eager, drawn):
    table = bloom.head_types(lm, trials=3)
    induction, previous = [], []
    for row in drawn:
        twice, once = attention(eager, [0, *row[:25], *row[:25]]), attention(eager, [0, *row])
        induction += [twice[:, q, q - 24] for q in range(26, 50)]
        previous += [once[:, q, q - 1] for q in range(2, 51)]
    assert table.induction.tolist() == pytest.approx(np.mean(induction, 0), abs=1e-5)
    assert table.previous_token.tolist() == pytest.approx(np.mean(previous, 0), abs=1e-5)


def test_capacity(lm, eager, drawn):
    table = bloom.capacity_curve(lm, loads=[7, 1, 3], length=10, trials=6)
    assert all(len(set(row)) == 12 for row in drawn) and table.fp_rate.nunique() > 5
    for (design, n), rows in table.groupby(["design", "load"]):
        size, fired = n if design == "growing" else 10, []
        for row in drawn:
            weights = attention(eager, [0, *(row[i % n] for i in range(size)), *row[n : n + 5]])
            fired += [weights[:, q, 1 : size + 1].sum(1) > 0.1 for q in range(-5, 0)]
        assert rows.fp_rate.tolist() == pytest.approx(np.mean(fired, 0))
    assert (table.fp_low <= table.fp_rate).all() and (table.fp_rate <= table.fp_high).all()
    for _, rows in table.dropna().groupby(["layer", "head", "design"]):
        errors = rows.fp_rate - (1 - np.exp(-rows.k * rows.load / rows.m)) ** rows.k
        assert rows.r_squared.iloc[0] == pytest.approx(
            1 - (errors**2).mean() / np.var(rows.fp_rate)
        )


def test_similarity(lm, eager, monkeypatch):
    rows, read = [], subject.Subject.attention

    def spy(self, given, heads):
        rows.extend([0, *(self.ids[token] for token in row)] for row in given)
        return read(self, given, heads)

    monkeypatch.setattr(subject.Subject, "attention", spy)
    table = bloom.similarity_curve(lm, triplets=FEW[:3])
    vectors, groups = eager.get_input_embeddings().weight.detach(), {}
    synonyms = [ids(triplet.near_miss) for triplet in FEW[:3]]
    for row in rows:
        cosine = torch.cosine_similarity(vectors[row[2]], vectors[row[-1]], 0).item()
        kind = "synonym" if any(x[: len(row)] == row for x in synonyms) else "word"
        kind = "repeat" if row[-1] in row[:-1] else kind
        band = math.floor(10 * cosine) / 10 if kind == "word" else 9
        values = [attention(eager, x)[:, -1, 2] for x in (row, [*row[:-1], row[2]])]
        groups.setdefault((kind, band), []).append((cosine, *values))
    assert len(table) == 8 * len(groups) > 40
    for group, found in table.fillna({"band": 9}).groupby(["probe", "band"]):
        cosines, values, exact = map(np.array, zip(*groups[group], strict=True))
        assert set(found["count"]) == {len(cosines)}
        assert found.cosine.tolist() == pytest.approx([cosines.mean()] * 8, abs=1e-5)
        assert found.attention.tolist() == pytest.approx(values.mean(0), abs=1e-5)
        assert found.relative.tolist() == pytest.approx(values.sum(0) / exact.sum(0), rel=1e-3)
        assert found.fp_rate.tolist() == pytest.approx((values > 0.1).mean(0))


def test_natural_text(lm, eager, monkeypatch):
    monkeypatch.setattr(natural, "PASSAGE", 20)
    texts = [" ".join(triplet.repeat for triplet in FEW[:4]), "", "No repeat", FEW[5].repeat]
    hits, others = [], []
    for whole in map(tokenizer().encode, texts):
        for row in ([0, *whole[low : low + 20]] for low in range(0, len(whole), 20)):
            weights = attention(eager, row)
            for q, k in ((q, row.index(x)) for q, x in enumerate(row) if x in row[:q] and q > 2):
                hits.append(weights[:, q, k])
                others.append(weights[:, q, [j for j in range(1, q) if j != k]])
    table = bloom.natural_text(lm, texts)
    baseline = np.mean([x.mean(1) for x in others], 0)
    assert set(table.pairs) == {len(hits)}
    assert table.selectivity.tolist() == pytest.approx(np.mean(hits, 0) / baseline, rel=1e-3)
    assert table.miss_rate.tolist() == pytest.approx(np.mean(np.array(hits) < 0.01, 0))
    medians = np.array([np.median(x, 1) for x in others])
    assert table.below_median.tolist() == pytest.approx(np.mean(hits < medians, 0))


def test_the_users_model_is_not_changed():
    model = network("llama").train()

    def state():
        modules = [
            (x.training, sorted(vars(x)), len(x._forward_hooks), len(x._forward_pre_hooks))
            for x in model.modules()
        ]
        weights = [x.tolist() for x in model.parameters()]
        return modules, weights, model.config.to_dict(), model.config._attn_implementation

    lm = load(model)
    before, logprob = state(), lm.prefix_logprob("The doctor")
    bloom.find_heads(lm, triplets=FEW)
    assert bloom.ablate(lm, "L0H1").prefix_logprob("The doctor") != pytest.approx(logprob)
    assert state() == before
    assert load(model).prefix_logprob("The doctor") == logprob


def test_near_misses_that_are_none_get_a_warning(lm):
    with pytest.warns(UserWarning, match="rests on 0 of 1 triplets"):
        table = bloom.find_heads(lm, triplets=[(FEW[0].repeat, FEW[0].repeat, FEW[0].no_repeat)])
    assert table.fp_ratio.isna().all() and table.selectivity_low.isna().all()


def small(architecture="gpt2", **config):
    return fstlm.load(tiny.network(architecture, **config), tiny.byte_level())


def seq2seq():
    model = tiny.network("t5", decoder_start_token_id=3, d_kv=8, d_ff=16)
    return fstlm.load(model, tiny.byte_level(), prompt="ab")


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda lm: bloom.find_heads(small("mamba", state_size=4)), "no attention heads"),
        (lambda lm: bloom.find_heads(small("rwkv")), "no attention heads"),
        (lambda lm: bloom.find_heads(seq2seq()), "no causal Hugging Face model"),
        (lambda lm: bloom.find_heads(fstlm.fit_ngram(["ab"], 2)), "no causal Hugging Face model"),
        (lambda lm: bloom.find_heads(network()), r"fstlm.load\(model, tokenizer\)"),
        (lambda lm: bloom.find_heads(lm.with_prompt("The")), "drop the prompt"),
        (lambda lm: bloom.find_heads(small()), "cannot spell 'The doctor.*of your own"),
        (lambda lm: bloom.find_heads(lm, "L2H0"), "layers with attention are 0, 1"),
        (lambda lm: bloom.find_heads(lm, "L0H4"), "heads are 0 to 3"),
        (lambda lm: bloom.find_heads(lm, (0, 1)), "0 names no head"),
        (lambda lm: bloom.find_heads(lm, []), "no head is named"),
        (lambda lm: bloom.find_heads(lm, triplets=FEW[0]), "three sentences"),
        (lambda lm: bloom.find_heads(lm, triplets=[]), "no triplets"),
        (lambda lm: bloom.find_heads(lm, triplets=[["The car"] * 3]), "comes twice"),
        (
            lambda lm: bloom.find_heads(lm, triplets=[("The" + " car" * 70, *FEW[0][1:])]),
            "room for 63",
        ),
        (lambda lm: bloom.find_heads(lm, seed=-1), "seed=-1"),
        (lambda lm: bloom.head_types(small()), "50 distinct tokens"),
        (lambda lm: bloom.capacity_curve(lm), "205 tokens at once"),
        (lambda lm: bloom.capacity_curve(lm, loads=[30], length=20), "at least 30"),
        (lambda lm: bloom.capacity_curve(lm, loads=[]), "no loads"),
        (
            lambda lm: bloom.similarity_curve(small(), triplets=[["b a a", "b a b", "b"]]),
            "one token",
        ),
        (lambda lm: bloom.natural_text(lm, "The car"), "no token comes twice"),
        (lambda lm: bloom.natural_text(lm, [None]), "expected a str"),
        (lambda lm: bloom.natural_text(lm, []), "no text"),
    ],
)
def test_refusals(lm, call, message):
    with pytest.raises(fstlm.Error, match=message):
        call(lm)
