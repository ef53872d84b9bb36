"""The published form, against plain passes with `inputs_embeds` and against enumeration."""

import itertools
import math
import random
from functools import cache

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import fstlm
from fstlm import grammars, testing
from fstlm.model import pipeline_of
from fstlm.neural import Corpus, Schedule, learn_tokenizer, train
from fstlm.neural.data import pad
from fstlm.neural.model import IGNORE
from fstlm.neural.numvalue import NumValue, Tasks
from fstlm.neural.numvalue.encoders import read_value
from fstlm.neural.training import seeded
from tests import DATA, tiny
from tests.sources.test_architectures import TABLE

TOKENS = ["<s>", "</s>", "<stop>", "<pad>", "1", "2", "Ġ", "Ġ1", "a", "."]
SPELLED = {4: "1", 5: "2", 6: " ", 7: " 1", 8: "a", 9: "."}
ONE, TWO, SPACE, SPACE_ONE, A, POINT, NUM = range(4, 11)
STORED = DATA / "numvalue.v1"


def tokenizer(**moved):
    ids = {token: i for i, token in enumerate(TOKENS)} | moved
    backend = Tokenizer(models.BPE(ids, [("Ġ", "1")]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(TOKENS[:4])
    return PreTrainedTokenizerFast(tokenizer_object=backend, bos_token="<s>", eos_token="</s>")


def make(row="gpt2", form="published", **options):
    backbone = tiny.network(TABLE[row][0], vocab_size=10, **TABLE[row][1])
    with seeded(0):
        model = NumValue(backbone, tokenizer(), form=form, **options).eval()
        backbone.get_output_embeddings().weight.data[NUM].normal_(std=0.3)
    return model


def forward(model, ids, vectors):
    """The logits and the last hidden states, with these vectors at these places."""
    rows = list(model.backbone.get_input_embeddings()(torch.tensor(ids)))
    inputs = torch.stack([vectors.get(k, row) for k, row in enumerate(rows)])[None]
    output = model.backbone(inputs_embeds=inputs, output_hidden_states=True, use_cache=False)
    return output.logits[0], output.hidden_states[-1][0]


def value(model, number):
    return model.encoder([number])[0] * model.scale


@torch.no_grad()
def logits_of(model, ids, given=None):
    """`given` has the numbers of some markers, by their place. The others are projected."""
    vectors = {k: value(model, number) for k, number in (given or {}).items()}
    for k, i in enumerate(ids):
        if i == NUM and k not in vectors:
            vectors[k] = model.projection(forward(model, ids[:k], vectors)[1][-1]) * model.scale
    return forward(model, ids, vectors)[0]


def next_ids(model, ids, given=None):
    """{id: probability}, where 1 is the end."""
    weights = logits_of(model, ids, given)[-1].double().exp().tolist()
    weights = {i: weights[i] for i in SPELLED} | {
        1: weights[1] + weights[2],
        NUM: 0.0 if ids[-1] == NUM else weights[NUM],
    }
    return {i: weight / sum(weights.values()) for i, weight in weights.items()}


def enumerated(model, opening=(0,), given=None):
    """The probability of a text, or of a prefix, over every sequence of tokens and markers."""
    step = cache(lambda ids: next_ids(model, ids, given))

    def total(rest, whole, ids=opening):
        if not rest and not whole:
            return 1.0
        after = step(ids)
        mass = 0.0 if rest else after[1]
        for i, spelling in (SPELLED | {NUM: ""}).items():
            if after[i] and rest.startswith(spelling):
                mass += after[i] * total(rest[len(spelling) :], whole, (*ids, i))
            elif after[i] and not whole and spelling.startswith(rest):
                mass += after[i]
        return mass

    return total


def test_the_source_is_the_sum_over_markers_and_tokenizations():
    model = make()
    lm, total = fstlm.load(model, threshold=0), enumerated(model)
    for text in ["", "1", "a 1", " 12"]:
        assert math.exp(lm.logprob(text)) == pytest.approx(total(text, True), rel=1e-4)
        assert math.exp(lm.prefix_logprob(text)) == pytest.approx(total(text, False), rel=1e-4)
    ways = [total(" " + symbol, False) for symbol in "12 a."] + [total(" ", True)]
    assert sum(ways) == pytest.approx(math.exp(lm.prefix_logprob(" ")), rel=1e-4)
    masked = math.exp((lm >> grammars.mask_digits()).logprob("a##"))
    texts = ("a" + x + y for x in "12" for y in "12")
    assert masked == pytest.approx(sum(total(text, True) for text in texts), rel=1e-4)
    assert fstlm.load(model).logprob("a 1") == pytest.approx(lm.logprob("a 1"), abs=0.01)


def test_a_prompts_numbers_have_their_values():
    model = make(encoder="mlp")
    opening = 0, A, NUM, SPACE_ONE, TWO, POINT, TWO, SPACE, NUM, TWO, A
    total = enumerated(model, opening, {2: "12.2", 8: "2"})
    plain = fstlm.load(model, threshold=0)
    for prompt in "a 12.2 2a", [i for i in opening if i != NUM]:
        found = plain.with_prompt(prompt).logprob(" 12")
        assert math.exp(found) == pytest.approx(total(" 12", True), rel=1e-4)


def test_a_model_that_loves_markers_neither_hangs_nor_loses_mass():
    model = make()
    head = model.backbone.lm_head
    head.bias = torch.nn.Parameter(30.0 * (torch.arange(11) == NUM))
    lm = fstlm.load(model, threshold=0)
    ways = [lm.prefix_logprob("a" + symbol) for symbol in "12 a."] + [lm.logprob("a")]
    assert np.exp(ways).sum() == pytest.approx(math.exp(lm.prefix_logprob("a")), rel=1e-5)
    assert math.exp(lm.logprob("a1")) == pytest.approx(enumerated(model)("a1", True), rel=1e-4)
    assert pipeline_of(lm).source.counts.tokens < 100
    assert b"<" not in lm.sample(seed=0, max_symbols=30)


def test_seeded_estimates_and_next_symbols():
    model = make()
    lm, total = fstlm.load(model, threshold=0.1), enumerated(model)
    estimates = [
        fstlm.transduce(lm, grammars.lowercase(), seed=k).logprob("a 1") for k in range(30)
    ]
    found = np.exp(estimates) / total("a 1", True)
    assert abs(found.mean() - 1) < 4 * found.std() / math.sqrt(30) + 1e-4
    following = fstlm.load(model, threshold=0).next_logprobs("a")
    assert math.exp(following["1"]) == pytest.approx(total("a1", False) / total("a", False), 1e-4)


def test_the_source_checks_pass():
    lm = fstlm.load(make())
    testing.check_sums_to_one(lm, trials=4, max_length=5)
    testing.check_no_lookahead(lm, trials=4, max_length=5)


def test_tokens_show_the_marker_and_their_bytes_do_not():
    model = make()
    tokens = fstlm.load(model, unit="token", threshold=0)
    assert tokens.transform("a 12 2") == ("a", "<num>", "Ġ1", "2", "Ġ", "<num>", "2")
    assert tokens.prefix_logprob(("<num>", "<num>")) == -math.inf
    spelled = math.exp((tokens >> grammars.lowercase()).logprob("a 1"))
    assert spelled == pytest.approx(enumerated(model)("a 1", True), rel=1e-4)


def test_one_tokenization_charges_a_marker_to_its_number():
    model = make()

    def then(ids, *following):
        """Any of these, with or without a marker before it."""
        plain, marked = next_ids(model, ids), next_ids(model, [*ids, NUM])
        return sum(plain[i] + plain[NUM] * marked[i] for i in following)

    boundary = SPACE, SPACE_ONE, 1
    first = next_ids(model, [0])[A] * then([0, A], *boundary)
    number = next_ids(model, [0, A])[NUM] * next_ids(model, [0, A, NUM])[SPACE_ONE]
    number *= then([0, A, NUM, SPACE_ONE], *boundary) / then([0, A], SPACE, SPACE_ONE)
    word = next_ids(model, [0, A, SPACE])[A] * then([0, A, SPACE, A], *boundary)
    word *= next_ids(model, [0, A])[SPACE] / then([0, A], SPACE, SPACE_ONE)
    # The first word's value does not depend on whether a number follows.
    table = fstlm.load(model).surprisal(["a 1", "a a", "a"], one_tokenization=True)
    expected = -np.log2([first, number, first, word, first])
    assert table.one_tokenization_bits.tolist() == pytest.approx(expected, 1e-4)


def assert_contexts(model, source, opening=(0,), given=None):
    """A long text with branches all at once, and then another a token at a time."""
    ids = [TOKENS.index(name) if name in TOKENS else NUM for name in source.vocabulary.names]
    generator = random.Random(0)

    def chain(context, tokens):
        return list(itertools.accumulate(map(ids.index, tokens), source.extend, initial=context))

    trunk = chain(source.start, [NUM, ONE, A, NUM, SPACE_ONE, TWO, A, A, NUM, TWO, POINT, NUM])
    twigs = [chain(x, [generator.choice([A, TWO]), NUM, ONE])[-1] for x in trunk[::5]]
    found = list(source.distributions([trunk[-1], *twigs, trunk[4]]))
    assert len(found) == 5
    for context in chain(trunk[6], [SPACE, NUM, TWO, ONE])[1:]:
        found += source.distributions([context])
    for context, distribution in found:
        expected = next_ids(model, [*opening, *(ids[t] for t in context.tokens(99))], given)
        assert distribution == pytest.approx([expected[i] for i in [*ids, 1]], rel=2e-3)


@pytest.mark.parametrize(
    "row", ["gpt2", "gpt_neox", "llama", "opt", "sliding", "alternating", "bloom", "mamba"]
)
def test_architecture(row, tmp_path):
    model = make(row)
    model.save(tmp_path)
    source = pipeline_of(fstlm.load(tmp_path)).source
    assert source.pretrained.plain.abilities.way == ("states" if row == "mamba" else "tree")
    assert_contexts(model, source)
    model.loss(pad([[0, A, SPACE_ONE, TWO, 1], [0, ONE, 1]])).backward()
    assert all(part.grad.any() for part in (model.projection[1].bias, model.encoder.output.bias))


def test_a_prompt_with_the_caches_starved(monkeypatch):
    tiny.starve(monkeypatch, pass_tokens=2)
    model = make()
    source = pipeline_of(fstlm.load(model, prompt="21a")).source
    assert_contexts(model, source, (0, NUM, TWO, ONE, A), {1: "21"})
    source.forget()
    assert_contexts(model, source, (0, NUM, TWO, ONE, A), {1: "21"})


def test_a_text_longer_than_the_window():
    model = make(window=5)
    lm = fstlm.load(model, unit="token")
    found = lm.symbol_logprobs(("a", "a", "a", "<num>", "1", "2"))[-1]
    assert math.exp(found) == pytest.approx(next_ids(model, [0, NUM, ONE])[TWO], rel=1e-4)


def test_each_token_is_run_once():
    lm = fstlm.load(make(), unit="token")
    counts = pipeline_of(lm).source.counts
    rows, passes = counts.tokens, counts.passes
    lm.prefix_logprob(("a", "a", "<num>", "1", "2") * 6)
    assert (counts.tokens - rows, counts.passes - passes) == (30, 7)


@pytest.mark.parametrize("encoder", ["gru", "mlp"])
def test_no_digit_leaks(encoder):
    """With f(x) it learns to give random digits away; what it reports stays at chance."""
    generator = random.Random(0)
    texts = ["".join(generator.choices("12", k=3)) for _ in range(300)]
    model = make("llama", encoder=encoder, max_digits=3)
    corpus = Corpus(texts, model.tokenizer, 4)
    reports = train(model, corpus, Schedule(steps=80, batch_size=16, learning_rate=0.01, warmup=2))
    numbers = list(map("".join, itertools.product("12", repeat=3)))

    def digits_given_the_value(number):
        ids = [0, NUM, *(TOKENS.index(digit) for digit in number)]
        return logits_of(model, ids, {1: number}).softmax(1)[[1, 2, 3], ids[2:]].prod()

    assert sum(map(digits_given_the_value, numbers)) > 2
    lm = fstlm.load(model, threshold=0)
    scores = [lm.logprob(number) for number in numbers]
    assert 0.5 < np.exp(scores).sum() <= 1
    batch = pad([[0, *(TOKENS.index(digit) for digit in number), 1] for number in numbers])
    assert 0.5 < model.token_losses(batch).sum(1).neg().exp().sum() <= 1
    assert 4 * reports[-1].held_out > 0.9 * math.log(8)
    model.encoder.output.bias.data.fill_(math.nan)
    lm = fstlm.load(model, threshold=0)
    assert [lm.logprob(number) for number in numbers] == scores


def test_the_three_terms_and_the_token_losses():
    model = make(alignment=0.7)
    batch = pad([[0, TWO, ONE, A, SPACE_ONE, POINT, TWO, SPACE, TWO], [0, A, 1]])
    batch.targets[0, :3] = IGNORE  # "21a" is a prompt
    ids = [0, NUM, TWO, ONE, A, NUM, SPACE_ONE, POINT, TWO, SPACE, NUM, TWO]

    def losses(logits, ids):
        return -logits.log_softmax(1)[range(len(ids) - 1), ids[1:]]

    short = losses(forward(model, [0, A, 1], {})[0], [0, A, 1])
    values = {1: value(model, "21"), 5: value(model, "1.2"), 10: value(model, "2")}
    logits, hidden = forward(model, ids, values)
    guesses = {k: model.projection(hidden[k - 1]) * model.scale for k in (5, 10)}
    first, second = (
        torch.cat([losses(x, ids)[4:], short]).mean()
        for x in (logits, forward(model, ids, values | guesses)[0])
    )
    cosines = [x @ values[k] / x.norm() / values[k].norm() for k, x in guesses.items()]
    expected = first + second + 0.7 * (1 - sum(cosines) / 2)
    assert model.loss(batch).item() == pytest.approx(expected.item(), rel=1e-5)
    assert model.loss(pad([[0, A, 1]])).item() == pytest.approx(2 * short.mean().item(), rel=1e-5)

    x = losses(logits_of(model, ids, {1: "21"}), ids).tolist()
    expected = [[0, 0, 0, x[4] + x[5], *x[6:9], x[9] + x[10]], short.tolist() + [0] * 6]
    assert model.token_losses(batch).detach().numpy() == pytest.approx(np.array(expected), 1e-4)


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        ("007", (False, "7", "", 0)),
        ("-0.050", (True, "0", "05", 0)),
        ("+22/7", (False, "3", "14285714", 0)),
        ("2/3", (False, "0", "66666666", 0)),
        ("1000/10", (False, "100", "", 0)),
        ("1/0", (False, "", "", 0)),
        ("6.02E-23", (False, "6", "02", -23)),
        pytest.param("1e" + "9" * 5000, (False, "1", "", 1e6), id="huge exponent"),
        pytest.param("9" * 5000 + "/3", (False, "3" * 5000, "", 0), id="huge fraction"),
    ],
)
def test_values(number, expected):
    assert read_value(number) == expected


