"""Transducers whose states are made on demand."""

import math
import re

import pynini
import pytest
from hypothesis import given
from pynini.lib import byte

import fstlm
from fstlm import EOS, Transducer, grammars
from fstlm.model import pipeline_of
from fstlm.testing import check_equals
from fstlm.testing.oracle import Oracle
from fstlm.testing.strategies import sources, strings, transducers
from tests.zoo import texts


def run_lengths(**options):
    """aab -> a2b1. No finite machine can count so."""

    def finish(state):
        return str(state[1]) if state[1] else ""

    def step(state, symbol):
        if symbol == state[0]:
            return "", (symbol, state[1] + 1)
        return finish(state).encode() + symbol, (symbol, 1)

    return Transducer.from_step(step, (None, 0), finish, **options)


def squeeze(**options):
    return Transducer.from_step(lambda last, x: (b"" if x == last else x, x), None, **options)


COIN = fstlm.from_function(lambda _: {"a": 0.5, "b": 0.25, EOS: 0.25}, "ab", memory=0)


def test_application():
    assert run_lengths()("a" * 5000 + "b") == b"a5000b1"
    assert (grammars.lowercase() @ run_lengths() @ grammars.words())("aAb") == b"a2b1 "
    assert run_lengths().is_total() and run_lengths().is_functional()


@pytest.mark.usefixtures("engine")
@given(sources(), transducers(), transducers("ab0123456789"), strings(max_size=2))
def test_between_two_finite_machines(source, f, g, tail):
    counted = run_lengths()
    oracle = Oracle(source, lambda x: g(counted(f(x))))
    last = Transducer(g.fst(), alphabet=g.alphabet)
    lm = source.model(threshold=0) >> f.fst() >> counted @ last
    longest = max(oracle.outputs, key=len)
    for target in (longest, longest[:2] + tail.encode()):
        assert math.exp(lm.prefix_logprob(target)) == pytest.approx(
            oracle.prefix_prob(target), rel=1e-9
        )
        assert math.exp(lm.logprob(target)) == pytest.approx(oracle.prob(target), rel=1e-9)
    found = {symbol: math.exp(logp) for symbol, logp in lm.next_logprobs(longest[:1]).items()}
    assert found == pytest.approx(oracle.next_probs(longest[:1]), rel=1e-9)


def test_endless_states_are_pruned_or_stop_at_a_limit(monkeypatch):
    hidden = fstlm.from_function(lambda _: {"a": 0.5, "b": 0.25, EOS: 0.25}, "ab") >> run_lengths()
    assert hidden.logprob("a3") == pytest.approx(math.log(0.5**3 * 0.25), abs=1e-3)
    assert hidden.next_logprobs("a")["1"] == pytest.approx(math.log(0.5), abs=0.01)
    monkeypatch.setattr(pipeline_of(COIN).source, "max_live", 300)
    with pytest.raises(fstlm.LimitError, match="300 hypotheses"):
        (COIN >> run_lengths()).logprob("a3")


def test_a_finite_step_function_takes_whole_machine_operations(tmp_path):
    f = squeeze(alphabet="ab")
    assert f.has_bounded_delay() and not f.has_finite_decompositions()
    assert next(f.precover("ab").quotient_strings()) == b"ab"
    assert f.precover("ab").logprob(COIN) == pytest.approx(math.log(0.5 * 0.5))
    f.save(tmp_path / "f.json")
    for same in (Transducer.load(tmp_path / "f.json"), Transducer(f.to_pynini())):
        assert [same(x) for x in texts(4)] == [f(x) for x in texts(4)]


def test_whole_machine_operations_stop_at_the_stated_size():
    with pytest.raises(fstlm.LimitError, match=r"limit of 50 states.*max_states"):
        run_lengths(alphabet="ab", max_states=50).to_pynini()
    assert run_lengths()._repr_svg_() is None


