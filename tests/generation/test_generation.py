"""Sampling, greedy decoding and beam search, against enumeration."""

import math
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fstlm
from fstlm import EOS, grammars
from fstlm.generation import ancestral
from fstlm.inference import policy
from fstlm.model import pipeline_of
from fstlm.sources.function import FunctionSource
from fstlm.sources.spacing import Spacing
from fstlm.testing.cases import RandomSource
from fstlm.testing.oracle import Oracle
from fstlm.testing.strategies import sources, transducers
from tests.conftest import starve
from tests.zoo import ZOO

SOURCE = RandomSource(("a", "b", "ab", "bab"), seed=3, max_length=3, memory=None, sparse=False)
DELETE_B = ZOO["deletion"].transducer
SHAPES = [
    {"temperature": 0.5},
    {"temperature": 2.5},
    {"top_k": 2},
    {"top_p": 0.7},
    {"temperature": 0.7, "top_k": 2, "top_p": 0.8},
]


@pytest.fixture
def batched(monkeypatch):
    """Hypotheses wait for their pass, as they do with a network."""
    monkeypatch.setattr(FunctionSource, "batch_size", 2)


def unigram(probabilities, memory=0):
    return fstlm.from_function(lambda _: probabilities, list(probabilities), memory=memory)


def reshaped(probabilities, temperature=1.0, top_k=None, top_p=1.0):
    ranked = sorted(probabilities, key=probabilities.get, reverse=True)[:top_k]
    weights = {symbol: probabilities[symbol] ** (1 / temperature) for symbol in ranked}
    kept = {}
    for symbol in ranked:
        if sum(kept.values()) < top_p * sum(weights.values()):
            kept[symbol] = weights[symbol]
    return {symbol: weight / sum(kept.values()) for symbol, weight in kept.items()}


def outputs(oracle, prefix, room=math.inf, **shape):
    """The distribution that reshaping each symbol's gives."""
    if not room:
        return {prefix: 1.0}
    found = {}
    for symbol, p in reshaped(oracle.next_probs(prefix), **shape).items():
        rest = {prefix: 1} if symbol is EOS else outputs(oracle, prefix + symbol, room - 1, **shape)
        found |= {output: p * q for output, q in rest.items()}
    return found


def fits(samples, expected):
    """Pearson's test at a level of 1e-4, by Wilson and Hilferty's approximation."""
    counts, size = Counter(samples), len(samples)
    if not set(counts) <= set(expected):
        return False
    cells = [[0, 0.0]]
    for output in sorted(expected, key=expected.get):
        if cells[-1][1] >= 5:
            cells.append([0, 0.0])
        cells[-1][0] += counts[output]
        cells[-1][1] += size * expected[output]
    freedom = max(len(cells) - 1, 1)
    statistic = sum((seen - due) ** 2 / due for seen, due in cells)
    return statistic < freedom * (1 - 2 / (9 * freedom) + 3.72 * (2 / (9 * freedom)) ** 0.5) ** 3


def draw(lm, prefix, size=250, **keywords):
    return [lm.sample(prefix, seed, **keywords) for seed in range(size)]


def test_the_fit_can_fail():
    samples, oracle = draw(SOURCE.model(), b""), Oracle(SOURCE)
    assert fits(samples, oracle.outputs)
    assert not fits(samples, outputs(oracle, b"", temperature=0.5))


@pytest.mark.parametrize("prefix", [b"", b"ba"])  # which the token "bab" runs past
@pytest.mark.parametrize(
    "name",
    [
        "copy",
        "lookahead of one",
        "first output decided by the last input",
    ],
)
def test_plain_samples(name, prefix):
    lm = SOURCE.model(threshold=0) >> ZOO[name].transducer
    assert fits(draw(lm, prefix), outputs(Oracle(SOURCE, ZOO[name]), prefix))


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("deletion", b"a"),
        ("parity emitted at the end", b""),
        ("output without input", b"a"),
        ("output without input", b"abb"),
        ("doubled unless the length is even", b"aaa"),
    ],
)
def test_plain_samples_with_deletion_and_output_at_either_end(name, prefix, batched):
    lm = SOURCE.model(threshold=0) >> ZOO[name].transducer
    assert fits(draw(lm, prefix), outputs(Oracle(SOURCE, ZOO[name]), prefix))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize(("name", "prefix"), [("lookahead of one", b"ba"), ("deletion", b"")])
