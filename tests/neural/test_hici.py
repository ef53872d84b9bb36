"""HiCI's network against its equations, and what it may and may not see."""

import numpy as np
import pytest
import torch

import fstlm
from fstlm.neural import Corpus, Schedule, train
from fstlm.neural.data import pad
from fstlm.neural.hici import HiCI, memory
from fstlm.neural.training import seeded
from tests import tiny
from tests.neural.hici_models import TOKENIZER, scramble, small, some_ids
from tests.neural.hici_oracle import Equations

FORMS = "gated", "shifted", "cumulative", "whole"
PREFIXES = "both", "local", "global", "none"


@pytest.mark.parametrize(
    "settings",
    [
        *({"form": form, "prefix": prefix} for form in FORMS for prefix in PREFIXES),
        {"positions": "segment"},
        {"positions": "segment", "form": "shifted"},
        {"interpolation": 2.5, "rope_base": 50},
        {"segment": 1, "local_slots": 1},
        {"segment": 40},
        {"segment": 40, "form": "whole"},
        {"family": "qwen3", "heads": 4, "kv_heads": 2, "head_width": 6, "tied": False},
        {"family": "qwen2", "lora_rank": 2},
        {"family": "mistral", "layers": 3},
        {"attention_bias": True, "mlp_bias": True},
    ],
    ids=str,
)
def test_the_network_follows_the_equations(settings):
    model, ids = small(**settings).double(), some_ids(2, 14)
    expected = [Equations(model).logits(row) for row in ids.tolist()]
    # The backbone's norms work in float32.
    np.testing.assert_allclose(model(ids).detach(), expected, atol=5e-5)


def changed_by(model, place, length=19):
    """The outputs that another token at one place alters at all."""
    ids = some_ids(1, length)
    other = ids.clone()
    other[0, place] = 3
    return (model(ids) != model(other)).any(-1)[0].nonzero().flatten().tolist()


@pytest.mark.parametrize("form", ["gated", "shifted"])
@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_later_token_never_changes_an_earlier_output(form, prefix):
    model, ids = small(form=form, prefix=prefix), some_ids(1, 19)
    for place in range(19):
        assert changed_by(model, place)[0] == place
        torch.testing.assert_close(model(ids[:, : place + 1]), model(ids)[:, : place + 1])


@pytest.mark.parametrize(
    ("settings", "first", "last"),
    [
        ({}, 6, 18),
        ({"prefix": "global"}, 6, 18),
        ({"prefix": "local"}, 6, 15),  # a segment further for each layer
        ({"prefix": "local", "layers": 1}, 6, 11),
        ({"prefix": "none"}, 6, 15),
        ({"prefix": "none", "layers": 1}, 6, 11),
        ({"form": "shifted", "prefix": "local"}, 6, 15),
        ({"form": "shifted", "prefix": "none"}, 6, 7),
        ({"form": "cumulative"}, 4, 18),
        ({"form": "whole"}, 0, 18),
    ],
    ids=str,
)
def test_how_far_a_token_reaches(settings, first, last):
    assert changed_by(small(**settings), 6) == list(range(first, last + 1))


@pytest.mark.parametrize("form", FORMS)
def test_padding_changes_no_loss_and_spoils_no_gradient(form):
    model = small(form=form)
    rows = [some_ids(size, seed=size).tolist() for size in (15, 7, 2)]
    losses = model.token_losses(pad(rows))
    for row, found in zip(rows, losses.detach(), strict=True):
        logits = torch.tensor(Equations(model).logits(row[:-1]))
        expected = -logits.log_softmax(1)[range(len(row) - 1), row[1:]]
        np.testing.assert_allclose(found, [*expected, *[0] * (15 - len(row))], atol=1e-4)
    loss = model.loss(pad(rows))
    assert loss.item() == pytest.approx(losses.sum().item() / 21)
    loss.backward()
    assert all(x.grad.isfinite().all() and x.grad.any() for x in model.parameters())


