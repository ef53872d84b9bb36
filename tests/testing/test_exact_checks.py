"""The checks between transducers, the common scripts, and the strategy `inputs`."""

import re

import pynini
import pytest
from hypothesis import Phase, find, given, settings
from pynini import cross
from pynini.lib import byte, pynutil, utf8

import fstlm
from fstlm import Transducer, grammars, testing
from fstlm.automata import difference
from fstlm.testing import (
    check_equals,
    check_idempotent,
    check_round_trip,
    check_total_function,
    inputs,
    transducers,
)
from tests.automata.test_difference import LONG, dictionary
from tests.automata.test_rational import table
from tests.testing.test_testing import DIGITS, fails, rule
from tests.zoo import ANY, texts

pytestmark = pytest.mark.filterwarnings("error")

WEIGHTED = (pynutil.add_weight(cross("grey", "gray"), -1) | pynutil.add_weight(byte.BYTE, 1)).star


def keywords(*words):
    return pynini.cdrewrite(cross(pynini.union(*words), "#"), "", "", byte.BYTE.star)


def drawn(f, count):
    found = []

    @settings(max_examples=count, phases=[Phase.generate], derandomize=True)
    @given(inputs(f))
    def collect(text):
        found.append(text)

    collect()
    return found


def test_one_more_long_keyword_fails_with_that_keyword():
    small, big = keywords("if", "else"), keywords("if", "else", "synchronized")
    with fails("on 'synchronized' the first transducer gives 'synchronized', but the second gives"):
        check_equals(small, Transducer(big))
    with fails("on 'synchronized' the first transducer gives '#'"):
        check_equals(big, small)
    check_equals(small, keywords("else", "if"))
    check_equals(small, big, ["if", "synchronize"])
    entries = dictionary(300)
    with fails(f"on '{LONG}' "):
        check_equals(grammars.replace(entries), grammars.replace(entries | {LONG: ""}))


def test_a_domain_is_part_of_a_function():
    with fails("on '' the first transducer rejects it, but the second gives ''"):
        check_equals(DIGITS, byte.DIGIT.star)


def test_the_rule_for_nul_is_no_fault():
    squeeze = Transducer.from_step(lambda last, x: (x * (x != last), x), b"", alphabet="a\0")
    fst = Transducer(rule("a", "", "a", letters=pynini.accep("a")), alphabet="a\0")
    assert squeeze.find_difference(fst)[0] == b"\0\0"
    check_equals(squeeze, fst)


def test_every_character_of_the_common_scripts_is_tried():
    tried = set()
    check_equals(grammars.replace({}, whole_words=False), lambda x: tried.add(x) or x, trials=1)
    for first, last in ["ĀŽ", "αω", "Ѐӿ", "אב", "بغ", "कह", "กฮ", "ぁゖ", "一龥", "가힣", "😀🙏"]:
        assert tried.issuperset(map(chr, range(ord(first), ord(last) + 1)))


def test_a_lowercaser_that_lacks_one_letter():
    capitals = [x for x in map(chr, range(1, 0x20000)) if x != x.lower() and x != "Ł"]
    lower = pynini.string_map([(x, x.lower()) for x in capitals]).optimize()
    f = (lower | pynini.difference(utf8.VALID_UTF8_CHAR, pynini.union(*capitals).optimize())).star
    with fails("on 'Ł' the transducer gives 'Ł', but the function gives 'ł'"):
        check_equals(f, lambda text: "".join(map(str.lower, text)), trials=1)


def test_default_inputs_hold_the_keys_of_a_lazy_dictionary():
    with fails(f"on '{LONG}' "):
        check_equals(Transducer(byte.BYTE.star) @ grammars.replace({LONG: "x"}), str)
    with fails(f"on '{LONG}' "):
        check_equals(grammars.replace({LONG: "x"}), str)


