"""Precovers, against enumeration and against Pynini's own algebra."""

import math
from itertools import islice, takewhile

import numpy as np
import pynini
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pynini.lib import byte, pynutil

import fstlm
from fstlm import EOS, Transducer, grammars
from fstlm.testing.oracle import Oracle
from fstlm.testing.strategies import RandomSource, sources, strings, transducers
from tests.zoo import ANY, LETTER, ZOO, texts

zoo = pytest.mark.parametrize("hard", ZOO.values(), ids=ZOO)
functions = transducers() | transducers(total=False)


def minimal(acceptor):
    return pynini.determinize(acceptor.copy().rmepsilon()).minimize()


def same(first, second):
    first, second = minimal(first), minimal(second)
    return not (first - second).connect().num_states() + (second - first).connect().num_states()


def up_to(length, ordered):
    return list(takewhile(lambda string: len(string) <= length, ordered))


def assert_decomposes(cover, fst, function):
    target = cover.target
    quotient, remainder = up_to(5, cover.quotient_strings()), up_to(5, cover.remainder_strings())
    for found in (quotient, remainder):
        assert found == sorted(set(found), key=lambda string: (len(string), string))
    for x in texts(5):
        member = function(x) is not None and function(x).startswith(target)
        # Exactly one reason for a member: so Q is prefix-free, and R is disjoint from QΣ*.
        assert sum(x.startswith(q) for q in quotient) + (x in remainder) == member == (x in cover)
        assert (cover.in_quotient(x), cover.in_remainder(x)) == (x in quotient, x in remainder)

    # The optimal quotient, in Pynini: the shortest strings that are no prefix of a non-member.
    members = minimal((fst @ (target.decode() + ANY)).project("input"))
    doubtful = minimal(((ANY - members) @ (ANY + pynutil.delete(ANY))).project("output"))
    certain = minimal(ANY - doubtful)
    for found, expected in (
        (cover.quotient, minimal(certain - minimal(certain + LETTER))),
        (cover.remainder, minimal(members - certain)),
    ):
        assert same(found, expected)
        assert found.num_states() == expected.num_states()
    cyclic = [
        x.properties(pynini.CYCLIC, True) == pynini.CYCLIC
        for x in (cover.quotient, cover.remainder)
    ]
    assert cyclic == [not cover.quotient_is_finite(), not cover.remainder_is_finite()]


@given(functions, strings(max_size=3))
def test_random_precovers(f, target):
    assert_decomposes(Transducer(f.fst(), alphabet="ab").precover(target), f.fst(), f)


@zoo
def test_hard_precovers(hard):
    for target in texts(3):
        assert_decomposes(hard.transducer.precover(target), hard.fst, hard)


@given(functions, strings(max_size=2))
def test_extensions_are_the_longer_precovers(f, target):
    machine = Transducer(f.fst(), alphabet="ab")
    extensions = machine.precover(target).extensions()
    for symbol in (b"a", b"b"):
        alone = machine.precover(target.encode() + symbol)
        assert (symbol in extensions) == bool(
            alone.quotient.num_states() + alone.remainder.num_states()
        )
        if symbol in extensions:
            assert extensions[symbol].target == alone.target
            assert same(extensions[symbol].quotient, alone.quotient)
            assert same(extensions[symbol].remainder, alone.remainder)


def finite(cover):
    return cover.quotient_is_finite() and cover.remainder_is_finite()


@given(functions | transducers(outputs="a"))
def test_whether_every_decomposition_is_finite(f):
    machine = Transducer(f.fst(), alphabet="ab")
    if machine.has_finite_decompositions():
        assert all(finite(machine.precover(target)) for target in texts(4))
    else:
        assert not finite(machine.precover(machine.find_infinite_target()))


def distance(first, second):
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))
    return len(first) + len(second) - 2 * shared


@given(functions | transducers(outputs="a"))
def test_whether_the_delay_is_bounded(f):
    """Choffrut: just when inputs that differ only near their ends have outputs that do."""

    def spread(prefix):
        outputs = {f(prefix + ending) for ending in texts(3)} - {None}
        return max((distance(a, b) for a in outputs for b in outputs), default=0)

    machine = Transducer(f.fst(), alphabet="ab")
    if machine.has_bounded_delay():
        assert all(spread(x + loop * 60) < 50 for x in texts(1) for loop in texts(2))
    else:
        prefix, loop = machine.find_drift()
        assert spread(prefix + loop * 80) >= 50


@zoo
def test_hard_properties(hard):
    f = hard.transducer
    assert f.is_functional()
    assert f.is_total() == all(hard(x) is not None for x in texts(4))
    assert f.has_bounded_delay() == hard.bounded_delay
    assert f.has_finite_decompositions() == hard.finite_decompositions


def test_a_third_delay_can_be_the_one_that_drifts():
    """Paths reach a loop over a's with three delays. It keeps '', 'a' and 'aa', but not 'ab'."""
    loop = pynini.accep("a").star

    def machine(*heads):
        late = pynutil.delete(pynini.union(*heads)) + loop + "x"
        early = pynini.string_map([(h, h[1:]) for h in heads]) + loop + "y"
        return Transducer(late | early.optimize())

    assert machine("1", "2a", "3aa").has_bounded_delay()
    assert not machine("1", "2a", "3ab").has_bounded_delay()


