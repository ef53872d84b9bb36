"""The shared loop, its data and its folders, on a bigram network."""

import json
import math
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from tokenizers import Tokenizer, models, processors
from transformers import PreTrainedTokenizerFast

import fstlm
from fstlm.model import pipeline_of
from fstlm.neural import memory, training
from fstlm.neural.data import Corpus, split_texts
from fstlm.neural.model import IGNORE, NeuralModel
from fstlm.neural.multihash import MultiHashFormer, Shape
from fstlm.neural.tokenizers import END, encode_texts, ends, learn_tokenizer
from fstlm.neural.training import Schedule, seeded, train

TEXTS = ["the cat sat", "the dog ran", "a cat ran"] * 20
BYTES = learn_tokenizer([], 257)


class Bigram(NeuralModel):
    _kind, _format = "bigram", 1

    def __init__(self, tokenizer=BYTES, width=8):
        super().__init__(tokenizer)
        with seeded(0):
            self.table = torch.nn.Embedding(len(tokenizer), width)
            self.head = torch.nn.Linear(width, len(tokenizer))
            self.unused = torch.nn.Linear(1, 1)
        self.head.weight = self.table.weight
        self.dropout = torch.nn.Dropout(0.1)

    def token_losses(self, batch):
        logits = self.head(self.dropout(self.table(batch.ids)))
        return torch.nn.functional.cross_entropy(logits.mT, batch.targets, reduction="none")

    def loss(self, batch):
        return self.token_losses(batch).mean()

    def _settings(self):
        return {"width": self.table.embedding_dim}

    @classmethod
    def _build(cls, settings, tokenizer):
        return cls(tokenizer, **settings)

    def _source(self, name, unit, prompt):
        raise NotImplementedError


class Interrupted(Corpus):
    left = 7

    def draw(self, random, size):
        self.left -= 1
        if self.left < 0:
            raise KeyboardInterrupt
        return super().draw(random, size)


def run(folder=None, *, model=None, texts=TEXTS, kind=Corpus, options=None, **schedule):
    model = model or Bigram()
    schedule = Schedule(**{"steps": 30, "warmup": 2, "learning_rate": 0.1, **schedule})
    return model, train(model, kind(texts, BYTES, 12), schedule, folder, **options or {})


def same(a, b):
    return all(map(torch.equal, a.state_dict().values(), b.state_dict().values()))


def test_the_held_out_loss_falls_and_is_the_mean_log_loss():
    model, reports = run()
    assert [report.step for report in reports] == list(range(3, 31, 3))
    assert reports[-1].held_out < reports[0].held_out / 2
    tokens = [i for ids in encode_texts(BYTES, split_texts(TEXTS)[1]) for i in [*ids, 0]]
    before = [0 if k % 12 == 0 else tokens[k - 1] for k in range(len(tokens))]
    logs = model.head(model.table.weight).log_softmax(1)
    assert reports[-1].held_out == pytest.approx(-logs[before, tokens].mean().item(), 1e-5)


def test_the_seed_alone_decides_a_run():
    state = torch.get_rng_state()
    first = run()[0]
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(3)
    assert same(first, run()[0])
    assert not same(first, run(seed=1)[0])


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, kind=Interrupted)
    assert json.loads((tmp_path / "fstlm.json").read_text())["fields"]["training"]["step"] == 7
    model, reports = run(tmp_path, options={"resume": True})
    expected, expected_reports = run()
    assert reports == expected_reports
    assert same(model, expected)
    assert same(Bigram.open(tmp_path), expected)


def test_an_interrupt_keeps_the_steps_taken(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, kind=Interrupted)
    assert json.loads((tmp_path / "fstlm.json").read_text())["fields"]["training"]["step"] == 7
    assert same(run(tmp_path, options={"resume": True})[0], run()[0])


def stored_step(folder):
    return json.loads((folder / "fstlm.json").read_text())["fields"]["training"]["step"]


def press_ctrl_c(monkeypatch, owner, name, *, call, times=1):
    function, calls = getattr(owner, name), iter(range(1, 1000))

    def interrupted(*arguments):
        for _ in range(times * (next(calls) == call)):
            signal.raise_signal(signal.SIGINT)
        return function(*arguments)

    monkeypatch.setattr(owner, name, interrupted)