def test_a_check_that_cannot_be_exact_says_so(monkeypatch):
    monkeypatch.setattr(difference, "MAX_WORK", 20_000)
    counting = Transducer.from_step(lambda n, x: (x, n + 1), 0, alphabet="ab")
    copy = Transducer(ANY, alphabet="ab")
    for check in (
        lambda: check_equals(counting, copy),
        lambda: check_idempotent(counting),
        lambda: check_round_trip(counting, copy),
    ):
        with pytest.warns(RuntimeWarning, match="only a sample of inputs") as caught:
            check()
        assert caught[0].filename == __file__
    late = Transducer.from_step(lambda n, x: (x * (n != 2000), n + 1), 0, alphabet="ab")
    with pytest.raises(AssertionError, match="the first transducer gives"):
        check_equals(late, copy, examples=["a" * 2001])


def test_weighted_relations_and_their_cheapest_functions():
    f = Transducer(WEIGHTED)
    for check in (
        lambda: check_total_function(f),
        lambda: check_equals(f, str),
        lambda: check_equals(f, f),
        lambda: check_equals(f, lambda _: None, ["grey"]),
        lambda: check_equals(byte.BYTE.star, f, ["grey"]),
        lambda: check_idempotent(f),
        lambda: check_round_trip(f, byte.BYTE.star),
    ):
        with fails("not a function: 'grey' gives both 'gray' and 'grey'; call .cheapest()"):
            check()
    check_equals(f, str, ["gray"])
    check_total_function(f.cheapest())
    check_idempotent(f.cheapest())
    check_equals(f.cheapest(), rule("grey", "gray"))
    with fails("on 'grey' the transducer gives 'gray'"):
        check_equals(f.cheapest(), str)


def first_fault(is_fault):
    return next(filter(is_fault, texts(6)), None)


def reported(check, *machines):
    try:
        check(*machines)
    except AssertionError as error:
        return re.match(r"on '(\w*)'", str(error))[1].encode()
    return None


@settings(max_examples=60)
@given(transducers(total=False), transducers(total=False))
def test_random_functions_against_every_short_input(f, g):
    for found, is_fault in [
        (reported(check_idempotent, f.fst()), lambda x: f(x) is not None and f(f(x)) != f(x)),
        (reported(check_round_trip, f.fst(), g.fst()), lambda x: f(x) is not None and g(f(x)) != x),
    ]:
        shortest = first_fault(is_fault)
        assert found is None or is_fault(found)
        assert shortest is None or len(found) == len(shortest)


def test_idempotence():
    check_idempotent(grammars.lowercase())
    check_idempotent(grammars.words())
    check_idempotent(grammars.replace({"colour": "color"}, whole_words=False))
    with fails("on 'aabb' the transducer gives 'ab', and on that output it gives ''"):
        check_idempotent(rule("ab", ""))
    with fails("on 'a' the transducer gives 'b', and on that output it rejects it"):
        check_idempotent(cross("a", "b"))


def test_round_trips():
    escape = Transducer(rule("&", "&amp;")) @ rule("<", "&lt;")
    check_round_trip(escape, Transducer(rule("&lt;", "<")) @ rule("&amp;", "&"))
    check_round_trip(escape, escape.invert())
    with fails("on '&lt;' the first transducer gives '&amp;lt;', and on that output the second"):
        check_round_trip(escape, Transducer(rule("&amp;", "&")) @ rule("&lt;", "<"))
    with fails("not a function"):
        check_round_trip(grammars.lowercase(), grammars.lowercase().invert())
    # Named symbols cannot keep NUL, which is no fault of the rule.
    names = table("A", "B")
    spell = pynini.string_map([("a", "A"), ("b", "B")], output_token_type=names).star
    f = Transducer(spell, ("byte", names))
    check_round_trip(f, f.invert())


def test_an_output_that_is_not_undone_cannot_hide_behind_another(monkeypatch):
    monkeypatch.setattr(fstlm.automata.core, "QUICK_WORK", 0)
    with fails("'a' gives both 'a' and 'b'"):
        check_round_trip(cross("a", pynini.union("a", "b")), pynini.accep("a"))