@pytest.mark.parametrize("encoder", ["gru", "mlp"])
def test_a_vector_depends_on_the_value_alone(encoder):
    f = make(encoder=encoder).encoder
    numbers = ["0.5", "-0.5", "5", "50", "0.05", "12", "21", "1.12", "1.21", "5e1", "1/0", "0"]
    vectors = f(numbers)
    assert torch.pdist(vectors).min() > 1e-3
    assert torch.allclose(vectors, torch.cat([f([number]) for number in numbers]), atol=1e-6)
    assert torch.allclose(f(["1/2", "00.500", "+5e-0"]), vectors[[0, 0, 2]], atol=1e-6)


def test_only_the_mlp_has_a_longest_number():
    lm = fstlm.load(make(encoder="mlp", max_digits=3))
    assert lm.logprob("12121") > -math.inf  # a text's values are never encoded
    with pytest.raises(fstlm.Error, match="1212 has 4 digits, and the MLP encoder takes 3"):
        lm.with_prompt("1.1212")
    assert fstlm.load(make(), prompt="1" * 40).logprob("a") > -math.inf


def test_a_text_that_spells_the_marker_is_text():
    bytewise = learn_tokenizer([], 257)
    model = NumValue(tiny.network(vocab_size=257, eos_token_id=0), bytewise, form="published")
    assert len(bytewise) == 257
    tokens = fstlm.load(model, unit="token").transform("<num>1")
    assert tokens == (*"<num>", "<num>", "1")
    assert model.loss(next(Corpus(["a"], model.tokenizer, 9, ["<num>1"]).held_out(1))).isfinite()
    bytewise.add_tokens(["<num>"])
    with pytest.raises(fstlm.Error, match="ordinary token"):
        NumValue(tiny.network(vocab_size=258), bytewise)