def test_reshaped_samples(name, prefix, shape, batched):
    lm = SOURCE.model(threshold=0) >> ZOO[name].transducer
    expected = outputs(Oracle(SOURCE, ZOO[name]), prefix, 3, **shape)
    assert fits(draw(lm, prefix, 200, max_symbols=3, **shape), expected)


def test_a_choice_that_is_made_before_every_hypothesis_is_known(batched):
    # After "a", 40% of the weight waits for a pass, and most of that goes to the rarest symbol.
    first = {"ab": 0.35, "ac": 0.2, "ad": 0.05, "a": 0.4}

    def source(history):
        return {(): first, ("a",): {"d": 0.8, "b": 0.2}}.get(history, {EOS: 1.0})

    lm = fstlm.from_function(source, [*first, "b", "d"], threshold=0)
    for shape in ({"temperature": 0.8}, {"top_k": 2}, {"top_p": 0.75}, {"top_p": 0.4}):
        assert fits(draw(lm, b"", 400, **shape), outputs(Oracle(source), b"", **shape))


@pytest.mark.parametrize("shape", [{}, {"temperature": 0.6}], ids=str)
def test_a_search_takes_over_where_frontiers_multiply(shape, batched, monkeypatch):
    monkeypatch.setattr(ancestral, "_LIMIT_DIVISOR", FunctionSource.max_live)
    hard = ZOO["first output decided by the last input"]
    samples = draw(SOURCE.model(threshold=0) >> hard.transducer, b"b", 120, max_symbols=2, **shape)
    assert fits(samples, outputs(Oracle(SOURCE, hard), b"b", 2, **shape))


def test_a_grammar_of_whole_characters_after_a_finite_state_source():
    lm = fstlm.fit_ngram(["the colour grey"] * 2, order=4)
    lm >>= grammars.replace({"colour": "color", "grey": "gray"})
    assert lm.sample(temperature=0) == b"the color gray"


def test_unbounded_delay_after_a_source_that_need_not_end():
    hard = ZOO["first output decided by the last input"]
    lm = unigram({"a": 0.3, "b": 0.6, EOS: 0.1}) >> hard.transducer
    assert lm.sample("a", temperature=0, max_symbols=3) == b"abbb"
    assert lm.sample("ab", seed=0).startswith(b"ab")


@pytest.mark.parametrize("patience", [0, 5000])
def test_a_finite_state_source_with_a_silent_loop(patience, monkeypatch):
    monkeypatch.setattr(policy, "MAX_SILENT_TOKENS", patience)
    lm = unigram({"a": 0.1, "ba": 0.1, "b": 0.6, EOS: 0.2}) >> DELETE_B
    expected = {b"a": 1 / 2, b"aa": 1 / 4, b"aaa": 1 / 4}
    assert fits(draw(lm, b"a", 200, max_symbols=2), expected)


def test_silent_loops_end_or_raise():
    rare_exit = unigram({"b": 1.0, "a": 3e-30}) >> DELETE_B
    assert rare_exit.sample(seed=0, max_symbols=2) == b"aa"
    with pytest.raises(fstlm.Error, match="neither writes"):
        (unigram({"b": 1.0}) >> DELETE_B).sample(temperature=0)
    endless = unigram({"b": 1.0}, memory=None) >> DELETE_B
    with pytest.raises(fstlm.LimitError, match="write nothing"):
        endless.sample()
    with pytest.raises(fstlm.Error, match=r"write nothing|neither writes"):
        endless.sample(top_p=0.5)