@pytest.fixture
def terminal():
    """A job in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.usefixtures("terminal")
@pytest.mark.parametrize(
    ("owner", "name", "call", "step"),
    [
        (torch.nn.utils, "clip_grad_norm_", 5, 5),
        (training, "held_out_loss", 2, 6),
        (training, "held_out_loss", 10, 30),
        (training, "write_folder", 1, 30),
    ],
)
def test_ctrl_c_at_any_moment_loses_nothing(tmp_path, monkeypatch, owner, name, call, step):
    press_ctrl_c(monkeypatch, owner, name, call=call)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    assert stored_step(tmp_path) == step
    (model, reports), (expected, expected_reports) = run(tmp_path, options={"resume": True}), run()
    assert same(model, expected)
    assert reports == expected_reports


@pytest.mark.usefixtures("terminal")
def test_a_second_ctrl_c_saves_no_half_step(tmp_path, monkeypatch):
    press_ctrl_c(monkeypatch, torch.nn.utils, "clip_grad_norm_", call=5, times=2)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path)
    assert os.listdir(tmp_path) == []


def test_an_early_interrupt_spares_only_a_model_that_is_there(tmp_path):
    for seed in 1, 2:
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, kind=Interrupted, seed=seed, options={"overwrite": True})
        assert stored_step(tmp_path) == 7
    assert same(run(tmp_path, seed=1, options={"resume": True})[0], run(seed=1)[0])


def test_resuming_with_no_step_left_reports_the_last(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path, kind=Interrupted, steps=1000, decay="constant")
    (report,) = run(tmp_path, steps=7, decay="constant", options={"resume": True})[1]
    assert report[::2] == run(steps=7, decay="constant")[1][-1][::2]


@pytest.mark.parametrize("options", [{}, {"resume": True}, {"overwrite": True}])
def test_an_unreadable_manifest_is_named_as_the_cause(tmp_path, options):
    (tmp_path / "fstlm.json").write_text("{")
    with pytest.raises(fstlm.Error, match="is not JSON; copy it again, delete it"):
        run(tmp_path, options=options)


@pytest.mark.parametrize("step", ["-1", "2", "Infinity"])
def test_a_wrong_step_is_damage(tmp_path, step):
    run(tmp_path, steps=3)
    manifest = tmp_path / "fstlm.json"
    manifest.write_text(manifest.read_text().replace('"step": 3', f'"step": {step}', 1))
    with pytest.raises(fstlm.Error, match="damaged"):
        run(tmp_path, options={"resume": True})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"options": {}}, "already holds a model"),
        ({"options": {"resume": True, "overwrite": True}}, "contradict"),
        ({"seed": 1}, "seed=0, not 1"),
        ({"texts": TEXTS[1:]}, "other data"),
        ({"model": Bigram(width=4)}, "width=8, not 4"),
        ({"model": Bigram(learn_tokenizer(["zz"], 258))}, "another tokenizer"),
        ({"steps": 2}, "already taken 3 steps"),
    ],
)
def test_a_stored_run_is_not_lost(tmp_path, change, message):
    run(tmp_path, steps=3)
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(fstlm.Error, match=message):
        run(tmp_path, **{"options": {"resume": True}, **change})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_overwriting_and_going_further(tmp_path):
    run(tmp_path, steps=3, seed=5)
    (tmp_path / "notes.txt").write_text("mine")
    run(tmp_path, steps=3, decay="constant", options={"overwrite": True})
    model, _ = run(tmp_path, steps=6, decay="constant", options={"resume": True})
    assert same(model, run(steps=6, decay="constant")[0])
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_divergence_is_an_error_and_saves_nothing(tmp_path):
    model = Bigram()
    model.head.bias.data[0] = math.nan
    with pytest.raises(fstlm.Error, match="diverged at step 1"):
        run(tmp_path, model=model)
    assert os.listdir(tmp_path) == []


def test_a_folder_keeps_ties_and_the_tokenizer(tmp_path):
    tokenizer = learn_tokenizer(TEXTS, 270)
    Bigram(tokenizer).save(tmp_path)
    model = Bigram.open(tmp_path)
    assert model.head.weight is model.table.weight
    assert model.tokenizer.get_vocab() == tokenizer.get_vocab()
    assert (model.tokenizer.bos_token, model.tokenizer.eos_token) == (END, END)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"width": 8', '"width": 9', "damaged.*has the shape"),
        ('"width"', '"depth"', "damaged.*depth"),
        ('"version": 1', '"version": 2', "upgrade fstlm"),
        ('"bigram"', '"ngram"', "kind 'ngram'"),
    ],
)
def test_a_changed_folder_is_refused(tmp_path, old, new, message):
    Bigram().save(tmp_path)
    manifest = Path(tmp_path, "fstlm.json")
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(fstlm.Error, match=message):
        Bigram.open(tmp_path)


@pytest.mark.parametrize("texts", [TEXTS, ["ab"], ["x" * 5000], ["a", "b"], ["a", "b" * 9000]])
def test_splitting_loses_and_shares_nothing(texts):
    trained, held = split_texts(texts)
    assert all(trained + held)
    assert "".join(trained + held) == "".join(texts)
    assert 0 < len("".join(held)) <= 0.05 * len("".join(texts)) + 11


def test_rows_start_with_bos_and_never_hold_held_out_text():
    corpus = Corpus(["abc", f"de{END}"], BYTES, 20, held_out=["ZZZ"])
    ids, targets = corpus.draw(np.random.default_rng(0), 50)
    assert (ids[:, 0] == 0).all()
    assert torch.equal(ids[:, 1:], targets[:, :-1])
    assert {BYTES.decode(row[:2]) for row in targets} == {"ab", "de"}
    assert set((targets == 0).sum(1).tolist()) == {2}  # the token's name is only text
    ((_, held),) = corpus.held_out(4)
    assert BYTES.decode(held[held != IGNORE]) == f"ZZZ{END}"
    assert "Z" not in BYTES.decode(targets.ravel())


def unigram(template=None):
    """Like T5's, it has its special tokens among its pieces."""
    names = ["<unk>", "</s>", "<s>", "[CLS]", *"</s>a"]
    backend = Tokenizer(models.Unigram([(name, -1.0) for name in names], 0))
    if template:
        marks = [("<s>", 2), ("[CLS]", 3)]
        backend.post_processor = processors.TemplateProcessing(template, special_tokens=marks)
    roles = dict(zip(["unk_token", "eos_token", "bos_token", "cls_token"], names, strict=False))
    return PreTrainedTokenizerFast(tokenizer_object=backend, **roles)