def test_half_precision():
    model = make()
    found = fstlm.load(model, prompt="12", dtype="bfloat16").logprob(" 1")
    assert found == pytest.approx(fstlm.load(model, prompt="12").logprob(" 1"), abs=0.1)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_leaves_the_rotary_frequencies(dtype, tmp_path):
    """Rounded, they would turn a late position by radians too much or too little."""
    model = make("llama")
    model.save(tmp_path)
    for given in model, tmp_path:
        backbone = pipeline_of(fstlm.load(given, dtype=dtype)).source.pretrained.network.model
        assert backbone.dtype == getattr(torch, dtype)
        found = backbone.model.rotary_emb.inv_freq
        assert found.tolist() == model.backbone.model.rotary_emb.inv_freq.tolist()


def test_a_source_starts_as_the_rows_of_training_do(tmp_path):
    """As in Qwen's chat models, only the configuration names a BOS, and it is not the EOS."""
    without = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer().backend_tokenizer, eos_token="</s>"
    )
    model = NumValue(tiny.network(vocab_size=10), without, form="published").eval()
    first = Corpus(["a"], without, 4, ["a"]).draw(np.random.default_rng(0), 1).ids[0, 0].item()
    model.save(tmp_path)
    expected = enumerated(model, (first,))("a1", True)
    for given in model, tmp_path:
        assert math.exp(fstlm.load(given, threshold=0).logprob("a1")) == pytest.approx(
            expected, rel=1e-4
        )