def test_what_follows_a_step_function_may_be_partial():
    only_a = Transducer(pynini.accep("a").star, alphabet="a")
    assert not (squeeze(alphabet="ab") @ only_a).is_total()
    assert only_a.precover("a").logprob(COIN >> squeeze()) == pytest.approx(math.log(0.5 * 0.5))
    table = pynini.SymbolTable()
    for name in ("<eps>", "a"):
        table.add_symbol(name)
    with pytest.raises(fstlm.Error, match="not total"):
        COIN >> squeeze() >> Transducer(pynini.accep("a", token_type=table).star, table)


def test_fifty_thousand_words_as_bytes():
    names = [f"{i * 7919:x}word " for i in range(50_000)]
    probabilities = dict.fromkeys(names, 0.9 / len(names)) | {EOS: 0.1}
    lm = fstlm.from_function(lambda _: probabilities, names, memory=0) >> grammars.words()
    assert lm.logprob(names[5]) == pytest.approx(math.log(0.9 / 50_000 * 0.1))


def test_fifty_thousand_symbols():
    names = [f"w{i}" for i in range(50_000)]
    probabilities = dict.fromkeys(names, 0.9 / len(names)) | {EOS: 0.1}
    lm = fstlm.from_function(lambda _: probabilities, names, memory=0, unit="token")
    assert lm.logprob(("w7", "w49999")) == pytest.approx(math.log((0.9 / 50_000) ** 2 * 0.1))

    last_digit = Transducer.from_step(lambda _, name: ((name[-1],), 0), 0, unit="token")
    table, digits = pynini.SymbolTable(), pynini.SymbolTable()
    for symbols, filled in ((names, table), ("0123456789", digits)):
        for symbol in ("<eps>", *symbols):
            filled.add_symbol(symbol)
    fst = pynini.Fst()
    fst.set_start(fst.add_state()).set_final(0)
    for i in range(len(names)):
        fst.add_arc(0, pynini.Arc(i + 1, i % 10 + 1, 0, 0))
    built = Transducer(fst, (table, digits))
    for f in (last_digit, built):
        assert (lm >> f).logprob(("3", "4")) == pytest.approx(math.log(0.09**2 * 0.1))
    assert all(cover.quotient_is_finite() for cover in built.precover(()).extensions().values())
    assert len(list(built.precover(("3",)).quotient_strings())) == 5000


def test_gpt2_through_a_step_function(gpt2):
    by_step = Transducer.from_step(lambda _, symbol: (symbol.lower(), 0), 0)
    by_rule = pynini.cdrewrite(
        pynini.string_map([(chr(c), chr(c + 32)) for c in range(65, 91)]), "", "", byte.BYTE.star
    )
    found, expected = ((gpt2 >> f).surprisal("We left Paris.") for f in (by_step, by_rule))
    assert list(found.surprisal_bits) == pytest.approx(list(expected.surprisal_bits), abs=1e-3)


def stepping(answer, start=0):
    return (COIN >> Transducer.from_step(lambda *_: answer, start)).logprob("a")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stepping(None), r"step\(0, b'a'\) returned None"),
        (lambda: stepping((3, 0)), "output of step in state 0"),
        (lambda: stepping(("a", [])), "not hashable"),
        (lambda: stepping(("a", 0), start={}), "not hashable"),
        (lambda: (COIN >> squeeze(alphabet="a")).logprob("ab"), "rejects 'b'"),
        (
            lambda: (COIN >> squeeze() >> Transducer(pynini.accep("a").star, alphabet="a")).logprob(
                "ab"
            ),
            "rejects 'b'",
        ),
        (lambda: COIN >> squeeze() @ pynini.accep("a").star, "not total"),
        (lambda: COIN >> squeeze() >> (byte.BYTE.star | pynini.cross("a", "b")), "not a function"),
        (lambda: squeeze(unit="token").to_pynini(), "an alphabet"),
        (lambda: squeeze(unit="word"), "unit='word'"),
        (lambda: Transducer.from_step({}, 0), "must be functions"),
    ],
)
def test_invalid_calls(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call()


def test_the_ready_checks_take_a_step_function():
    check_equals(squeeze(alphabet="ab"), lambda x: re.sub(r"(.)\1+", r"\1", x))
    with pytest.raises(AssertionError, match="aa"):
        check_equals(squeeze(), lambda x: x.replace("bb", "b"), inputs=["ab", "aa"])
