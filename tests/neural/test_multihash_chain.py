"""The default form of MultiHashFormer: the chain rule over signatures, with a unigram prior."""

import math
import pickle
from collections import Counter
from dataclasses import replace
from functools import reduce
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import fstlm
from fstlm import testing
from fstlm.cli import main
from fstlm.model import pipeline_of
from fstlm.neural import Corpus, Schedule, learn_tokenizer, train
from fstlm.neural.data import pad
from fstlm.neural.multihash import UNASSIGNED, MultiHashFormer, Shape, extend_tokenizer, layers
from fstlm.neural.multihash import source as chain_source
from fstlm.neural.tokenizers import encode_texts
from fstlm.neural.training import seeded
from fstlm.sources.source import Queries
from tests import tiny
from tests.neural.test_multihash import ENGLISH, RUSSIAN, TINY, Equations, random_model

NAMES = [*tiny.ORDINARY, "</s>"]
COUNTS = [0, 3, 0, 0, 40, 7, 0, 1, 19]  # by id
SMALL = replace(TINY, buckets=16, form="chain")


def chain_model(**changes):
    model = random_model(form="chain", **changes)
    model.table.counts.copy_(torch.tensor(COUNTS))
    return model


def oracle_next(model, history):
    """Each token's log probability, a bucket at a time, from lists of signatures."""
    equations, table = Equations(model), model.signatures
    weights = {table[x]: COUNTS[model.tokenizer.convert_tokens_to_ids(x)] + 1 for x in NAMES}
    found = {}
    for name in NAMES:
        z, total = equations.state([table[x] for x in ("<s>", *history)]), 0.0
        for k, bucket in enumerate(own := table[name]):
            below = Counter()
            for other, weight in weights.items():
                below[other[k]] += weight * (other[:k] == own[:k])
            head = equations.w.get("lm_head.heads", equations.tables)[k]
            logits = {b: head[b] @ z + math.log(weight) for b, weight in below.items() if weight}
            total += logits[bucket] - logsumexp(list(logits.values()))
            if k + 1 < len(own):
                e = equations.tables[k][bucket]
                e = e / np.sqrt((e**2).mean() + 1e-6)
                z = z + equations.two_layers(f"lm_head.mixers.{k}", np.concatenate([z, e]))
        found[fstlm.EOS if name == "</s>" else name] = total
    return found


SHAPES = [{}, {"buckets": 3}, {"tied": False}, {"hashes": 1, "buckets": 12}, {"hashes": 4}]


@pytest.mark.parametrize("changes", SHAPES)
def test_scores_and_losses_follow_the_equations(changes, monkeypatch):
    monkeypatch.setattr(layers, "_FLOATS", 100)  # so in several parts
    model, tokens = chain_model(**changes), ["a", "ab", "b", "Ġa", "</s>"]
    ids = model.tokenizer.convert_tokens_to_ids
    batch = pad([ids(["<s>", *tokens]), ids(["<s>", "</s>"])])
    with torch.no_grad():
        scores, losses = model(batch.ids)[0].numpy(), model.token_losses(batch).numpy()
    for t, token in enumerate(tokens):
        expected = list(oracle_next(model, tokens[:t]).values())
        assert scores[t, ids(NAMES)] == pytest.approx(expected, abs=1e-4)
        assert np.exp(scores[t]).sum() == pytest.approx(1, abs=1e-5)
        assert losses[0, t] == pytest.approx(-expected[NAMES.index(token)], abs=1e-4)
    assert not losses[1, 1:].any()
    assert model.loss(batch).item() == pytest.approx(losses.sum() / 6, abs=1e-5)


def test_both_ways_of_scoring_have_one_gradient():
    model, batch = chain_model(buckets=3).double(), pad([[0, 4, 7, 1]])
    whole = -model(batch.ids).gather(2, batch.targets[..., None]).mean()
    one, other = (torch.autograd.grad(x, model.table.weight)[0] for x in (whole, model.loss(batch)))
    assert one.abs().max() > 0.01 and torch.allclose(one, other, atol=1e-6)


@pytest.mark.parametrize("changes", SHAPES)
def test_hash_ids_leave_nothing_unassigned_and_give_the_direct_scores(changes):
    model = chain_model(**changes)
    through, direct = model.hash_ids() >> model.to_tokens(), fstlm.load(model, unit="token")
    for history in (), ("b", "ab"):
        found = through.next_logprobs(history)
        assert found[UNASSIGNED] == -math.inf
        assert dict(found) == pytest.approx(oracle_next(model, history), abs=1e-4)
        assert dict(found) == pytest.approx(dict(direct.next_logprobs(history)), abs=1e-4)