def test_recomputing_gives_the_same_gradient(monkeypatch):
    def gradient():
        model, saved = small(), []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            loss = model.loss(pad(some_ids(2, 15).tolist()))
        loss.backward()
        return [x.grad for x in model.parameters()], len(saved)

    plain, kept = gradient()
    monkeypatch.setattr(memory, "RECOMPUTE_BYTES", 0)
    again, fewer = gradient()
    torch.testing.assert_close(again, plain)
    assert fewer < kept / 4


def test_a_step_that_cannot_fit_is_refused_before_it_runs(monkeypatch):
    model = small()
    monkeypatch.setattr("fstlm.neural.memory.total_memory", lambda: (1 << 29) + (1 << 20))
    assert model.loss(pad(some_ids(2, 9).tolist())).isfinite()
    with pytest.raises(fstlm.Error, match=r"100 rows of 50 tokens, and.*fewer or shorter"):
        model.loss(pad(some_ids(100, 51).tolist()))


def test_the_work_is_linear_in_the_length():
    def elements(length):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), id):
            small()(some_ids(1, length))
        return sum(sizes)

    assert elements(1200) - elements(800) == elements(800) - elements(400)


def size(module):
    return sum(weight.numel() for weight in module.parameters())


def test_it_adds_five_and_a_half_percent_to_llama_2_7b():
    with torch.device("meta"):
        model = HiCI(TOKENIZER, "llama2-7b", rows=32_000, form="shifted")
    assert size(model.backbone) == 6_738_415_616
    layer = model._summarisers[0]
    assert (size(layer.construct), size(layer.integrate)) == (8_421_376, 3_738_881)
    assert 1 - size(model.backbone) / size(model) == pytest.approx(0.0546, abs=5e-5)
    assert memory.count_parameters(model._chosen)[0] == pytest.approx(size(model), 1e-4)


def test_on_a_base_g_starts_faint_and_its_queries_from_the_largest_embeddings(tmp_path):
    tiny.save(tmp_path, "llama")
    model = HiCI.from_base(tmp_path, global_slots=2, form="shifted")
    integrate = model._summarisers[1].integrate
    largest = sorted(model.backbone.model.embed_tokens.weight, key=lambda x: -x.norm())[:2]
    torch.testing.assert_close(integrate.select.slots, integrate.compress(torch.stack(largest)))
    assert integrate.gate.exp().log1p().item() == pytest.approx(0.1)
    assert integrate.expand.weight.std().item() == pytest.approx(0.02 / 8, 0.2)


LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("llama", {"num_key_value_heads": 1, "rope_theta": 77.0}),
        ("llama", {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 16}}),
        ("llama", {"rope_scaling": {"rope_type": "yarn", "factor": 4.0}}),
        ("mistral", {"tie_word_embeddings": True}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 6}),
    ],
)
def test_on_a_base_the_first_two_segments_are_the_base_and_the_folder_stands_alone(
    family, config, tmp_path
):
    base, ids = tiny.save(tmp_path / "base", family, **config), some_ids(2, 20)
    model = HiCI.from_base(tmp_path / "base", segment=8)
    torch.testing.assert_close(model(ids)[:, :16], base(ids).logits[:, :16], atol=1e-4, rtol=0)
    scramble(model).save(tmp_path / "model")
    (tmp_path / "base").rename(tmp_path / "gone")
    opened = HiCI.open(tmp_path / "model")
    assert torch.equal(opened(ids), model(ids))
    full = opened.backbone(ids).logits
    torch.testing.assert_close(full[:, :8], model(ids)[:, :8], atol=1e-4, rtol=0)


def test_positions_are_interpolated_to_fit_the_base(tmp_path):
    tiny.save(tmp_path, "llama")
    stretched = tiny.network("llama", rope_scaling={"rope_type": "linear", "factor": 3.0})
    ids = some_ids(1, 30)
    for asked in {"form": "shifted"}, {"segment": 32, "interpolation": 3}:
        found = HiCI.from_base(tmp_path, length=129, **asked)(ids)  # it was made for 64
        torch.testing.assert_close(found, stretched(ids).logits, atol=1e-4, rtol=0)