def test_a_folder_keeps_an_end_that_only_generation_declares(tmp_path):
    backbone = tiny.network(vocab_size=10, eos_token_id=1)
    backbone.generation_config.eos_token_id = [1, 2]
    model = NumValue(backbone, tokenizer(), form="published").eval()
    model.save(tmp_path)
    found = fstlm.load(tmp_path, threshold=0).logprob("a")
    assert math.exp(found) == pytest.approx(enumerated(model)("a", True), rel=1e-4)


def test_a_resumed_run_equals_an_unbroken_one_and_needs_its_own_backbone(tmp_path):
    corpus = Corpus(["a 12.2a", "21 a 1"], tokenizer(), 6, ["1a"])

    def run(model, steps, folder=None):
        train(model, corpus, Schedule(steps=steps), folder, resume=folder is not None)
        return torch.nn.utils.parameters_to_vector(model.parameters())

    unbroken = run(make(), 3)  # GPT-2 has dropout
    run(make(), 1, tmp_path)
    other = tiny.network(vocab_size=10)
    other.transformer.wpe.weight.data += 1
    with pytest.raises(fstlm.Error, match="another model to start from"):
        run(NumValue(other, tokenizer()), 2, tmp_path)
    same = tiny.network(vocab_size=10)
    torch.manual_seed(1)  # the encoder's first weights are not the user's choice
    run(NumValue(same, tokenizer()), 2, tmp_path)
    assert torch.equal(run(NumValue.open(tmp_path), 3, tmp_path), unbroken)


