"""Importing, applying, composing and checking transducers."""

import pynini
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pynini.lib import byte, pynutil, utf8

import fstlm
from fstlm import Transducer, grammars
from fstlm.inference import pool
from fstlm.model import pipeline_of
from fstlm.testing.strategies import strings, transducers
from tests.zoo import texts

BYTES = byte.BYTE.star


def uniform(symbols, **settings):
    options = [*symbols, fstlm.EOS]
    return fstlm.from_function(
        lambda _: dict.fromkeys(options, 1 / len(options)), symbols, 0, **settings
    )


def table(*symbols):
    result = pynini.SymbolTable()
    for symbol in ("<eps>", *symbols):
        result.add_symbol(symbol)
    return result


@st.composite
def any_machine(draw):
    """Arbitrary arcs, so with epsilon loops, dead ends and often several outputs."""
    fst = pynini.Fst()
    fst.add_states(3)
    fst.set_start(0)
    states, labels = st.integers(0, 2), st.sampled_from([0, 97, 97, 98, 98])
    for origin, x, y, to in draw(st.lists(st.tuples(states, labels, labels, states), max_size=9)):
        fst.add_arc(origin, pynini.Arc(x, y, 0, to))
    for state in draw(st.sets(states, min_size=1)):
        fst.set_final(state)
    return fst


def count_outputs(fst, text):
    """0, 1, or 2 for more, according to Pynini."""
    outputs = pynini.compose(text, fst).project("output").rmepsilon().optimize()
    return len(list(pynini.shortestpath(outputs, nshortest=2).paths().ostrings()))


@given(any_machine())
def test_counterexamples_are_real_and_shortest(fst):
    f = Transducer(fst, alphabet="ab")
    counts = {text: count_outputs(fst, text.decode()) for text in texts(5)}
    ambiguity, rejected = f.find_ambiguity(), f.find_rejected()
    assert (f.is_functional(), f.is_total()) == (ambiguity is None, rejected is None)
    for witness, count in ((ambiguity and ambiguity[0], 2), (rejected, 0)):
        shortest = min((len(text) for text in counts if counts[text] == count), default=None)
        if witness is not None:
            assert count_outputs(fst, witness.decode()) == count
        assert shortest == (None if witness is None or len(witness) > 5 else len(witness))


@given(transducers(total=False), transducers(total=False), strings(max_size=6))
def test_application_and_composition(f, g, text):
    middle = f(text)
    for machine, expected in (
        (Transducer(f.fst()), middle),
        (Transducer(f.fst()) @ g.fst(), None if middle is None else g(middle)),
    ):
        assert machine.is_functional()
        if expected is None:
            with pytest.raises(fstlm.Error, match="rejects"):
                machine(text)
        else:
            assert machine(text) == expected


def test_a_relation_is_refused_with_both_outputs():
    digits = pynini.cdrewrite(pynini.cross(byte.DIGIT.plus, "#"), "", "", BYTES)
    with pytest.raises(fstlm.Error, match="not a function: '11' gives both '#' and '##'"):
        uniform(["1", "a"]) >> digits
    with pytest.raises(fstlm.Error, match="not a function"):
        Transducer(digits)("12")
    assert (uniform(["a"]) >> digits).logprob("a") == pytest.approx(uniform(["a"]).logprob("a"))


def test_a_loop_that_writes_without_reading_is_no_function():
    babble = Transducer(BYTES + pynutil.insert("x").star)
    assert not babble.is_functional()
    with pytest.raises(
        fstlm.Error, match=r"a loop at state \d+ writes 'x'.*'' gives both '' and 'x'"
    ):
        uniform(["a"]) >> babble


def test_weights_do_not_choose_an_output():
    assert Transducer(pynutil.add_weight(BYTES, 3))("ab") == b"ab"
    assert not Transducer(pynini.cross("a", "b") | pynutil.add_weight("a", 1)).is_functional()


def test_a_partial_machine_is_refused_with_a_shortest_input():
    no_double_b = pynini.difference(BYTES, (BYTES + "bb" + BYTES).optimize())
    with pytest.raises(fstlm.Error, match="not total: it rejects 'bb'"):
        uniform(["a", "b"]) >> no_double_b
    with pytest.raises(fstlm.Error, match="rejects ''"):
        uniform(["a"]) >> pynini.Fst()