def test_the_source_checks_pass_also_in_half_precision():
    model = chain_model(length=8)
    for check in testing.check_sums_to_one, testing.check_no_lookahead:
        check(fstlm.load(model), trials=4, max_length=10)
        check(model.hash_ids(), trials=4, max_length=10)
    found = fstlm.load(model, unit="token", dtype="bfloat16").next_logprobs(())
    assert dict(found) == pytest.approx(oracle_next(model, ()), abs=0.2, rel=0.03)


@pytest.mark.parametrize("changes", SHAPES)
@pytest.mark.parametrize("cost", [0, 3, 100])
def test_the_mass_of_every_range_follows_the_equations(changes, cost, monkeypatch):
    """By signatures alone, by both ways in one call, and by whole distributions."""
    monkeypatch.setattr(chain_source, "_TOKENS_A_SIGNATURE", cost)
    monkeypatch.setattr(chain_source, "_SIGNATURES_AT_ONCE", 7)
    model = chain_model(**changes)
    lm = pickle.loads(pickle.dumps(fstlm.load(model, unit="token")))
    source = pipeline_of(lm).source
    names = [*source.vocabulary.names, fstlm.EOS]
    histories = [(), ("b",), ("b", "ab")]
    contexts = [reduce(source.extend, map(names.index, x), source.start) for x in histories]
    ranges = [(0, 1, 2), *((k, *x) for k in (1, 2) for x in combinations(range(len(names) + 1), 2))]
    slots = np.arange(len(ranges))
    found = source.log_masses(
        Queries(contexts, np.zeros(3, int), *np.array(ranges).T, slots, len(ranges) + 1)
    )
    rows = [[oracle_next(model, history)[name] for name in names] for history in histories]
    expected = [logsumexp(rows[k][low:high]) for k, low, high in ranges]
    assert found == pytest.approx([*expected, -math.inf], abs=1e-4)
    assert source.top_tokens(contexts[0], 0, len(names), 1)[0] == np.argmax(rows[0])


def test_words_are_scored_without_the_whole_vocabulary():
    generator = np.random.default_rng(0)
    words = ["".join(generator.choice(list("abcdefghijklmnop"), 5)) for _ in range(1500)]
    texts = [" ".join(generator.choice(words, 8)) for _ in range(900)]
    with seeded(0):
        model = MultiHashFormer(learn_tokenizer(texts, 2000), replace(SMALL, buckets=64))
    lm, whole = fstlm.load(model), fstlm.load(model)
    pipeline_of(whole).source._is_normalised = False
    expected = whole.surprisal(texts[:2]).surprisal_bits
    assert lm.surprisal(texts[:2]).surprisal_bits.tolist() == pytest.approx(
        list(expected), abs=1e-3
    )
    source = pipeline_of(lm).source
    assert 3 * len(source._logprobs.rows) < len(source._states)


def test_temperature_and_damaged_weights_take_the_whole_distribution(monkeypatch):
    monkeypatch.setattr(chain_source, "_TOKENS_A_SIGNATURE", 0)
    model = chain_model()
    logs = {name: value / 2 for name, value in oracle_next(model, ()).items()}
    found = fstlm.load(model, unit="token", temperature=2).prefix_logprob(("b",))
    assert found == pytest.approx(logs["b"] - logsumexp(list(logs.values())), abs=1e-4)
    lm = fstlm.load(model, unit="token")
    pipeline_of(lm).source._decoder.table.weight.data.fill_(math.nan)
    with pytest.raises(fstlm.Error, match="nan"):
        lm.prefix_logprob(("b",))


def test_a_folder_loads_in_inference_mode(tmp_path):
    model = chain_model()
    model.save(tmp_path)
    with torch.inference_mode():
        found = fstlm.load(tmp_path, unit="token").next_logprobs(())
    assert dict(found) == pytest.approx(oracle_next(model, ()), abs=1e-4)