def test_the_dummy_prefix_is_no_part_of_a_sample(monkeypatch):
    monkeypatch.setattr(FunctionSource, "spacing", Spacing(prefix=True))
    source = RandomSource((" ", " a", "a"), seed=1, max_length=3, memory=None, sparse=False)
    oracle = Oracle(source, lambda text: text.removeprefix(b" "))
    for prefix, shape in ((b"", {}), (b" ", {}), (b"", {"temperature": 0.7})):
        samples = draw(source.model(threshold=0), prefix, 200, **shape)
        assert fits(samples, outputs(oracle, prefix, **shape))


def test_named_symbols():
    lm, oracle = SOURCE.model(unit="token"), Oracle(SOURCE, unit="token")
    total = oracle.prefix_prob(("ab",))
    expected = {y: p / total for y, p in oracle.outputs.items() if y[:1] == ("ab",)}
    assert fits(draw(lm, ("ab",)), expected)
    assert lm.beam(("ab",), width=100)[0][0] == max(expected, key=expected.get)


def enumerated_beam(oracle, prefix, width, room):
    """None if rounding could decide which outputs stay."""
    live, found = [prefix], {}
    for _ in range(room):
        steps = [
            (oracle.prefix_prob(y) * p, y, symbol)
            for y in live
            for symbol, p in oracle.next_probs(y).items()
        ]
        steps.sort(key=lambda step: -step[0])
        if len(steps) > width and math.isclose(steps[width - 1][0], steps[width][0]):
            return None
        found |= {y: p for p, y, symbol in steps[:width] if symbol is EOS}
        live = [y + symbol for _, y, symbol in steps[:width] if symbol is not EOS]
    found |= {y: oracle.prefix_prob(y) for y in live}
    best = sorted(found, key=found.get, reverse=True)
    if len(best) > width and math.isclose(found[best[width - 1]], found[best[width]]):
        return None
    return {y: math.log(found[y] / oracle.prefix_prob(prefix)) for y in best[:width]}


@pytest.mark.usefixtures("engine")
@settings(max_examples=40)
@given(sources(), transducers(), st.sampled_from([1, 2, 3, 1000]), st.data())
def test_greedy_and_beams_equal_enumeration(source, f, width, data):
    oracle, lm = Oracle(source, f), source.model(threshold=0) >> f.fst()
    output = data.draw(st.sampled_from(sorted(oracle.outputs)))
    prefix, room = output[: data.draw(st.integers(0, 3))], data.draw(st.sampled_from([30, 2]))
    if greedy := enumerated_beam(oracle, prefix, 1, room):
        assert [lm.sample(prefix, max_symbols=room, temperature=0)] == list(greedy)
        assert [lm.sample(prefix, 0, room, top_k=1)] == list(greedy)
    if expected := enumerated_beam(oracle, prefix, width, room):
        found = lm.beam(prefix, width=width, max_symbols=room)
        assert dict(found) == pytest.approx(expected, abs=1e-9)
        assert found == sorted(found, key=lambda entry: -entry[1])
    assert oracle.prob(lm.sample(prefix, seed=0)) > 0


@pytest.mark.filterwarnings("ignore:the search dropped")
@pytest.mark.usefixtures("engine")
@settings(max_examples=30)
@given(sources(), transducers(), st.sampled_from([0.01, 1.0]), st.data())
def test_a_coarse_search_still_continues_any_possible_prefix(source, f, threshold, data):
    prefix = data.draw(st.sampled_from(sorted(Oracle(source, f).outputs)))[:4]
    lm = source.model(threshold=threshold, max_hypotheses=1) >> f.fst()
    for shape in ({}, {"temperature": 0}, {"top_p": 0.9}):
        assert lm.sample(prefix, 0, **shape).startswith(prefix)


def test_a_light_word_that_begins_a_heavy_one_can_still_be_chosen(batched):
    # At ten times the threshold, "a" would be dropped, and nothing else leads to "ac".
    def source(history):
        return {(): {"ab": 0.97, "a": 0.03}, ("a",): {"c": 1.0}}.get(history, {EOS: 1.0})

    lm = fstlm.from_function(source, ["ab", "a", "c", *map(str, range(50_000))])
    assert fits(draw(lm, b"", 400, top_k=2), {b"ab": 0.97, b"ac": 0.03})