def test_a_prompt_that_ends_inside_a_number_gives_no_later_digit_away():
    model = make()
    batch = pad([[0, A, ONE, TWO, digit, 1] for digit in (ONE, TWO)])
    batch.targets[:, :2] = IGNORE
    ids = [0, A, NUM, ONE, TWO]
    expected = -logits_of(model, ids, {2: "1"})[3].log_softmax(0)[TWO].item()
    assert model.token_losses(batch)[:, 2].tolist() == pytest.approx([expected] * 2, rel=1e-4)


def test_version_1_still_opens():
    lm = fstlm.load(STORED, prompt="12.2a", threshold=0)
    assert lm.logprob(" 12") == pytest.approx(-5.52594, abs=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make(encoder="rnn"), "encoder='rnn'"),
        (lambda: make(form="open"), "form='open' must be 'closing' or 'published'"),
        (lambda: make(max_digits=0), "max_digits=0"),
        (lambda: make(max_digits=10**9), "use the GRU"),
        (lambda: make(alignment=math.nan), "alignment=nan"),
        (lambda: make(window=1), "window=1"),
        (lambda: make("t5"), "decoder-only"),
        (lambda: NumValue("gpt2", tokenizer()), "cannot wrap a str"),
        (lambda: NumValue(tiny.network(), "gpt2"), "tokenizer='gpt2'"),
        (lambda: NumValue(tiny.network(vocab_size=6), tokenizer()), "do not fit"),
        (lambda: NumValue(tiny.network("bert"), tokenizer()).loss(pad([[0, A]])), "later tokens"),
        (lambda: make().loss(pad([[0, *[ONE, A] * 30]])), "rows of 32 always fit"),
        (lambda: fstlm.load(make(), prompt="1a" * 22), "prompt takes 67 tokens"),
        (lambda: fstlm.load(make(), prompt=[A, NUM]), "leave it out"),
        (lambda: NumValue(tiny.network(), tokenizer(a=10)), "gaps"),
        (lambda: Tasks(tokenizer()), "cannot spell"),
    ],
)
def test_invalid_calls(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call()
