"""`make_total` on whole words and large machines, and machines too large to check ahead."""

import math
import random
import re

import pynini
import pytest
from pynini import cross, union
from pynini.lib import byte
from pynini.lib.pynutil import add_weight, delete, insert

import fstlm
from fstlm import EOS, Transducer, grammars
from fstlm.automata import core, derived
from fstlm.automata.transducer import core_of
from fstlm.inference import pipeline
from fstlm.testing import Oracle, RandomSource
from tests.automata.test_cheapest import Relation, assert_model
from tests.zoo import ANY, LETTER, texts

# Determinizing this needs 2 ** 25 states.
LATE_A = ANY + "a" + LETTER**24


def test_whole_words():
    f = Transducer(cross("the", "DH-AH"))
    assert f.make_total()("then") == b"DH-AHn"
    words = f.make_total(whole_words=True)
    assert words("then “the” théthe the9 the") == "then “DH-AH” théthe the9 DH-AH".encode()
    assert f.make_total("mark", "_", whole_words=True)("then the then") == b"_DH-AH_"


@pytest.mark.parametrize("how", ["copy", "skip"])
@pytest.mark.parametrize("seed", range(15))
def test_whole_words_equal_a_regular_expression_and_the_oracle(seed, how):
    generator = random.Random(seed)
    keys = {"".join(generator.choices("ab ", k=generator.randint(1, 3))) for _ in range(4)}
    mapping = {key: generator.choice(["", "a", "bb"]) for key in sorted(keys)}
    longest_first = "|".join(sorted(mapping, key=len, reverse=True))

    def expected(text):
        def written(match):
            return mapping[match[1]] if match[1] else match[0] * (how == "copy")

        return re.sub(rf"(?<!\w)({longest_first})(?!\w)|.", written, text.decode()).encode()

    f = Transducer(union(*(cross(*pair) for pair in mapping.items())))
    f = f.make_total(how, whole_words=True)
    for _ in range(100):
        text = bytes(generator.choices(b"ab ", k=generator.randint(0, 8)))
        assert f(text) == expected(text)
    source = RandomSource(("a", "b", " ", "b a"), seed, 3)
    assert_model(source.model(threshold=0) >> f, Oracle(source, expected), 2)


def test_a_relation_is_refused_with_a_way_out_that_works():
    f = Transducer(cross("a", "x") | cross("a", "y"))
    with pytest.raises(fstlm.Error, match=r"'a' gives both 'x' and 'y'.*\.cheapest\(\)"):
        f.make_total()
    assert f.cheapest().make_total()("cab") == b"cxb"


def test_a_machine_that_cannot_be_determinized_is_made_total_at_once():
    f = Transducer(LATE_A @ cross(LETTER, "x").star).make_total()
    assert f("ba" + "b" * 26) == b"x" * 26 + b"bb"
    lm = fstlm.fit_ngram(["ab", "ba"], 2)
    assert (lm >> f).logprob("abab") == pytest.approx(lm.logprob("abab"))


def test_an_exact_sum_that_makes_too_many_arcs_is_refused():
    f = Transducer(LATE_A @ cross(LETTER, "x").star).make_total()
    with pytest.raises(fstlm.LimitError, match=r"arcs made on demand.* score or logprob"):
        (fstlm.fit_ngram(["ab", "ba"], 2) >> f).prefix_logprob("a")


def test_the_closure_of_a_long_union_takes_linear_space():
    words = [f"w{number}." for number in range(1_000)]
    f = Transducer(union(*(cross(word, word.upper()) for word in words)).star)
    assert f("w7.w999.") == b"W7.W999."
    assert core_of(f).machine.size < 30 * len(words)


@pytest.mark.parametrize("whole_words", [False, True])
def test_lazy_machines_are_saved_as_their_parts(whole_words, tmp_path):
    choice = Transducer(add_weight(cross("ab", "x"), 1) | cross("ab", "yy") | cross("b", "z"))
    total = choice.cheapest().make_total("mark", "_", whole_words=whole_words)
    (grammars.lowercase() @ grammars.replace({"c": "ab"}) @ total).save(tmp_path / "f.json")
    expected = b"yy_yy_" if whole_words else b"yy_yy_zz"
    assert Transducer.load(tmp_path / "f.json")("AB C bb") == expected


