"""find_difference, against trying every short input."""

import itertools
import random
from dataclasses import replace

import pynini
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pynini import cross
from pynini.lib import byte, pynutil, utf8

import fstlm
from fstlm import Transducer, grammars
from fstlm.automata import difference
from fstlm.testing import transducers
from tests.automata.test_rational import pairs, relation, table
from tests.zoo import ANY, LETTER, ZOO, texts

LONG = "pneumonoultramicroscopic"


def rule(old, new, left="", right="", letters=byte.BYTE):
    return Transducer(pynini.cdrewrite(cross(old, new), left, right, letters.star))


def check(found, first, second, longest=7):
    """That what was found is a difference between two Python functions, and a shortest one."""
    shortest = next((x for x in texts(longest) if first(x) != second(x)), None)
    if shortest is None:
        assert found is None or len(found[0]) > longest
    else:
        assert len(found[0]) == len(shortest)
    if found is not None:
        assert found[1:] == (first(found[0]), second(found[0])) and found[1] != found[2]


def dictionary(size):
    generator = random.Random(0)

    def word():
        return "".join(generator.choices("abcdefghijklmnopqrst", k=generator.randint(3, 7)))

    return {word(): word() for _ in range(size)}


@given(transducers(total=False), transducers(total=False))
def test_random_functions(f, g):
    check(f.transducer().find_difference(g.transducer()), f, g)


@given(transducers("ab", "a") | transducers(total=False), st.data())
def test_functions_that_differ_in_one_rule(f, data):
    changed = data.draw(st.sampled_from(sorted(f.outputs)))
    g = replace(f, outputs=f.outputs | {changed: data.draw(st.text("ab", max_size=2))})
    check(f.transducer().find_difference(g.transducer()), f, g)


@given(transducers(total=False))
def test_one_function_drawn_in_two_ways(f):
    other = pynini.reverse(pynini.reverse(f.fst()).optimize())
    assert f.transducer().find_difference(Transducer(other, alphabet="ab")) is None


def test_hard_functions():
    for f, g in itertools.product(ZOO.values(), repeat=2):
        check(
            f.transducer.find_difference(Transducer(g.fst.copy().optimize(), alphabet="ab")), f, g
        )


def test_a_state_that_is_reached_with_many_delays():
    """Both count the a's, one as it reads them and one at the end, which goes wrong at 6."""
    late = pynini.union(*(cross("a" * n + "b", "x" * min(n, 5)) for n in range(9)))
    early = Transducer(cross("a", "x") ** (0, 8) + pynutil.delete("b"))
    assert early.find_difference(late) == (b"aaaaaab", b"xxxxxx", b"xxxxx")


def test_copied_labels_are_not_taken_for_one():
    pair = Transducer(byte.LOWER + pynutil.delete(byte.LOWER))
    assert pair.find_difference(pynutil.delete(byte.LOWER) + byte.LOWER) == (b"ab", b"a", b"b")
    assert Transducer(byte.LOWER).find_difference(cross(byte.LOWER, "a")) == (b"b", b"b", b"a")


def test_a_relation_is_never_equal_to_itself():
    verdicts = set()
    for seed in range(150):
        fst = relation(random.Random(seed))
        inputs = [x for x, _ in pairs(fst)]
        verdicts.add(is_relation := len(set(inputs)) < len(inputs))
        if is_relation:
            with pytest.raises(fstlm.Error, match=r"not a function.*cheapest"):
                Transducer(fst).find_difference(fst)
    assert verdicts == {True, False}


def test_cheapest_functions():
    def first_output(fst):
        return lambda x: next(iter(Transducer(fst).outputs(x, 1)), None)

    decided = 0
    for seed in range(60):
        generator = random.Random(seed)
        one = relation(generator)
        other = one | pynutil.add_weight(relation(generator), 1)
        f, g = (Transducer(fst, alphabet="ab").cheapest() for fst in (one, other))
        found = f.find_difference(g)
        check(found, first_output(one), first_output(other), longest=3)
        decided += found is None
    assert 0 < decided < 60


def test_cheapest_functions_that_have_no_whole_machine():
    def majority(tie):
        xs = (cross("a", "x") | pynutil.add_weight(cross("b", "x"), 1)).star
        ys = (cross("b", "y") | pynutil.add_weight(cross("a", "y"), 1)).star
        return Transducer(xs | pynutil.add_weight(ys, tie), alphabet="ab").cheapest()

    assert majority(0.5).find_difference(majority(0.5)) is None
    assert majority(0.5).find_difference(majority(-0.5)) == (b"ab", b"xx", b"yy")


@pytest.mark.parametrize("name", ["lowercase", "words", "strip_accents", "normalize_numbers"])
def test_a_built_in_grammar_equals_its_export(name):
    f = getattr(grammars, name)()
    assert f.find_difference(f.to_pynini()) is None