def test_a_copy_uses_counts_that_changed_after_the_last_pass(tmp_path):
    random_model(form="chain").save(tmp_path)
    model, other = MultiHashFormer.open(tmp_path), chain_model()
    model(torch.tensor([[0]]))
    model.load_state_dict(other.state_dict())
    found = fstlm.load(model, unit="token").next_logprobs(())
    assert dict(found) == pytest.approx(oracle_next(other, ()), abs=1e-4)


@pytest.mark.parametrize("kind", ["words", "unigram"])
def test_an_unknown_token_that_the_tokenizer_does_not_declare_is_a_target(kind):
    names = ["<unk>", "</s>", "a", "b"]
    backend = Tokenizer(
        models.WordLevel({name: i for i, name in enumerate(names)}, "<unk>")
        if kind == "words"
        else models.Unigram([(name, -1.0) for name in names], 0)
    )
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    backend.add_special_tokens(names[:2])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>")
    model = MultiHashFormer(tokenizer, SMALL)
    train(model, Corpus(["a z b"] * 9, tokenizer, 4, ["z"]), Schedule(steps=1))
    assert model.table.counts[0] >= 9
    assert model(torch.tensor([[1]]))[0, 0, 0] > -math.inf


def test_a_special_token_is_no_target():
    with pytest.raises(fstlm.Error, match="special token"):
        chain_model().loss(pad([[0, 4, 0]]))


def test_signatures_share_buckets_by_spelling_and_common_tokens_own_one():
    texts = [" walking walked walker talking talked"] * 20 + [" a b c d e f g h i j k l"] * 99
    tokenizer = learn_tokenizer(texts, 400)
    table = MultiHashFormer(tokenizer, Shape(buckets=8), texts=texts).signatures
    assert len(set(table.values())) == len(table)
    table = MultiHashFormer(tokenizer, Shape(buckets=64)).signatures
    assert table["Ġwalking"][0] == table["Ġtalking"][0] != table["Ġwalked"][0]
    assert table["Ġwalking"][1] == table["Ġwalked"][1] != table["Ġtalked"][1]
    ranked = MultiHashFormer(tokenizer, Shape(buckets=64), texts=[" walker"] * 9)
    assert [x for x, own in ranked.signatures.items() if own[0] == 1] == ["Ġwalker"]


def test_the_prior_is_counted_once_and_added_tokens_get_their_own(tmp_path):
    with seeded(0):
        model = MultiHashFormer(learn_tokenizer(ENGLISH, 265), SMALL)
    for weight in model.table.parameters():
        weight.data.zero_()  # so only the prior is left
    still = Schedule(steps=1, learning_rate=0)
    train(model, Corpus(ENGLISH * 9, model.tokenizer, 8, ["a"]), still)
    counts = np.bincount(np.concatenate(encode_texts(model.tokenizer, ENGLISH * 9)), minlength=265)
    counts[model.tokenizer.eos_token_id] = 270
    shares = model(torch.tensor([[0]]))[0, 0].exp().detach().numpy()
    smoothed = counts[shares > 0] + 1
    assert len(smoothed) >= 264
    assert shares[shares > 0] == pytest.approx(smoothed / smoothed.sum(), rel=1e-4)

    old = model.signatures
    model.expand(extend_tokenizer(model.tokenizer, RUSSIAN, 12))
    train(model, Corpus(RUSSIAN, model.tokenizer, 8, ["a"]), still, tmp_path)
    opened = MultiHashFormer.open(tmp_path)
    assert old.items() < opened.signatures.items()
    assert opened.table.counts[:265].tolist() == counts.tolist()
    assert opened.table.counts[265:].min() >= 0 and opened.table.counts[265:].max() > 20
    assert torch.equal(opened(torch.tensor([[0, 270]])), model(torch.tensor([[0, 270]])))


@pytest.mark.parametrize("form", ["chain", "published"])
def test_a_run_resumes_in_its_own_form_without_naming_it(form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text("\n".join(ENGLISH))
    line = "train multihash in.txt --width 8 --buckets 16 --length 8 --vocabulary 265"
    for more in f"whole --steps 3 --form {form}", f"parts --steps 1 --form {form}":
        assert main(f"{line} -o {more}".split()) == 0
    assert main(f"{line} -o parts --steps 3 --resume".split()) == 0
    whole, parts = map(MultiHashFormer.open, ["whole", "parts"])
    assert parts.shape.form == form
    assert torch.equal(whole(torch.tensor([[0, 9]])), parts(torch.tensor([[0, 9]])))
