"""The cheapest output of a weighted relation, against enumerating its paths."""

import math
import pickle
import random
from functools import cache

import pynini
import pytest
from pynini import cross, union
from pynini.lib import byte
from pynini.lib.pynutil import add_weight, delete, insert

import fstlm
from fstlm import EOS, Transducer, grammars
from fstlm.automata import core, derived, graph
from fstlm.testing import Oracle, RandomSource
from tests.zoo import ANY, LETTER, texts

SEEDS = range(40)


class Relation:
    """Random arcs over a and b. Few weights and short outputs make many ties."""

    def __init__(self, seed, total=False):
        generator = random.Random(seed)
        states = range(generator.randint(1, 4))
        weights = generator.choice([[0], [0, 1], [-0.1, 0.1, 0.2, 0.3], [0, 0, 0.5, 2]])

        def arc(state, read, to):
            written = "".join(generator.choices("ab", k=generator.choice([0, 1, 1, 2])))
            return state, read, written, generator.choice(weights), to

        self.arcs = [
            arc(state, read, generator.choice(states))
            for state in states
            for read in "ab"
            for _ in range(generator.randint(total, 2))
        ]
        # Arcs that read nothing only go forward, so each input has finitely many paths.
        self.arcs += [arc(q, "", q + 1) for q in states[:-1] if generator.random() < 0.3]
        finals = [q for q in states if total or generator.random() < 0.6]
        self.finals = {state: generator.choice(weights) for state in finals}
        self.states = len(states)
        self.outputs = cache(self._outputs)

    def fst(self):
        fst = pynini.Fst()
        fst.add_states(self.states)
        fst.set_start(0)
        for state, weight in self.finals.items():
            fst.set_final(state, weight)
        for state, read, written, weight, to in self.arcs:
            middle, labels = fst.add_state(), [*written.encode(), 0, 0]
            fst.add_arc(state, pynini.Arc(ord(read or "\0"), labels[0], weight, middle))
            fst.add_arc(middle, pynini.Arc(0, labels[1], 0, to))
        return fst

    def _outputs(self, text):
        costs = {}

        def follow(state, rest, output, cost):
            if not rest and state in self.finals:
                total = cost + round(10 * self.finals[state])
                costs[output] = min(total, costs.get(output, math.inf))
            for origin, read, written, weight, to in self.arcs:
                if origin == state and rest.startswith(read):
                    follow(to, rest[len(read) :], output + written, cost + round(10 * weight))

        follow(0, text.decode(), "", 0)
        return [x.encode() for x in sorted(costs, key=lambda x: (costs[x], len(x), x))]

    def __call__(self, text):
        return next(iter(self.outputs(text)), None)

    def transducer(self):
        return Transducer(self.fst(), alphabet="ab")


@pytest.fixture(params=["whole", "lazy"])
def form(request, monkeypatch):
    """Small machines are made whole if they can be, and here also run as large ones do."""
    if request.param == "lazy":
        monkeypatch.setattr(derived, "_SMALL", 0)
        monkeypatch.setattr(derived, "_CHECKED", 0)
        monkeypatch.setattr(graph, "_MANY", 0)
    monkeypatch.setattr(derived, "QUICK_WORK", 40_000)
    return request.param