def test_whether_built_in_grammars_commute():
    lower, words, digits = grammars.lowercase(), grammars.words(), grammars.mask_digits
    assert (lower @ words).find_difference(words @ lower) is None
    assert digits().find_difference(digits(runs=True)) == (b"00", digits()("00"), digits()("0"))


def test_large_dictionaries():
    entries = dictionary(2000)
    listed = Transducer(pynini.union(*(cross(*entry) for entry in entries.items())))
    longer = pynini.string_map([*entries.items(), (LONG, "x")])
    assert listed.find_difference(longer) == (LONG.encode(), None, b"x")
    f = grammars.replace(entries)
    assert f.find_difference(Transducer(longer).make_total(whole_words=True))[0] == LONG.encode()
    found = f.find_difference(grammars.replace(entries | {LONG: "x"}))
    assert found == (LONG.encode(), LONG.encode(), b"x")
    lower = grammars.lowercase()
    assert (lower @ f).find_difference(lower @ grammars.replace(entries)) is None


@given(st.data(), st.booleans())
def test_dictionaries_whose_entries_differ_but_whose_outputs_may_not(data, whole_words):
    entries = st.dictionaries(st.text("ab", min_size=1, max_size=2), st.text("ab", max_size=2))
    first = data.draw(entries)
    second = first | data.draw(st.sampled_from([{"aa": "aa"}, {"b": "b"}, {"aba": "b"}, {}]))
    f, g = (
        Transducer(pynini.string_map(x.items()), alphabet="ab").make_total(whole_words=whole_words)
        for x in (first, second)
    )
    check(f.find_difference(g), f, g, longest=5)


def test_a_lazy_dictionary_against_a_rule():
    anywhere = grammars.replace({"colour": "color"}, whole_words=False)
    assert anywhere.find_difference(rule("colour", "color")) is None
    found = grammars.replace({"colour": "color"}).find_difference(anywhere)
    assert found == (b"0colour", b"0colour", b"0color")


def test_alphabets_and_unseen_bytes_are_part_of_a_function():
    copy = Transducer(byte.BYTE.star)
    assert Transducer(ANY, alphabet="ab").find_difference(ANY) == (b"\0", None, b"\0")
    assert Transducer(ANY, alphabet="a").find_difference(ANY) == (b"b", None, b"b")
    assert copy.find_difference(utf8.VALID_UTF8_CHAR.star) is None
    assert copy.find_difference(copy.restrict(utf8.VALID_UTF8_CHAR.star)) == (
        b"\x80",
        b"\x80",
        None,
    )
    step = Transducer.from_step(lambda q, x: (x.strip(b"\0"), q), 0)
    assert step.find_difference(copy) == (b"\0", b"", b"\0")
    narrow = Transducer.from_step(lambda q, x: (x, q), 0, alphabet="a")
    assert narrow.find_difference(copy) == (b"0", None, b"0")


def test_named_symbols_are_compared_by_name():
    def copying(symbols, *names):
        return Transducer(
            pynini.union(*(pynini.accep(x, token_type=symbols) for x in names)).star, symbols
        )

    f = copying(table("cat", "dog"), "cat", "dog")
    assert f.find_difference(copying(table("emu", "dog", "cat"), "cat", "dog")) is None
    assert f.find_difference(copying(table("dog", "cat"), "cat")) == (("dog",), ("dog",), None)
    step = Transducer.from_step(lambda q, x: ([q], x), "cat", unit="token", alphabet="cat dog")
    assert f.find_difference(step) == (("dog",), ("dog",), ("cat",))
    with pytest.raises(fstlm.Error, match="same kinds of symbol"):
        f.find_difference(ANY)


def test_step_functions_without_an_end_of_states(monkeypatch):
    def copying_until(limit):
        return Transducer.from_step(lambda n, x: (x * (n != limit), n + 1), 0, alphabet="ab")

    copy = Transducer(ANY, alphabet="ab")
    assert copying_until(3000).find_difference(copy) == (b"a" * 3001, b"a" * 3000, b"a" * 3001)
    monkeypatch.setattr(difference, "MAX_WORK", 50_000)
    with pytest.raises(fstlm.LimitError, match=r"no input up to length \d+ differs.*check_equals"):
        copying_until(None).find_difference(copy)


def test_too_many_sets_of_states(monkeypatch):
    monkeypatch.setattr(difference, "MAX_WORK", 50_000)
    late = ANY + "a" + LETTER**24
    with pytest.raises(fstlm.LimitError, match="50,000 steps"):
        Transducer(late).find_difference(late | late)


def test_the_size_of_the_machines_themselves_is_no_reason_to_refuse(monkeypatch):
    monkeypatch.setattr(difference, "MAX_WORK", 20_000)
    entries = dictionary(1000)
    f, g = (Transducer(pynini.string_map(x.items())) for x in (entries, entries | {LONG: "x"}))
    assert f.find_difference(g) == (LONG.encode(), None, b"x")