def test_totality_is_judged_on_what_the_model_can_write():
    pairs = pynini.cross("é", "e").star
    assert not Transducer(pairs).is_total()
    assert Transducer(pairs, alphabet="é").is_total()
    assert (uniform(["é"]) >> pairs >> pynini.accep("e").star).transform("éé") == b"ee"
    with pytest.raises(fstlm.Error, match="rejects 'e'"):
        uniform(["é"]) >> pairs >> pynini.accep("é").star


def test_states_that_are_total_only_together():
    even = (byte.BYTE + byte.BYTE).star
    assert Transducer(even | byte.BYTE + even).is_total()
    assert not Transducer(even).is_total()


@pytest.mark.parametrize("sigma", [BYTES, utf8.VALID_UTF8_CHAR.star])
def test_nul_restarts_the_machine(sigma):
    initial = Transducer(pynini.cdrewrite(pynini.cross("a", "A"), "[BOS]", "", sigma))
    assert initial.is_total()
    assert initial(b"aa\0aa") == b"Aa\0Aa"


@given(st.lists(st.sampled_from(list(b"a\x80\x9f\xa0\xc0\xc3\xe0\xed\xf0\xf4\xff")), max_size=6))
def test_invalid_bytes_restart_a_machine_over_utf8(data):
    text = bytes(data).decode("utf-8", "surrogateescape")
    expected = "".join(c if "\udc80" <= c <= "\udcff" else "x" for c in text)
    assert CROSS_OUT(bytes(data)) == expected.encode("utf-8", "surrogateescape")


CROSS_OUT = Transducer(pynini.cross(utf8.VALID_UTF8_CHAR, "x").optimize().star)


def test_utf8_labels():
    fst = pynini.string_map(
        [("ж", "zh"), ("é", "ё")], input_token_type="utf8", output_token_type="utf8"
    ).star
    assert Transducer(fst, token_type="utf8")("жé") == "zhё".encode()
    with pytest.raises(fstlm.Error, match=r"label (1078|1105) .* token_type"):
        Transducer(fst)


def test_symbol_tables_given_or_attached():
    words, tags = table("the", "cat"), table("DET", "NOUN")
    fst = pynini.string_map(
        [("the", "DET"), ("cat", "NOUN")], input_token_type=words, output_token_type=tags
    ).star
    tagger = Transducer(fst, token_type=(words, tags))
    assert tagger.is_total()
    assert tagger("the cat") == tagger(("the", "cat")) == ("DET", "NOUN")
    assert (tagger @ BYTES)("the cat") == b"DETNOUN"
    fst.set_input_symbols(words).set_output_symbols(tags)
    for unit in ("byte", "token"):
        lm = uniform(["the", "cat"], unit=unit) >> fst
        assert lm.transform("catthe") == ("NOUN", "DET")
        assert lm.logprob(("NOUN",)) == pytest.approx(uniform(["a", "b"]).logprob("a"))


@pytest.mark.parametrize("text", ["see [65]", "[sic]", "a[b", "\\", "[BOS]"])
def test_text_is_never_pynini_syntax(text):
    assert Transducer(BYTES)(text) == text.encode()


def test_an_explosion_of_states_stops_at_a_limit():
    letter = pynini.union("a", "b")
    either = pynini.union(*(letter.star + x + letter**24 for x in "ab"), letter ** (0, 24))
    with pytest.raises(fstlm.LimitError, match="limit"):
        Transducer(either, alphabet="ab").is_total()


def test_the_cache_stays_within_its_bound(monkeypatch):
    monkeypatch.setattr(pool, "CACHED_WORDS", 2_000)
    letter = pynini.union("a", "b")
    lm = uniform(["a", "b"]) >> (letter**40).star + letter ** (0, 39)
    assert lm.prefix_logprob("ab" * 30) == pytest.approx(60 * uniform("ab").prefix_logprob("a"))
    assert 0 < pipeline_of(lm)._numbering.determinizer.size < 3_000  # all would take 15,000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Transducer("abc"), "pynini.Fst, not the str"),
        (lambda: uniform("a") >> grammars.words, "call it"),
        (lambda: Transducer(BYTES, token_type="ascii"), "token_type='ascii'"),
        (lambda: Transducer(BYTES, token_type=table("a")), "label 2 is not in the symbol table"),
        (lambda: Transducer(BYTES, alphabet=3), "alphabet=3"),
        (lambda: Transducer(BYTES)(3), "str or bytes"),
        (lambda: Transducer(pynini.accep("a").star)("aab"), "at byte 2, in 'aab'"),
    ],
)
def test_invalid_calls(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call()