def test_ties():
    lm = unigram({"b": 0.4, "a": 0.4, EOS: 0.2})
    assert lm.sample(temperature=0, max_symbols=2) == b"aa"
    assert set(draw(lm, b"", 20, max_symbols=1, top_k=1)) == {b"a", b"b"}


@pytest.mark.parametrize("temperature", [5e-324, 1e-9, 0.05])
def test_a_temperature_near_zero_is_greedy(temperature, batched):
    lm = unigram({"a": 0.7, "ab": 0.1, "b": 0.1, EOS: 0.1}, memory=None)
    assert lm.sample("", 0, 5, temperature=temperature) == b"aaaaa"


@pytest.mark.parametrize("shape", [{}, {"top_p": 0.9}], ids=str)
def test_a_stream_is_the_sample_and_computes_only_what_is_read(shape, monkeypatch):
    asked = []

    def source(history):
        asked.append(history)
        return {"a": 0.5, "bb": 0.5}

    lm = fstlm.from_function(source, ["a", "bb"])
    pieces = lm.stream("b", 7, 40, **shape)
    first = next(pieces)
    assert max(map(len, asked)) <= 1
    sample = b"b" + first + b"".join(pieces)
    assert len(sample) == 41
    starve(monkeypatch)
    assert fstlm.from_function(source, ["a", "bb"]).sample("b", 7, 40, **shape) == sample


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: lm.stream(temperature=-1), "temperature=-1"),
        (lambda lm: lm.stream(temperature=math.nan), "temperature=nan"),
        (lambda lm: lm.stream(temperature="hot"), "temperature='hot'"),
        (lambda lm: lm.stream(top_k=0), "top_k=0"),
        (lambda lm: lm.stream(top_p=0), "top_p=0"),
        (lambda lm: lm.stream(top_p=90), "top_p=90"),
        (lambda lm: lm.stream(seed=-1), "seed=-1"),
        (lambda lm: lm.stream("c"), "'c' has probability zero"),
        (lambda lm: lm.beam("c"), "'c' has probability zero"),
        (lambda lm: lm.beam(width=0), "width=0"),
    ],
)
def test_bad_arguments_raise_at_once(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call(SOURCE.model())


def test_gpt2_takes_about_one_pass_a_token(gpt2):
    source = pipeline_of(gpt2).source
    for shape in ({}, {"temperature": 0}):
        source.forget()
        before = source.counts.passes
        text = gpt2.sample("", 0, 30, **shape)
        assert source.counts.passes - before <= len(source.tokenize(text)) + 3


def test_gpt2_continues_from_inside_a_token(gpt2):
    assert gpt2.sample("It was unfortun", 0, 3) == b"It was unfortunate"
    lm = gpt2 >> grammars.lowercase()
    assert lm.sample("the united sta", max_symbols=3, temperature=0) == b"the united states"


def test_branching_from_a_state_copies_no_cache(gpt2):
    (tree,), counts = pipeline_of(gpt2).source.evaluators, pipeline_of(gpt2).source.counts
    pipeline_of(gpt2).source.forget()
    state = gpt2.start().advance("It was late, and the owls that lived in the barn began to hunt")
    before = dict(state.next_logprobs())
    stores = {name: store.data_ptr() for name, store in tree.keys.stores.items()}
    slots, rows = dict(tree.held.slots), counts.tokens
    for symbol in ".,;":
        state.advance(symbol).next_logprobs()
    assert {name: store.data_ptr() for name, store in tree.keys.stores.items()} == stores
    assert slots.items() <= tree.held.slots.items()
    assert (
        3 <= counts.tokens - rows == len(tree.held.slots) - len(slots) < len(slots)
    )  # new tokens only
    assert dict(state.next_logprobs()) == before