@pytest.mark.parametrize(("template", "bos"), [(None, 2), ("$A [CLS]", 2), ("[CLS] $A", 3)])
def test_training_starts_a_text_as_the_source_does(template, bos):
    model = MultiHashFormer(unigram(template), Shape(width=8, buckets=8))
    batch = Corpus(["a", "a"], model.tokenizer, 2).draw(np.random.default_rng(0), 1)
    read = pipeline_of(fstlm.load(model)).source.tokenizer
    assert batch.ids[0, :1].tolist() == read.opening == [bos]
    assert batch.targets[0, 1:].tolist() == read.eos == [1]


def test_a_special_tokens_name_is_text_even_if_it_is_a_piece():
    assert encode_texts(unigram(), ["a</s>a"]) == [[8, 4, 5, 6, 7, 8]]


def test_many_unknown_tokens_are_a_warning():
    with pytest.warns(UserWarning, match="25% of the tokens are <unk>"):
        Corpus(["aжa"], unigram(), 4, ["a"])


def test_a_long_word_is_learned_in_parts():
    assert max(map(len, learn_tokenizer(["A" * 4096], 300).get_vocab())) == 256


def test_the_rate_warms_up_and_falls_to_a_tenth():
    schedule = Schedule(steps=30, warmup=10, learning_rate=1)
    assert [schedule.rate(step) for step in (1, 10, 20, 30)] == pytest.approx([0.1, 1, 0.55, 0.1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Schedule(steps=0), "steps=0"),
        (lambda: Schedule(steps=1, learning_rate=math.nan), "learning_rate=nan"),
        (lambda: Schedule(steps=1, decay="linear"), "decay='linear'"),
        (lambda: Corpus("text", BYTES, 4), "list of str"),
        (lambda: Corpus([""], BYTES, 4), "empty"),
        (lambda: Corpus(["a"], BYTES, 4), "too little text"),
        (lambda: Corpus(["a\udc80b", "c"], BYTES, 4), "not valid Unicode"),
        (lambda: Corpus(TEXTS, BYTES, 0), "length=0"),
        (lambda: Corpus(TEXTS, "gpt2", 4), "tokenizer"),
        (lambda: learn_tokenizer(TEXTS, 100), "at least 257"),
        (lambda: learn_tokenizer("text", 300), "list of str"),
        (lambda: learn_tokenizer(["a\udc80"], 300), "not valid Unicode"),
        (lambda: ends(unigram("<s> [CLS] $A")), "2 special tokens"),
        (lambda: Bigram.open(None), "path"),
        (lambda: run(model=Bigram().requires_grad_(False)), "nothing to train"),
        (lambda: run(options={"resume": True}), "needs the folder"),
    ],
)
def test_invalid_calls(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call()


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/step", {"job/memory.max": "7000", "job/step/memory.max": "max"}, 7000),
        ("0::/", {"memory.max": "5000\n"}, 5000),
        ("5:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "6000"}, 6000),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(1 << 63)}, None),
        (None, {}, None),
    ],
)
def test_a_control_group_limits_the_memory(membership, files, expected, monkeypatch, tmp_path):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.total_memory.__wrapped__() == (expected or psutil.virtual_memory().total)


def test_text_that_a_tokenizer_has_no_tokens_for_is_not_lost_in_silence():
    def of(model):
        return PreTrainedTokenizerFast(tokenizer_object=Tokenizer(model), eos_token="</s>")

    letters = {"</s>": 0, "a": 1, "b": 2}
    with pytest.warns(UserWarning, match="leaves out 25% of the characters"):
        Corpus(["abac"] * 9, of(models.BPE(letters, [])), 4, ["ab"])
    with pytest.raises(fstlm.Error, match="cannot spell the text"):
        Corpus(["a", "c"], of(models.WordLevel(letters)), 4, ["a"])