def arcs_taken(fst, found):
    """How many arcs lie on an accepting path for one of the texts, and how many there are."""
    numbered = pynini.Fst()
    numbered.add_states(fst.num_states())
    numbered.set_start(fst.start())
    arcs = [(state, arc) for state in fst.states() for arc in fst.arcs(state)]
    for number, (state, arc) in enumerate(arcs, 1):
        numbered.add_arc(state, pynini.Arc(arc.ilabel, number, 0, arc.nextstate))
    for state in fst.states():
        numbered.set_final(state, fst.final(state))
    numbered.arcsort()
    taken = set()
    for one in found:
        line = pynini.Fst()
        data = one.encode(errors="surrogateescape")
        line.add_states(len(data) + 1)
        for index, label in enumerate(data):
            line.add_arc(index, pynini.Arc(label, label, 0, index + 1))
        paths = line.set_start(0).set_final(len(data)) @ numbered
        assert paths.num_states(), one
        taken |= {arc.olabel for state in paths.states() for arc in paths.arcs(state)}
    return len(taken - {0}), len(arcs)


@pytest.mark.parametrize(
    "fst",
    [
        pynini.string_map(dictionary(40).items()),
        pynini.cdrewrite(cross("colour", "color"), "", "s", pynini.union(*"colurs ").star),
        (DIGITS + (pynutil.insert(" ") + cross("中", "x") | pynini.accep("[255]", 1)).ques).plus,
        cross("a", pynini.union("x", "y")) + pynutil.insert("z").star,
    ],
)
def test_inputs_are_accepted_and_reach_every_arc(fst):
    taken, arcs = arcs_taken(fst.copy().connect(), drawn(fst, 400))
    assert taken == arcs


def test_inputs_of_lazy_machines():
    entries = dictionary(20)
    for f in (grammars.replace(entries), grammars.words() @ grammars.replace(entries)):
        found = " ".join(drawn(f, 400))
        assert all(word in found for word in entries)
    choice = Transducer(pynini.union(cross("ab", "x"), cross("ab", "y"), "c")).cheapest()
    assert set(drawn(choice, 30)) == {"ab", "c"}
    with pytest.raises(fstlm.LimitError, match="max_states"):
        inputs(Transducer.from_step(lambda n, x: (x, n + 1), 0, alphabet="a"))


def test_inputs_of_a_composition_that_has_no_whole_machine():
    xs = (cross("a", "x") | pynutil.add_weight(cross("b", "x"), 1)).star
    ys = (cross("b", "y") | pynutil.add_weight(cross("a", "y"), 1)).star
    first = Transducer(pynini.union(*"abc").star)
    f = first @ Transducer(xs | ys).cheapest()
    with pytest.raises(fstlm.LimitError, match=r"inputs\(first\).filter\(f.outputs\)"):
        inputs(f)
    assert set(find(inputs(first).filter(f.outputs), lambda x: len(set(x)) > 1)) == set("ab")


def test_inputs_keep_to_the_alphabet():
    assert set("".join(drawn(Transducer(byte.BYTE.star, alphabet="éж"), 50))) == set("éж")
    assert not re.search("[\udc80-\udcff]", "".join(drawn(utf8.VALID_UTF8_CHAR.star, 100)))
    assert "\0" not in "".join(drawn(grammars.words(), 100))
    assert set(drawn(pynini.accep(""), 5)) == {""}
    names = table("the", "cat")
    f = Transducer(pynini.accep("the cat", token_type=names), names)
    assert set(drawn(f, 5)) == {("the", "cat")}


def test_inputs_shrink_and_serve_check_equals():
    f = rule("colour", "color")
    shrinking = settings(phases=[Phase.generate, Phase.shrink], derandomize=True)
    assert len(find(inputs(f), lambda text: "colour" in text, settings=shrinking)) < 10
    with fails("the transducer gives"):
        check_equals(f, str, testing.inputs(f))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: inputs(pynini.Fst()), "accepts no input"),
        (lambda: inputs("a"), "not the str"),
        (lambda: check_idempotent(grammars.lowercase), "call it to get one"),
        (lambda: check_idempotent(Transducer(ANY, ("byte", table(*map(str, range(99)))))), "own"),
        (lambda: check_round_trip(ANY, Transducer(ANY, table(*map(str, range(99))))), "must read"),
        (lambda: check_equals(ANY, Transducer(ANY, table(*map(str, range(99))))), "same kinds"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call()
