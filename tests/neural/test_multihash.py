"""MultiHashFormer's signatures, published equations, sizes, folders and expansion."""

import json
import math
from dataclasses import replace
from itertools import product

import mmh3
import numpy as np
import pytest
import torch
from scipy.special import expit, log_softmax, logsumexp, softmax
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import fstlm
from fstlm import testing
from fstlm.model import pipeline_of
from fstlm.neural import Corpus, Schedule, learn_tokenizer, memory, train
from fstlm.neural.data import pad
from fstlm.neural.multihash import (
    UNASSIGNED,
    MultiHashFormer,
    Shape,
    extend_tokenizer,
)
from fstlm.neural.multihash import model as model_module
from fstlm.neural.multihash.signatures import assign
from fstlm.neural.tokenizers import encode_texts
from fstlm.neural.training import seeded
from tests import DATA, tiny

TINY = Shape(
    hashes=3,
    buckets=4,
    width=8,
    feed_forward=8,
    heads=2,
    kv_heads=1,
    bottleneck=5,
    form="published",
)
ENGLISH = ["the cat sat", "the dog ran", "a cat ran"] * 10
RUSSIAN = ["кошка спит", "собака спит", "кошка и собака"] * 10


def random_model(tokenizer=None, **changes):
    """Its weights are large, and none is zero or one, so that every term shows."""
    with seeded(0):
        model = MultiHashFormer(tokenizer or tiny.byte_level(), replace(TINY, **changes))
        for weight in model.parameters():
            weight.data.normal_(0, 0.6)
    return model.eval()


def wrap(model, splitter=None, decoder=None, **roles):
    backend = Tokenizer(model)
    if splitter:
        backend.pre_tokenizer, backend.decoder = splitter, decoder
    return PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", **roles)