def assert_model(lm, oracle, length=3):
    def close(logprob, expected):
        assert math.exp(logprob) == pytest.approx(expected, rel=1e-9, abs=1e-15)

    for output in {*texts(length), *list(oracle.outputs)[:10]}:
        close(lm.logprob(output), oracle.prob(output))
        close(lm.prefix_logprob(output), oracle.prefix_prob(output))
        if oracle.prefix_prob(output):
            found, expected = lm.next_logprobs(output), oracle.next_probs(output)
            for symbol in {b"a", b"b", EOS, *expected}:
                close(found[symbol], expected.get(symbol, 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_outputs_and_the_cheapest_equal_enumeration(seed, form, tmp_path):
    relation = Relation(seed)
    f = relation.transducer()
    f.cheapest().save(tmp_path / "f.json")
    copy = Transducer(ANY, alphabet="ab")
    functions = [
        f.cheapest(),
        f.cheapest() @ copy,
        copy @ f.cheapest(),
        (copy @ f @ copy).cheapest(),
        Transducer(f.to_pynini(), alphabet="ab").cheapest(),
        Transducer.load(tmp_path / "f.json"),
        pickle.loads(pickle.dumps(f.cheapest() @ copy)),
    ]
    for text in texts(4):
        expected = relation.outputs(text)
        assert f.outputs(text) == expected
        assert f.outputs(text, top=2) == expected[:2]
        assert [g.outputs(text) for g in functions] == [expected[:1]] * len(functions)
        if expected:
            assert [g(text) for g in functions] == expected[:1] * len(functions)


@pytest.mark.parametrize("seed", SEEDS)
def test_after_a_model_it_equals_the_oracle(seed, form):
    relation, source = Relation(seed, total=True), RandomSource(("a", "b", "ab"), seed, 3)
    lm = source.model(threshold=0) >> relation.transducer().cheapest()
    assert_model(lm, Oracle(source, relation))


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_between_other_functions_after_a_model(seed, form):
    first, second = Relation(seed, total=True), Relation(seed + 100, total=True)
    source = RandomSource(("A", "b", "ab"), seed, 3)
    lm = source.model(threshold=0) >> grammars.lowercase() >> first.transducer().cheapest()
    assert_model(lm, Oracle(source, lambda x: first(x.lower())), 2)
    lm >>= second.transducer().cheapest()
    assert_model(lm, Oracle(source, lambda x: second(first(x.lower()))), 2)


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_made_total_after_a_model(seed, form):
    relation, source = Relation(seed), RandomSource(("a", "b", "ab"), seed, 3)

    def expected(text):
        size = max((n for n in range(1, len(text) + 1) if relation.outputs(text[:n])), default=0)
        rest = text[size or 1 :]
        return (relation(text[:size]) if size else text[:1]) + (expected(rest) if rest else b"")

    def total(text):
        return expected(text) if text else relation(text) or b""

    f = relation.transducer().cheapest().make_total()
    assert [f(text) for text in texts(4)] == list(map(total, texts(4)))
    assert_model(source.model(threshold=0) >> f, Oracle(source, total), 2)


def test_precovers_of_random_relations():
    found = 0
    for seed in SEEDS:
        relation = Relation(seed)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(derived, "QUICK_WORK", 40_000)
            patch.setattr(derived, "MAX_WORK", 40_000)
            try:
                cover = relation.transducer().cheapest().precover("ab")
                cover.quotient_is_finite()
            except fstlm.LimitError as error:
                assert "whole machine" in str(error)
                continue
        found += 1
        for text in texts(5):
            begun = any(cover.in_quotient(text[:n]) for n in range(len(text) + 1))
            assert begun + cover.in_remainder(text) == (relation(text) or b"").startswith(b"ab")
    assert found >= 25


def test_ties_between_named_symbols_go_by_their_names(form):
    table = pynini.SymbolTable()
    for name in ("<eps>", "z", "m", "b"):
        table.add_symbol(name)
    names = [pynini.accep(name, token_type=table) for name in "zmb"]
    fst = union(cross("a", union(*names[:2])), cross("b", union(*names))).star
    f = Transducer(fst, ("byte", table), alphabet="ab").cheapest()
    assert f("ab") == ("m", "b")
    lm = fstlm.from_function(lambda _: {"a": 0.3, "b": 0.2, EOS: 0.5}, "ab", memory=0) >> f
    assert lm.logprob(("m", "b")) == pytest.approx(math.log(0.3 * 0.2 * 0.5))


def test_weights_are_rounded_so_that_equal_sums_tie():
    f = Transducer(
        union(
            add_weight(add_weight(cross("a", "x"), 0.1), 0.2),
            cross("a", "yy") + pynini.accep("", weight=0.3),
        )
    )
    assert f.outputs("a") == [b"x", b"yy"]


GREY = (add_weight(cross("grey", "gray"), -1) | add_weight(byte.BYTE, 1)).star


def test_the_usual_idiom_is_refused_with_a_way_out_that_works():
    lm = fstlm.fit_ngram(["grey", "gray", "green"], 3)
    for call in (lambda: lm >> GREY, lambda: Transducer(GREY)("a grey cat")):
        with pytest.raises(fstlm.Error, match=r"gives both .*\.cheapest\(\)"):
            call()
    assert Transducer(GREY)("a cat") == b"a cat"
    f = Transducer(GREY).cheapest()
    assert f(b"a grey\0grey \xff") == b"a gray\0gray \xff"
    assert f.is_functional() and f.is_total() and f.has_bounded_delay()
    both = math.exp(lm.logprob("grey")) + math.exp(lm.logprob("gray"))
    assert (lm >> f).logprob("gray") == pytest.approx(math.log(both))
    assert set(f.precover("gray").quotient_strings()) == {b"gray", b"grey"}


def test_weights_survive_composing_saving_and_export(tmp_path):
    first = Transducer(add_weight(cross("a", "x"), 1.5) | add_weight(cross("a", "y"), 1))
    second = Transducer(add_weight(cross("x", "1"), -1) | add_weight(cross("y", "2"), 100.1))
    (first @ second).save(tmp_path / "f.json")
    loaded = Transducer.load(tmp_path / "f.json")
    assert loaded.outputs("a") == [b"1", b"2"]
    paths = pynini.compose("a", loaded.to_pynini()).paths()
    assert {y: float(w) for _, y, w in paths.items()} == pytest.approx({"1": 0.5, "2": 101.1})
    assert {x for *_, x in first.to_networkx().edges(data="weight")} >= {1.5, 1}


def test_a_negative_cycle_is_refused_with_a_witness(tmp_path):
    f = Transducer("ab" + add_weight(insert("x"), -1).star)
    (Transducer(ANY) @ f).save(tmp_path / "f.json")
    loaded = Transducer.load(tmp_path / "f.json")
    for call in (f.cheapest, lambda: f.outputs("ab"), loaded.cheapest):
        with pytest.raises(fstlm.Error, match=r"writes 'x' .* weighs -1, .* 'ab' cheaper"):
            call()
    with pytest.raises(fstlm.Error, match="remove the closure") as caught:
        f("ab")
    assert "cheapest" not in str(caught.value)
    assert Transducer(add_weight("a", -1).star).cheapest()("aa") == b"aa"  # that loop reads


def test_endless_outputs(monkeypatch):
    monkeypatch.setattr(core, "MAX_OUTPUTS", 100)
    f = Transducer("a" + add_weight(insert(LETTER), 1).star)
    assert f.cheapest()("a") == b"a"
    assert f.outputs("a", top=20) == [b"a" + x for x in texts(4)[:20]]
    assert (Transducer(ANY) @ f).cheapest()("a") == b"a"
    with pytest.raises(fstlm.LimitError, match=r"64 outputs or more.* pass top"):
        f.outputs("a")
    with pytest.raises(fstlm.LimitError, match="top of at most 8"):
        (Transducer(ANY) @ f).outputs("a", top=20)
    with pytest.raises(fstlm.Error, match="in Pynini"):
        f @ ANY
    with pytest.raises(fstlm.LimitError, match="100 outputs or more"):
        Transducer(cross("a", LETTER).star).outputs("a" * 7)
    with pytest.raises(fstlm.Error, match="top=0"):
        f.outputs("a", top=0)


def majority():
    """Each letter becomes whichever of a and b the whole input has more of."""
    return Transducer(
        union(*((cross(x, x) | add_weight(cross(y, x), 1)).star for x, y in ("ab", "ba"))),
        alphabet="ab",
    ).cheapest()


def test_unbounded_delay_is_named_with_a_witness(monkeypatch):
    monkeypatch.setattr(derived, "MAX_WORK", 40_000)
    f = majority()
    assert f("abbab") == b"bbbbb"
    with pytest.raises(fstlm.LimitError, match=r"each further 'a' leaves .* undecided; applying"):
        f.precover("a").quotient_is_finite()
    lm = fstlm.from_function(lambda _: {"a": 0.5, "b": 0.499, EOS: 0.001}, "ab", memory=0) >> f
    assert lm.logprob("bb") == pytest.approx(math.log(0.499**2 * 0.001))
    with pytest.raises(fstlm.LimitError, match=r"score or logprob.* each further 'a'"):
        lm.prefix_logprob("b")


def test_a_rival_that_can_never_win_does_not_hold_output_back():
    f = Transducer(cross("a", "x") + ANY | add_weight(cross("a", "y"), 1) + ANY | "b" + ANY | "")
    lm = fstlm.from_function(lambda _: {"a": 0.6, "b": 0.399, EOS: 0.001}, "ab", memory=0)
    assert (lm >> f.cheapest()).prefix_logprob("x") == pytest.approx(math.log(0.6))


def test_weights_too_large_for_a_search(form):
    f = Transducer((add_weight(cross("a", "x"), 1e9) | cross("a", "y") | delete("b")).star)
    assert f.cheapest()("ab") == b"y"
    lm = fstlm.from_function(lambda _: {"a": 0.5, EOS: 0.5}, "a", memory=0) >> f.cheapest()
    if form == "whole":
        assert lm.logprob("y") == pytest.approx(math.log(0.25))
    else:
        with pytest.raises(fstlm.LimitError, match="scale them down"):
            lm.logprob("y")


def without_memory(probabilities):
    """Its memory is not declared, so that a search must prune."""
    return fstlm.from_function(lambda _: probabilities, [x for x in probabilities if x is not EOS])


def test_a_number_that_may_go_on_is_counted_by_its_ending(form):
    digits = union(*"0123456789").plus
    ordinal = add_weight(insert("<") + digits + cross("th", ">"), -1)
    f = Transducer((ordinal | add_weight(byte.BYTE, 1)).star).cheapest()
    lm = without_memory({**dict.fromkeys("0123456789", 0.07), "th": 0.003, " ": 0.2, EOS: 0.097})
    found = (lm >> f).estimate(" 12")
    assert found.logprob == pytest.approx(math.log(0.2 * 0.07**2 * 0.99), abs=0.02)
    assert found.merged > 0.1 > found.dropped


def test_endings_that_mislead_are_warned_of_with_a_witness():
    lm = without_memory({"a": 0.5, "b": 0.499, EOS: 0.001}) >> majority()
    with pytest.warns(RuntimeWarning, match="may be unbounded.* each further 'a'"):
        lm.prefix_logprob("b")


def test_tags_do_not_keep_every_silent_token(form):
    """Each word's long tag is pending, and any amount of whitespace writes the same."""
    spaces = delete(union(" ", "\n").star)
    tags = union(insert("the word is ") + LETTER.plus, insert("address ") + LETTER.plus + ".")
    f = Transducer(spaces + (add_weight(tags, 1) + insert(";") + spaces).star).cheapest()
    calls = []
    probabilities = {"a": 0.4, "b": 0.4, " ": 0.1, "\n": 0.05, EOS: 0.05}
    source = fstlm.from_function(lambda x: calls.append(x) or probabilities, "ab \n")
    lm = source >> f.make_total()
    # Without whitespace, the two words would be one.
    expected = 0.4**3 * 0.15 / 0.85**3 * 0.05
    assert (lm.score("ab a").logprob_nats[0]) == pytest.approx(math.log(expected), abs=0.01)
    assert len(calls) < 500


def test_a_large_function_is_left_as_it_is():
    f = Transducer(cross(" ", "x").star + cross("b", " ") | "z" * 1100)
    lm = fstlm.from_function(lambda _: {"a": 0.3, "b": 0.2, " ": 0.3, EOS: 0.2}, "ab ", memory=0)
    plain, chosen = ((lm >> g.make_total("skip")).prefix_logprob("x") for g in (f, f.cheapest()))
    assert chosen == pytest.approx(plain)


def test_a_short_rare_token_that_stands_for_a_long_word_is_kept(form):
    rules = add_weight(cross("1,0", "ten"), -1) | add_weight(cross("1", "one"), -1)
    f = Transducer((rules | add_weight(byte.BYTE, 1)).star).cheapest()
    rare = {"1": 1e-5, "ten": 1e-6, ",": 0.3, "0": 0.3, " ": 0.3}
    lm = without_memory({**rare, EOS: 1 - sum(rare.values())}) >> f
    assert lm.prefix_logprob(" ten ") == pytest.approx(math.log(0.09 * 1.9e-6), abs=0.01)