def test_applying_checks_only_that_input(monkeypatch):
    monkeypatch.setattr(core, "shortest_ambiguity", None)  # so any proof would fail
    f = Transducer(cross("1", "one") | cross("2", "two") | cross("2", "too"))
    assert f("1") == b"one"
    with pytest.raises(fstlm.Error, match="'2' gives both 'too' and 'two'"):
        f("2")


def test_a_priority_union_past_the_limit_names_a_way_out_that_works(monkeypatch):
    monkeypatch.setattr("fstlm.automata.operators.MAX_WORK", 10_000)
    first = Transducer(LATE_A @ delete(ANY))
    with pytest.raises(fstlm.LimitError, match=r"\(first \| second\)\.cheapest\(\)"):
        first.priority_union(ANY)
    f = (first | add_weight(ANY, 1000)).cheapest()
    assert [f("a" * 25), f("b" * 25)] == [b"", b"b" * 25]


@pytest.fixture
def unproved(monkeypatch):
    """As if every machine were too large to check ahead."""

    def give_up(*_):
        raise fstlm.LimitError("too large")

    for module in (core, pipeline):
        monkeypatch.setattr(module, "shortest_ambiguity", give_up)
        monkeypatch.setattr(module, "shortest_rejected", give_up)
    monkeypatch.setattr(derived, "_SMALL", 0)


def after_a_model(fst, source=None):
    lm = source or fstlm.from_function(lambda _: {"a": 0.4, "b": 0.4, EOS: 0.2}, "ab", memory=0)
    with pytest.warns(RuntimeWarning, match="too large to prove.*make_total"):
        return lm >> Transducer(fst, alphabet="ab")


def test_a_search_stops_at_a_text_with_two_outputs(unproved):
    lm = after_a_model(ANY | cross("bba", "bbb") + ANY)
    assert lm.prefix_logprob("a") == pytest.approx(math.log(0.4))
    for call in (lambda: lm.logprob("bba"), lambda: lm.prefix_logprob("bbb")):
        with pytest.raises(fstlm.Error, match=r"'bba' gives both .*\.cheapest\(\)"):
            call()
    with pytest.raises(fstlm.Error, match="gives both"):
        lm.score("bba")


def test_a_search_stops_at_a_text_with_no_output(unproved):
    lm = after_a_model(pynini.difference(ANY, (ANY + "bbb" + ANY).optimize()))
    with pytest.raises(fstlm.Error, match=r"rejects a text with 'bbb'.*make_total"):
        lm.prefix_logprob("abba")
    with pytest.raises(fstlm.Error, match="rejects a text with 'a'"):
        after_a_model("" | "a" + LETTER.plus | "b" + ANY).prefix_logprob("ab")


def test_paths_that_differ_and_then_die_are_no_fault(unproved):
    dead = (insert("a") | insert("b")) + byte.DIGIT
    assert after_a_model(ANY | "a" + dead).logprob("ab") == pytest.approx(math.log(0.032))


@pytest.mark.parametrize("seed", range(60))
def test_an_unchecked_relation_gives_an_error_or_the_right_number(seed, unproved):
    relation, source = Relation(seed, total=True), RandomSource(("a", "b", "ab"), seed, 2)
    lm = after_a_model(relation.fst(), source.model(threshold=0))
    for output in texts(2):
        # With no error, it must not matter which of a text's outputs is taken.
        either = [Oracle(source, lambda x, at=at: relation.outputs(x)[at]) for at in (0, -1)]
        try:
            found = math.exp(lm.logprob(output))
        except fstlm.Error as error:
            assert "not a function" in str(error)
            assert any(len(relation.outputs(text)) > 1 for text in texts(8))
        else:
            assert [oracle.prob(output) for oracle in either] == pytest.approx([found] * 2)