def test_the_gated_form_interpolates_only_if_asked_and_its_gates_start_shut(tmp_path):
    tiny.save(tmp_path, "llama")
    model, ids = HiCI.from_base(tmp_path, length=200, segment=8), some_ids(1, 200)
    assert model._settings()["interpolation"] == 1
    assert torch.equal(model(ids), HiCI.from_base(tmp_path, segment=8, prefix="none")(ids))
    with pytest.warns(UserWarning, match="two segments of 33 tokens, and .* made for 64 in all"):
        HiCI.from_base(tmp_path, segment=33)


def test_no_distance_grows_with_the_text():
    model, period = small(prefix="none"), some_ids(1, 4)
    logits = model(torch.cat([torch.zeros(1, 4, dtype=int), period.repeat(1, 5000)], 1))
    torch.testing.assert_close(logits[:, -4:], logits[:, 16:20], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("segment", "expected"), [(64, 1), (65, 2)])
def test_positions_that_start_again_need_only_a_segment_to_fit(segment, expected, tmp_path):
    tiny.save(tmp_path, "llama")
    model = HiCI.from_base(
        tmp_path, length=1000, segment=segment, positions="segment", form="shifted"
    )
    assert model._settings()["interpolation"] == expected


@pytest.mark.parametrize(
    ("family", "config"), [("llama", {}), ("mistral", {"sliding_window": 5})], ids=str
)
def test_the_backbone_alone_has_full_attention_over_the_longer_window(family, config, tmp_path):
    tiny.save(tmp_path / "base", family, **config)
    model = HiCI.from_base(tmp_path / "base", length=128, form="shifted")
    model.save(tmp_path / "model")
    stretched = tiny.network(family, rope_scaling={"rope_type": "linear", "factor": 2.0})
    ids, allowed = some_ids(120).tolist(), [4, 5, 6, 7, 8, 1, 2]
    rows = stretched(torch.tensor([[0, *ids[:-1]]])).logits[0, :, allowed].log_softmax(1)
    expected = rows[range(120), [i - 4 for i in ids]].sum().item()
    for each in model, HiCI.open(tmp_path / "model"):
        assert each.backbone.config.max_position_embeddings == 128
        alone = fstlm.load(each.backbone, each.tokenizer, unit="token")
        tokens = tuple(TOKENIZER.convert_ids_to_tokens(ids))
        assert alone.prefix_logprob(tokens) == pytest.approx(expected, abs=1e-3)


def test_a_run_resumes_only_from_the_same_base(tmp_path):
    tiny.save(tmp_path / "base", "llama")
    tiny.save(tmp_path / "other", "llama", initializer_range=0.2)

    def run(base, steps):
        model = HiCI.from_base(tmp_path / base, segment=4)  # its module differs at each call
        data = Corpus(["ab a b abba"] * 30, model.tokenizer, 12)
        return train(model, data, Schedule(steps=steps), tmp_path / "run", resume=True)

    run("base", 1)
    with pytest.raises(fstlm.Error, match="had another model to start from"):
        run("other", 2)
    assert [report.step for report in run("base", 2)] == [1, 2]


def test_a_run_in_the_shifted_form_resumes_when_no_form_is_asked_for(tmp_path):
    tiny.save(tmp_path / "base", "llama")

    def run(folder, steps, **settings):
        with seeded(0):
            model = HiCI.from_base(tmp_path / "base", length=100, segment=4, **settings)
        data = Corpus(["ab a b abba"] * 30, model.tokenizer, 12)
        train(model, data, Schedule(steps=steps), tmp_path / folder, resume=True)
        return model(some_ids(1, 20))

    run("run", 1, form="shifted")
    with pytest.raises(fstlm.Error, match="had form='shifted', not 'gated'"):
        run("run", 3, form="gated")
    assert torch.equal(run("run", 3), run("unbroken", 3, form="shifted"))