class Equations:
    """The whole network in NumPy, a position at a time. It reads only the weights."""

    def __init__(self, model):
        stored = model.state_dict().items()
        self.w = {k.removeprefix("_network."): x.double().numpy() for k, x in stored}
        self.shape, self.tables = model.shape, self.w["table.weight"]

    def linear(self, name, x):
        return x @ self.w[f"{name}.weight"].T + self.w.get(f"{name}.bias", 0)

    def two_layers(self, name, x):
        x = self.linear(f"{name}.0", x)
        return self.linear(f"{name}.2", x * expit(x))

    def norm(self, name, x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * self.w[f"{name}.weight"]

    def encode(self, signature):
        e = np.array([self.tables[k][bucket] for k, bucket in enumerate(signature)])
        a = softmax(self.two_layers("model.embed_tokens.gate", e)[:, 0])
        return self.linear("model.embed_tokens.adapter", a @ e)

    def attend(self, name, x):
        size = self.shape.width // self.shape.heads
        q, k, v = (self.linear(f"{name}.{p}_proj", x).reshape(len(x), -1, size) for p in "qkv")
        turns = np.exp(1j * np.outer(range(len(x)), 1e4 ** (-np.arange(0, size, 2) / size)))
        q, k = self.norm(f"{name}.q_norm", q), self.norm(f"{name}.k_norm", k)
        q, k = ((y[..., : size // 2] + 1j * y[..., size // 2 :]) * turns[:, None] for y in (q, k))
        found = np.zeros((len(x), self.shape.heads, size))
        for t, h in np.ndindex(found.shape[:2]):
            g = h * self.shape.kv_heads // self.shape.heads
            shares = softmax((k[: t + 1, g] @ q[t, h].conj()).real / math.sqrt(size))
            found[t, h] = shares @ v[: t + 1, g]
        return self.linear(f"{name}.o_proj", found.reshape(x.shape))

    def state(self, signatures):
        x = np.array([self.encode(signature) for signature in signatures])
        for name in (f"model.layers.{i}" for i in range(self.shape.layers)):
            x = x + self.attend(f"{name}.self_attn", self.norm(f"{name}.input_layernorm", x))
            y = self.norm(f"{name}.post_attention_layernorm", x)
            gate, up = (self.linear(f"{name}.mlp.{p}_proj", y) for p in ("gate", "up"))
            x = x + self.linear(f"{name}.mlp.down_proj", gate * expit(gate) * up)
        return self.norm("model.norm", x[-1])

    def coordinates(self, signatures):
        """The log probabilities of each hash's buckets, after these signatures."""
        z, found = self.state(signatures), []
        for k, head in enumerate(self.w.get("lm_head.heads", self.tables)):
            found.append(log_softmax(head @ z))
            if k + 1 < len(self.tables):
                mean = self.tables[k].T @ np.exp(found[k])
                z = z + self.two_layers(f"lm_head.mixers.{k}", np.concatenate([z, mean]))
        return found

    def scores(self, before, candidates):
        logs = self.coordinates(before)
        return np.array([sum(logs[k][b] for k, b in enumerate(x)) for x in candidates])


def oracle_next(model, history):
    """By token: the log probability of its signature, and that renormalised over text's tokens."""
    table, names = model.signatures, [*tiny.ORDINARY, "</s>"]
    before = [table[name] for name in ("<s>", *history)]
    scores = Equations(model).scores(before, [table[name] for name in names])
    keys = [*tiny.ORDINARY, fstlm.EOS]
    return [dict(zip(keys, x, strict=True)) for x in (scores, log_softmax(scores))]


# Signatures


def test_the_known_signatures():
    assert assign(["<pad>", "cat", "▁the"], 0, 4, 16384) == [
        (0, 0, 0, 0),
        (11010, 2031, 15779, 5809),
        (13955, 885, 4162, 1526),
    ]


def test_a_collision_rehashes_only_the_last_coordinate():
    names = [f"w{i}" for i in range(1000)]
    table, moved = assign(names, -1, 2, 64), 0
    assert len(set(table)) == 1000
    for i, name in enumerate(names):
        first, *lasts = (1 + mmh3.hash128(name, seed) % 63 for seed in range(30))
        assert table[i] == next((first, x) for x in lasts if (first, x) not in table[:i])
        moved += table[i][1] != lasts[0]
    assert moved > 50


@pytest.mark.parametrize(("hashes", "buckets"), [(1, 50), (2, 12), (4, 4), (3, 2)])
def test_every_signature_is_used_before_the_space_is_full(hashes, buckets):
    space = {(0,) * hashes, *product(range(1, buckets), repeat=hashes)}
    names = [f"w{i}" for i in range(len(space))]
    table = assign(names, 1, hashes, buckets)
    assert set(table) == space
    assert assign(names, 1, hashes, buckets, table[: len(table) // 2]) == table
    with pytest.raises(fstlm.Error, match=f"only {len(space)} signatures.*more hashes"):
        assign([*names, "more"], 1, hashes, buckets)


def test_padding_has_bucket_zero_and_eos_stands_in():
    tokenizer = tiny.byte_level()
    assert random_model(tokenizer).signatures["</s>"] == (0, 0, 0)
    tokenizer.pad_token = "<pad>"
    assert [x for x, ids in random_model(tokenizer).signatures.items() if 0 in ids] == ["<pad>"]


def test_an_id_without_a_token_has_no_probability():
    model = random_model(wrap(models.BPE({"</s>": 0, "a": 1, "b": 3}, [])))
    scores = model(torch.tensor([[0, 3]]))
    assert scores.isfinite()[0].tolist() == [[True, True, False, True]] * 2
    assert list(model.signatures) == ["</s>", "a", "b"]


# The equations


@pytest.mark.parametrize("changes", [{}, {"tied": False}, {"hashes": 1, "buckets": 12}])
def test_scores_and_losses_follow_the_equations(changes, monkeypatch):
    monkeypatch.setattr(model_module, "_SCORES", 30)  # so in several parts
    model = random_model(**changes)
    equations, table = Equations(model), list(model.signatures.values())
    rows = [[0, 4, 7, 5, 8, 1], [0, 6, 1]]
    batch = pad(rows)
    with torch.no_grad():
        scores, losses = model(batch.ids).numpy(), model.token_losses(batch).numpy()
        embedded = model._network.get_input_embeddings()(torch.arange(9)).numpy()
    assert embedded == pytest.approx(np.array([equations.encode(x) for x in table]), abs=1e-5)
    expected, unnormalised = np.zeros(losses.shape), []
    for r, row in enumerate(rows):
        for t in range(len(row) - 1):
            wanted = equations.scores([table[i] for i in row[: t + 1]], table)
            assert scores[r, t] == pytest.approx(wanted, abs=1e-4)
            unnormalised.append(-wanted[row[t + 1]])
            expected[r, t] = logsumexp(wanted) - wanted[row[t + 1]]
    assert losses == pytest.approx(expected, abs=1e-4)
    assert model.loss(batch).item() == pytest.approx(np.mean(unnormalised), abs=1e-4)
    assert np.mean(unnormalised) > expected.sum() / len(unnormalised)


def test_the_gradient_passes_through_the_soft_buckets():
    model, batch = random_model().double(), pad([[0, 4, 7, 1]])
    model.loss(batch).backward()
    assert all(weight.grad is not None for weight in model.parameters())
    equations, table = Equations(model), list(model.signatures.values())
    with seeded(1) as random:
        direction = random.normal(size=equations.tables.shape)
    losses, start = [], equations.tables
    for step in 1e-5, -1e-5:
        equations.tables = start + step * direction
        ids = [table[i] for i in (0, 4, 7, 1)]
        losses.append(-np.mean([equations.scores(ids[:t], [ids[t]]) for t in (1, 2, 3)]))
    slope = (model.table.weight.grad.numpy() * direction).sum()
    assert slope == pytest.approx((losses[0] - losses[1]) / 2e-5, rel=1e-3)


# As a source


def test_a_source_renormalises_and_runs_in_trees():
    model = random_model()
    lm = fstlm.load(model, unit="token")
    for history in (), ("ab", "Ġ", "a"):
        assert dict(lm.next_logprobs(history)) == pytest.approx(
            oracle_next(model, history)[1], abs=1e-4
        )
    text = fstlm.load(model, threshold=0)
    source = pipeline_of(text).source
    paths = [(*x, *y) for x in (["ab"], ["a", "b"]) for y in (["Ġa"], ["Ġ", "a"])]
    steps = [
        [oracle_next(model, x[:i])[1][y] for i, y in enumerate([*x, fstlm.EOS])] for x in paths
    ]
    assert text.logprob("ab a") == pytest.approx(logsumexp(list(map(sum, steps))), abs=1e-4)
    assert source.pretrained.abilities.way == "tree"
    assert 1 < source.counts.passes < source.counts.tokens / 2


def test_the_source_checks_pass():
    model = random_model(length=8)  # shorter than the checks' texts

    def network(ids):
        return model(torch.tensor([ids]))[0].log_softmax(1).detach().numpy()

    for check in testing.check_sums_to_one, testing.check_no_lookahead:
        check(fstlm.load(model), trials=4, max_length=10)
        check(model.hash_ids(), trials=4, max_length=10)
        check(network, tokens=range(9), trials=8, max_length=8)


def test_a_prompt_and_half_precision():
    model = random_model()
    expected = oracle_next(model, ("ab",))[1]
    for dtype, error in ("float32", 1e-4), ("bfloat16", 0.2):
        lm = fstlm.load(model, unit="token", prompt="ab", dtype=dtype)
        assert dict(lm.next_logprobs(())) == pytest.approx(expected, abs=error)
    assert model.table.weight.dtype == torch.float32
    halved = random_model().to(torch.bfloat16)
    types = {x.dtype for name, x in halved.named_buffers() if name.endswith("inv_freq")}
    assert (halved.table.weight.dtype, types) == (torch.bfloat16, {torch.float32})


# The transducers


@pytest.mark.parametrize("changes", [{}, {"hashes": 1, "buckets": 12}])
def test_tokens_to_signatures_and_back(changes):
    model = random_model(**changes)
    table, hashes = model.signatures, model.shape.hashes
    forth, back = model.to_signatures(), model.to_tokens()
    assert forth(("ab", "Ġ")) == tuple(map(str, table["ab"] + table["Ġ"] + table["</s>"]))
    for tokens in (), *product(tiny.ORDINARY, repeat=2):
        assert (forth @ back)(tokens) == tokens
    written = {table[name]: (name,) for name in tiny.ORDINARY} | {table["</s>"]: ()}
    for length in range(hashes + 2):
        for ids in product(range(model.shape.buckets), repeat=length):
            parts = [
                written.get(ids[i : i + hashes], [UNASSIGNED]) for i in range(0, length, hashes)
            ]
            assert back(tuple(map(str, ids))) == tuple(x for part in parts for x in part)
    # A lazy machine only declares itself a total function; its export is checked.
    testing.check_total_function(fstlm.Transducer(back.to_pynini()))
    for f, symbol in (forth, "<s>"), (back, "12"):
        with pytest.raises(fstlm.Error, match="not in its alphabet"):
            f((symbol,))


@pytest.mark.parametrize("padding", [None, "<pad>"])
def test_the_hash_ids_give_the_unassigned_mass_and_the_direct_scores(padding):
    tokenizer = tiny.byte_level()
    tokenizer.pad_token = padding
    model = random_model(tokenizer)
    through, direct = model.hash_ids() >> model.to_tokens(), fstlm.load(model, unit="token")
    for history in (), ("Ġa",), ("b", "ab"):
        found = dict(through.next_logprobs(history))
        lost, scores = math.exp(found.pop(UNASSIGNED)), oracle_next(model, history)[0]
        assert found == pytest.approx(scores, abs=1e-4)
        assert lost == pytest.approx(1 - sum(map(math.exp, scores.values())), abs=1e-5)
        assert 0.05 < lost < 0.999
        renormalised = {token: x - math.log1p(-lost) for token, x in found.items()}
        assert renormalised == pytest.approx(dict(direct.next_logprobs(history)), abs=1e-4)
    tokens = ("b", "ab")
    whole = model.hash_ids().logprob(model.to_signatures()(tokens))
    assert through.logprob(tokens) == pytest.approx(whole)
    assert (direct >> model.to_signatures()).logprob(
        model.to_signatures()(tokens)
    ) == pytest.approx(direct.logprob(tokens))


def test_hash_ids_go_on_after_an_unassigned_signature_and_keep_their_order():
    model = random_model(buckets=12)  # whose names sort "10" before "2"
    logs = Equations(model).coordinates([model.signatures["<s>"], (0, 11, 2)])
    found = model.hash_ids().next_logprobs(("0", "11", "2", "10"))
    assert [found[str(bucket)] for bucket in range(12)] == pytest.approx(logs[1], abs=1e-4)


@pytest.mark.parametrize("length", [2, 5])
def test_both_models_move_their_windows_alike(length):
    model, tokens = random_model(length=length), ("a", "b", "Ġ", "ab", "Ġa", "b", "a")
    through, direct = model.hash_ids() >> model.to_tokens(), fstlm.load(model, unit="token")
    for history in (tokens[:i] for i in range(3, 8)):
        found, expected = through.next_logprobs(history), direct.next_logprobs(history)
        assert found["a"] - found["b"] == pytest.approx(expected["a"] - expected["b"], abs=1e-4)


def test_a_sum_over_too_many_signatures_stops():
    model = random_model(buckets=12)
    through = model.hash_ids() >> model.to_tokens()
    pipeline_of(through).source.max_live = 8
    assert through.prefix_logprob(("a", "b")) > -math.inf  # it follows only those tokens
    with pytest.raises(fstlm.LimitError):
        through.prefix_logprob((UNASSIGNED,))


# Sizes


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("100m-h4b16k", 138_731_073),
        ("100m-h3b10k", 112_728_833),
        ("1b-h4b16k", 1_146_453_313),
        ("1b-h3b10k", 1_077_114_113),
        ("3b-h4b16k", 2_914_422_081),
        ("3b-h3b10k", 2_845_082_881),
    ],
)
def test_the_presets_sizes(name, parameters):
    shape, tokenizer = Shape.preset(name), tiny.byte_level()
    with torch.device("meta"):
        model = MultiHashFormer(tokenizer, shape)
    assert sum(x.numel() for x in model.parameters()) == shape.parameters == parameters


def test_an_untied_model_counts_its_heads():
    model = random_model(tied=False)
    assert sum(x.numel() for x in model.parameters()) == model.shape.parameters


def test_what_cannot_fit_is_refused(monkeypatch, tmp_path):
    assert memory.total_memory() > 1 << 29
    model = random_model()
    model.save(tmp_path)
    monkeypatch.setattr(memory, "total_memory", lambda: 4 * 10**9)
    with pytest.raises(fstlm.LimitError, match=r"13 GB of memory to hold.*4\.0 GB"):
        MultiHashFormer(tiny.byte_level(), Shape.preset("3b-h4b16k"))
    ids = torch.zeros(1, dtype=torch.long).expand(10**5, 100)
    with pytest.raises(fstlm.LimitError, match="fewer or shorter rows"):
        model.loss(pad([[0, 1]])._replace(ids=ids, targets=ids))
    monkeypatch.setattr(memory, "total_memory", lambda: 1)
    with pytest.raises(fstlm.LimitError, match="to hold"):
        fstlm.load(tmp_path)


# Folders


def test_the_stored_signatures_count_and_not_the_hash_function(tmp_path, monkeypatch):
    model, ids = random_model(tied=False), torch.tensor([[0, 4, 7]])
    model.save(tmp_path)
    monkeypatch.setattr(mmh3, "hash128", lambda data, seed, **_: seed)
    assert random_model().signatures != model.signatures
    opened = MultiHashFormer.open(tmp_path)
    assert (opened.signatures, opened.shape) == (model.signatures, model.shape)
    assert torch.equal(opened(ids), model(ids))


def test_a_folder_of_version_1():
    folder = DATA / "multihash.v1"
    assert json.loads((folder / "fstlm.json").read_text())["version"] == 1
    found = fstlm.load(folder, unit="token").next_logprobs(("ab", "Ġ"))["a"]
    assert found == pytest.approx(
        oracle_next(MultiHashFormer.open(folder), ("ab", "Ġ"))[1]["a"], 1e-4
    )
    assert found == pytest.approx(-0.89788, abs=1e-4)


# Expansion


def test_expansion_keeps_signatures_and_weights_and_trains_the_outer_layers(tmp_path):
    with seeded(0):
        model = MultiHashFormer(learn_tokenizer(ENGLISH, 265), replace(TINY, buckets=8, layers=5))
    old, ids = model.signatures, torch.tensor([[0, 70, 260]])
    scores, weights = model(ids), {name: x.clone() for name, x in model.named_parameters()}
    model.expand(extend_tokenizer(model.tokenizer, RUSSIAN, 12))
    assert old.items() < model.signatures.items()
    assert len(set(model.signatures.values())) == 277
    assert torch.equal(model(ids)[..., :265], scores)
    assert {k: x.shape for k, x in model.named_parameters()} == {
        k: x.shape for k, x in weights.items()
    }

    model.freeze_middle()
    schedule = Schedule(steps=10, warmup=1, learning_rate=0.03, batch_size=4)
    reports = train(model, Corpus(RUSSIAN, model.tokenizer, 12), schedule, tmp_path)
    assert reports[-1].held_out < reports[0].held_out
    still = {name for name, x in model.named_parameters() if torch.equal(x, weights[name])}
    # A softmax ignores the gate's last bias.
    assert {x for x in still if not x.endswith("gate.2.bias")} == {
        name for name in weights if ".layers.2." in name
    }
    assert MultiHashFormer.open(tmp_path).signatures == model.signatures


def test_added_tokens_reach_the_model_only_through_expand():
    tokenizer = tiny.byte_level()
    model = random_model(tokenizer)
    tokenizer.add_tokens(["bab"])
    assert "bab" not in model.signatures
    model.expand(tokenizer)
    assert fstlm.load(model, unit="token").next_logprobs(())["bab"] > -math.inf


def test_tokens_added_in_place_are_refused_until_expand(tmp_path):
    model = random_model()
    model.tokenizer.add_special_tokens({"pad_token": "<new>"})
    for call in (
        lambda: model.save(tmp_path),
        lambda: model(torch.tensor([[9]])),
        lambda: model.loss(pad([[0, 9]])),
        lambda: model.token_losses(pad([[0, 9]])),
    ):
        with pytest.raises(fstlm.Error, match=r"id 9 .*call expand"):
            call()
    model.expand(model.tokenizer)
    model.save(tmp_path)
    assert len(set(MultiHashFormer.open(tmp_path).signatures.values())) == 10


def sentence_piece():
    """With bytes for what it lacks, and special tokens after its vocabulary."""
    names = [f"<0x{byte:02X}>" for byte in range(256)] + [*"▁acthe", "▁t"]
    model = models.BPE({x: i for i, x in enumerate(names)}, [("▁", "t")], byte_fallback=True)
    stages = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    decoder = decoders.Sequence([*stages, decoders.Strip(" ", 1, 0)])
    return wrap(model, pre_tokenizers.Metaspace(split=False), decoder)


@pytest.mark.parametrize("make", [lambda: learn_tokenizer(ENGLISH, 265), sentence_piece])
@pytest.mark.parametrize("count", [3, 1000])
def test_an_extended_tokenizer_keeps_its_ids_and_spells_the_same(make, count):
    old, texts = make(), ["кошка спит", "the cat", "ёж и 猫"]
    vocabulary = old.get_vocab()
    new = extend_tokenizer(old, [*RUSSIAN, "ёж"], count)
    assert old.get_vocab() == vocabulary
    assert vocabulary.items() < new.get_vocab().items()
    assert sorted(new.get_vocab().values()) == list(range(len(new)))
    before, after = encode_texts(old, texts), encode_texts(new, texts)
    assert new.batch_decode(after) == texts
    assert after[1] == before[1]
    if count == 3:
        assert len(new) == len(old) + 3
        assert len(after[0]) < len(before[0])
    else:
        assert len(after[0]) == 2  # a token for each word, and none across them


def test_no_new_merge_makes_a_special_token():
    new = extend_tokenizer(sentence_piece(), ["a</s>", "c</s>", "h</s>a"] * 3, 50)
    found = new.backend_tokenizer.model.tokenize("e</s>e")
    assert "".join(piece.value for piece in found) == "e</s>e"
    assert new.eos_token_id not in [piece.id for piece in found]


def test_new_tokens_are_learned_from_parts_of_a_long_word():
    new = extend_tokenizer(learn_tokenizer(ENGLISH, 257), ["A" * 4096], 20)
    assert max(map(len, new.get_vocab())) == 256


def test_a_failed_expansion_changes_nothing():
    model = random_model(hashes=2)  # with room for one more
    before, tokenizer = model.signatures, tiny.byte_level()
    tokenizer.add_tokens(["x", "y"])
    with pytest.raises(fstlm.Error, match="only 10 signatures"):
        model.expand(tokenizer)
    assert (model.signatures, len(model.tokenizer)) == (before, 9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Shape(buckets=1), "buckets=1"),
        (lambda: Shape(layers=2.0), "layers=2.0"),
        (lambda: Shape(hashes=10**9), "too many"),
        (lambda: Shape(width=100), "multiple of twice heads"),
        (lambda: Shape(kv_heads=3), "multiple of kv_heads"),
        (lambda: Shape(form="paper"), "'chain' or 'published'"),
        (lambda: Shape(tied="no"), "True or False"),
        (lambda: Shape.preset("7b"), "choose from 100m-h4b16k"),
        (lambda: MultiHashFormer("gpt2"), "one of transformers'"),
        (lambda: MultiHashFormer(tiny.byte_level(), "1b"), "Shape.preset"),
        (lambda: random_model()(torch.tensor([[-1]])), "the id -1"),
        (lambda: random_model().freeze_middle(-1), "keep=-1"),
        (lambda: random_model().expand(sentence_piece()), "0 was '<s>' and is '<0x00>'"),
        (lambda: random_model().expand(tiny.byte_level(bos="<stop>")), "bos_token"),
        (lambda: extend_tokenizer(tiny.byte_level(), "abab", 1), "list of str"),
        (lambda: extend_tokenizer(tiny.byte_level(), ["abab"], 0), "count=0"),
        (lambda: extend_tokenizer(tiny.byte_level(), ["abab"], 10**7), "too many"),
        (lambda: extend_tokenizer(tiny.byte_level(), ["ba"], 5), "more text"),
        (lambda: extend_tokenizer(wrap(models.WordLevel({"a": 0}, "a")), ["a"], 1), "add_tokens"),
    ],
)
def test_invalid_calls(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call()