@given(sources(), functions, strings(max_size=3))
def test_logprob_equals_enumeration(source, f, target):
    expected = Oracle(source, lambda x: b"!" if f(x) is None else b"=" + f(x)).prefix_prob(
        "=" + target
    )
    found = Transducer(f.fst(), alphabet="ab").precover(target).logprob(source.model(threshold=0))
    assert math.exp(found) == pytest.approx(expected, rel=1e-9, abs=0)


def summed(source, acceptor, *, prefixes):
    """An acceptor's probability under a source of letters that remembers one, by linear algebra."""
    states = [(q, last) for q in acceptor.states() for last in ((), ("a",), ("b",))]
    if not states:
        return 0.0
    moves, stops = np.zeros((len(states), len(states))), np.zeros(len(states))
    for i, (q, last) in enumerate(states):
        for arc in acceptor.arcs(q):
            moves[i, states.index((arc.nextstate, (chr(arc.ilabel),)))] += source(last)[
                chr(arc.ilabel)
            ]
        if float(acceptor.final(q)) == 0:
            stops[i] = 1 if prefixes else source(last)[EOS]
    return np.linalg.solve(np.eye(len(states)) - moves, stops)[states.index((acceptor.start(), ()))]


def assert_exact_without_end(fst, seed, target):
    source = RandomSource(("a", "b"), seed, max_length=None, memory=1)
    f = Transducer(fst, alphabet="ab")
    members = minimal((fst @ (target + ANY)).project("input"))
    expected = pytest.approx(summed(source, members, prefixes=False), rel=1e-9, abs=1e-15)
    cover = f.precover(target)
    assert math.exp(cover.logprob(source.model())) == expected
    parts = (
        summed(source, cover.quotient, prefixes=True),
        summed(source, cover.remainder, prefixes=False),
    )
    assert sum(parts) == expected
    if f.is_total() and members.num_states():
        following = (source.model() >> f).next_logprobs(target)
        assert sum(map(math.exp, following.values())) == pytest.approx(1, abs=1e-9)


@given(functions, st.integers(0, 99), strings(max_size=3))
def test_a_finite_state_source_is_exact(f, seed, target):
    assert_exact_without_end(f.fst(), seed, target)


@zoo
def test_a_finite_state_source_is_exact_on_hard_machines(hard):
    for target in ("", "a", "ab", "baab"):
        assert_exact_without_end(hard.fst, 0, target)


def test_logprob_counts_only_what_the_machine_accepts_of_a_wider_source():
    lm = fstlm.from_function(lambda _: {"a": 0.5, "c": 0.25, EOS: 0.25}, "ac", memory=0)
    cover = Transducer(ANY, alphabet="ab").precover("a")
    assert cover.logprob(lm) == pytest.approx(math.log(0.5 * 0.5))
    no_c = lm >> pynini.cdrewrite(pynini.cross("c", "b"), "", "", byte.BYTE.star)
    assert cover.logprob(no_c) == pytest.approx(math.log(0.5))


def test_logprob_of_a_partial_function_under_gpt2(gpt2):
    greeting = Transducer(pynini.cross(pynini.union("Hello", "Hi"), "<hi>") + byte.BYTE.star)
    expected = np.logaddexp(gpt2.prefix_logprob("Hello there"), gpt2.prefix_logprob("Hi there"))
    assert greeting.precover("<hi> there").logprob(gpt2) == pytest.approx(expected, abs=0.01)


def test_built_in_grammars():
    cover = grammars.lowercase().precover("ké")
    assert list(cover.quotient_strings()) == sorted(
        ((k + e).encode() for k in "Kk\u212a" for e in "Éé"), key=lambda x: (len(x), x)
    )
    assert not list(cover.remainder_strings())
    cover = grammars.words().precover("a ")
    assert list(islice(cover.quotient_strings(), 2)) == [b"a\t", b"a\n"]
    assert list(islice(cover.remainder_strings(), 2)) == [b"a", b"\ta"]


def test_a_quotient_holds_whole_symbols_of_the_alphabet():
    f = Transducer(pynini.cross(pynini.union("é", "è"), "e").star, alphabet="éè")
    assert list(f.precover("e").quotient_strings()) == ["è".encode(), "é".encode()]


def test_text_is_never_pynini_syntax():
    assert list(Transducer(byte.BYTE.star).precover("[65]\\").quotient_strings()) == [b"[65]\\"]


def test_an_explosion_stops_at_a_limit():
    with pytest.raises(fstlm.LimitError, match="limit of"):
        Transducer(ANY + "a" + LETTER**25, alphabet="ab").precover("").quotient_is_finite()


def test_a_relation_has_no_precover():
    with pytest.raises(fstlm.Error, match="not a function"):
        Transducer(pynini.cross("a", LETTER)).precover("a")