def test_training_opens_the_gates_and_then_reaches_the_slots():
    with seeded(0):
        model = HiCI(TOKENIZER, segment=4)
    module, data = model._summarisers[0], Corpus(["ab a b abba"] * 30, TOKENIZER, 12)
    before = module.construct.value.weight.clone()
    schedule = Schedule(steps=1, warmup=1, weight_decay=0)
    train(model, data, schedule)
    assert module.head_gates.all() and torch.equal(module.construct.value.weight, before)
    train(model, data, schedule)
    assert not torch.equal(module.construct.value.weight, before)


def test_the_recipe_trains_lora_embeddings_and_norms_and_the_module_faster(tmp_path):
    tiny.save(tmp_path, "llama")
    with seeded(0):
        model = HiCI.from_base(tmp_path, segment=4, form="shifted")
    before = {name: x.clone() for name, x in model.named_parameters()}
    data = Corpus(["ab a b abba"] * 30, model.tokenizer, 12)
    train(model, data, Schedule(steps=1, warmup=1, learning_rate=1e-3, weight_decay=0))
    # Adam's first step moves a weight by its learning rate. LoRA's A has no gradient while B is 0.
    for name, weight in model.named_parameters():
        slow = any(part in name for part in ("lora_B", "embed_tokens", "norm"))
        moved = (weight - before[name]).abs().max().item()
        if name.startswith("_summarisers"):
            assert 0 < moved <= 1.001e-2, name
        else:
            assert moved == pytest.approx(1e-3 * slow, 0.01), name
    assert [(group.rate, group.clip) for group in model._groups()[:2]] == [(1, 1), (10, 0.3)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: HiCI("gpt2"), "must be one of transformers'"),
        (lambda: HiCI(TOKENIZER, "huge"), "preset='huge' must be one of 'tiny'"),
        (lambda: HiCI(TOKENIZER, segments=3), "no setting 'segments'; choose from segment,"),
        (lambda: HiCI(TOKENIZER, segment=0), "segment=0 must be a whole number"),
        (lambda: HiCI(TOKENIZER, heads=0), "heads=0 must be a whole number"),
        (lambda: HiCI(TOKENIZER, form="causal"), "form='causal' must be one of 'gated'"),
        (lambda: HiCI(TOKENIZER, width=30), "width=30 must be a multiple of heads=4"),
        (lambda: HiCI(TOKENIZER, bottleneck=9), "multiple of slot_heads=8"),
        (lambda: HiCI(TOKENIZER, head_width=3), "must be even"),
        (lambda: HiCI(TOKENIZER, interpolation=0.5), "at least 1"),
        (lambda: HiCI(TOKENIZER, interpolation=float("nan")), "positive number"),
        (lambda: HiCI(TOKENIZER, rows=3), "too small for the tokenizer's 9 tokens"),
        (lambda: small().loss(pad([[0, 4, 9]])), "id 9 is not among the model's 9"),
        (lambda: HiCI(TOKENIZER, layers=10**12), "GB of memory"),
        (lambda: HiCI.from_base(tiny.network("llama")), "name or folder"),
        (lambda: small()([4, 5]), "rows of equal length"),
        (lambda: small()([[4], [4, 5]]), "rows of equal length"),
        (lambda: small()([[9]]), "from 0 to 8"),
        (lambda: small()([[]]), "rows of equal length"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call()


@pytest.mark.parametrize(
    ("family", "config", "settings", "message"),
    [
        ("gpt2", {}, {}, "is a gpt2 model; HiCI can be added to .* llama"),
        ("llama", {"hidden_act": "relu"}, {}, "not SiLU"),
        ("llama", {"rope_scaling": {"rope_type": "dynamic", "factor": 2.0}}, {}, "dynamic RoPE"),
        ("llama", {}, {"width": 8}, "cannot set 'width'"),
        ("llama", {"vocab_size": 8}, {}, "too small for the tokenizer's 9 tokens"),
    ],
)
def test_bad_bases(family, config, settings, message, tmp_path):
    tiny.save(tmp_path, family, **config)
    with pytest.raises(fstlm.Error, match=message):
        HiCI.from_base(tmp_path, **settings)
