"""Operators, universality of states, and the ways out of a Transducer."""

import json
import shutil

import pynini
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pynini.lib import byte, utf8

import fstlm
from fstlm import Transducer, grammars
from fstlm.testing.strategies import transducers
from tests import DATA
from tests.zoo import ANY, EVEN, LETTER, ZOO, texts

partial = transducers(total=False)


def over_ab(f):
    return Transducer(f.fst(), alphabet="ab")


def outputs(f, inputs=None):
    def output(text):
        try:
            return f(text)
        except fstlm.Error as error:
            assert "rejects" in str(error)
            return None

    return [output(text) for text in inputs or texts(4)]


@given(partial, partial, partial)
def test_composition_is_associative(f, g, h):
    def chained(x):
        for function in (f, g, h):
            x = None if x is None else function(x)
        return x

    a, b, c = map(over_ab, (f, g, h))
    assert outputs((a @ b) @ c) == outputs(a @ (b @ c)) == outputs(chained)


@given(partial, partial)
def test_priority_union(f, g):
    expected = outputs(lambda x: g(x) if f(x) is None else f(x))
    assert outputs(over_ab(f).priority_union(over_ab(g))) == expected


@given(partial, partial)
def test_restrict(f, g):
    expected = outputs(lambda x: None if g(x) is None else f(x))
    assert outputs(over_ab(f).restrict(g.fst().project("input"))) == expected


@given(partial | st.sampled_from(list(ZOO.values())), st.sampled_from(["copy", "skip", "mark"]))
def test_make_total(f, how):
    def expected(x):
        if f(x) is not None:
            return f(x)
        written, rejecting = b"", False
        while x:
            size = max((n for n in range(1, len(x) + 1) if f(x[:n]) is not None), default=0)
            filler = {"copy": x[:1], "skip": b"", "mark": b"" if rejecting else b"?"}[how]
            written += f(x[:size]) if size else filler
            x, rejecting = x[size or 1 :], not size
        return written

    total = Transducer(f.fst() if callable(f.fst) else f.fst, alphabet="abc").make_total(how)
    assert total.is_total()
    inputs = texts(5)
    assert outputs(total, inputs) == outputs(expected, inputs)


def test_make_total_on_bytes():
    digits = Transducer(pynini.cross(byte.DIGIT.plus, "#"))
    assert digits.make_total()(b"in 1984,\0 7\xff") == b"in #,\0 #\xff"
    assert digits.make_total("mark", "_")("é 12 x") == b"_#_"
    assert digits.make_total().has_bounded_delay()


def two_halves():
    """State 1 accepts even lengths and state 2 odd ones. 3 is a dead end, 4 unreachable."""
    fst = pynini.Fst()
    fst.add_states(5)
    fst.set_start(0).set_final(1).set_final(4)
    for to in (1, 2, 3):
        fst.add_arc(0, pynini.Arc(0, 0, 0, to))
    for label in b"ab":
        for origin, to in ((1, 2), (2, 1), (4, 4)):
            fst.add_arc(origin, pynini.Arc(label, label, 0, to))
    return Transducer(fst, alphabet="ab")


def test_universality_of_states_and_of_sets():
    f = two_halves()
    assert [f.find_rejected(state) for state in range(5)] == [None, b"a", b"", b"", None]
    assert f.is_universal({1, 2})
    assert not f.is_universal([1, 3])
    assert not f.is_universal([])


@given(partial, st.data())
def test_universality_equals_pynini(f, data):
    fst, machine = f.fst(), over_ab(f)
    for _ in range(4):  # later questions meet what the earlier ones cached
        states = data.draw(st.sets(st.integers(0, min(fst.num_states() - 1, 12)), min_size=1))
        accepted = pynini.union(*(fst.copy().set_start(q).project("input") for q in states))
        rejected = (ANY - pynini.determinize(accepted.rmepsilon())).optimize()
        witness = machine.find_rejected(states)
        if witness is None:
            assert rejected.num_states() == 0
        else:
            assert (witness.decode() @ rejected).num_states() > 0
            shorter = [x for x in texts(len(witness)) if len(x) < len(witness)]
            assert not any((x.decode() @ rejected).num_states() for x in shorter)


def test_the_start_of_a_total_machine_over_utf8_is_universal():
    fst = utf8.VALID_UTF8_CHAR.star
    assert Transducer(fst).is_universal(fst.start())


@given(partial, partial)
def test_export_to_pynini(f, g):
    for machine in (over_ab(f), over_ab(f) @ over_ab(g)):
        fst = machine.to_pynini()
        by_pynini = [x.decode() @ fst for x in texts(4)]
        found = [y.paths().ostring().encode() if y.num_states() else None for y in by_pynini]
        assert found == outputs(machine)


def tagger():
    table = pynini.SymbolTable()
    for symbol in ("<eps>", "the", "cat", "NOUN"):
        table.add_symbol(symbol)
    fst = pynini.string_map(
        [("the", "the"), ("cat", "NOUN")], input_token_type=table, output_token_type=table
    )
    return Transducer(fst.star, table, alphabet=["the", "cat"])


def test_named_symbols_go_through_everything(tmp_path):
    f = tagger()
    f.save(tmp_path / "f.json")
    for same in (Transducer(f.to_pynini()), Transducer.load(tmp_path / "f.json"), f.make_total()):
        assert same("the cat") == ("the", "NOUN")
    cover = f.precover(("the", "NOUN"))
    assert list(cover.quotient_strings()) == [("the", "cat")]
    assert cover.quotient.string(cover.quotient.input_symbols()) == "the cat"
    assert set(cover.extensions()) == {"the", "NOUN"}


def test_exports_keep_the_numbers_of_the_symbol_table(tmp_path):
    table = pynini.SymbolTable()
    for label, name in ((0, "<epsilon>"), (20, "the"), (10, "cat")):
        table.add_symbol(name, label)
    f = Transducer(pynini.accep("the cat", token_type=table), table)
    (f @ f).restrict(f).save(tmp_path / "f.json")
    loaded = Transducer.load(tmp_path / "f.json")
    for fst in (f.to_pynini(), loaded.to_pynini(), loaded.precover("the").remainder):
        assert fst.string(table) == "the cat"


def test_the_alphabet_binds_exports_and_whole_characters():
    assert not ("c" @ Transducer(byte.BYTE.star, alphabet="ab").to_pynini()).num_states()
    f = Transducer(byte.BYTE.star, alphabet="é¡")
    assert f.priority_union(pynini.cross("á", "X"))("á") == b"X"


def test_what_a_grammar_says_of_invalid_bytes_holds():
    f = Transducer(pynini.union(utf8.VALID_UTF8_CHAR, pynini.cross("[255]", "?")).star)
    assert f.is_total()
    assert f(b"a\xff\xfe") == b"a?\xfe"
    valid = grammars.lowercase().restrict(utf8.VALID_UTF8_CHAR.star)
    assert outputs(valid, ["É", b"\xff"]) == ["é".encode(), None]


def test_save_and_load(tmp_path):
    path = tmp_path / "f.json"
    folded = grammars.lowercase() @ grammars.words()
    odd = ["É  b".encode() + b"\xc3\0A"]
    for f, inputs in [(folded, odd), *((hard.transducer, texts(3)) for hard in ZOO.values())]:
        f.save(path)
        loaded = Transducer.load(path)
        assert outputs(loaded, inputs) == outputs(f, inputs)
        assert loaded.is_total() == f.is_total()
        assert sorted(loaded.to_networkx().edges) == sorted(f.to_networkx().edges) or f is folded


def test_a_file_of_format_version_1_opens():
    f = Transducer.load(DATA / "halves.v1.json")
    assert (f("abb"), f.is_total(), f.find_rejected(1)) == (b"abb", True, b"a")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=3), "format version 3"),
        (lambda d: d.pop("format"), "not written by"),
        (lambda d: d.pop("alphabet"), "no field 'alphabet'"),
        (lambda d: d.update(input="word"), "unknown units"),
        (lambda d: d["drawn"].update(start=99), "no state 99"),
        (lambda d: d["drawn"]["arcs"][0].append([256, [], 0]), "256 is not a byte"),
        (lambda d: d["drawn"]["arcs"][0].append([97]), "damaged"),
        (lambda d: d["drawn"]["arcs"][0].append([97, [], 0, 0.5]), "not one whole cost"),
        (lambda d: d.update(drawn=None), "holds no machine"),
        (lambda d: d.update(cheapest=[]), "damaged"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, change, message):
    path = tmp_path / "f.json"
    two_halves().save(path)
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))
    with pytest.raises(fstlm.Error, match=message):
        Transducer.load(path)


def test_networkx_view():
    view = two_halves().to_networkx()
    assert view.nodes[0] == {"start": True, "final": False}
    assert list(view[0][1].values()) == [{"input": None, "output": b""}]
    assert [arc["input"] for arc in view[1][2].values()] == [b"a", b"b"]


def test_drawings_show_ranges():
    rule = pynini.union(byte.LOWER, pynini.cross(byte.DIGIT, "#"), '"', "\\\\").optimize()
    source = Transducer(rule).draw().source
    assert r'label="\" \\ a-z\n0-9:#"' in source
    source = grammars.words().precover("a ").draw().source
    assert (source.count("palegreen"), source.count("orange")) == (1, 1)
    assert r"\\t-\\r ␣" in source


def test_notebooks_get_a_picture_where_graphviz_is_installed():
    for shown in (grammars.words(), grammars.words().precover("a"), Transducer(pynini.Fst())):
        svg = shown._repr_svg_()
        assert "<svg" in svg if shutil.which("dot") else svg is None
    assert Transducer(LETTER**500)._repr_svg_() is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: two_halves().is_universal(5), "no state 5"),
        (lambda: two_halves().is_universal("a"), "no state 'a'"),
        (lambda: two_halves().restrict(pynini.cross("a", "b")), "takes an acceptor"),
        (lambda: two_halves().priority_union(tagger()), "same kinds of symbol"),
        (lambda: two_halves().make_total("drop"), "how='drop'"),
        (lambda: two_halves().make_total("skip", "?"), "no use"),
        (lambda: (tagger() @ ANY).make_total(), "cannot copy"),
        (lambda: Transducer(EVEN).precover("a").logprob("gpt2"), "LanguageModel"),
        (lambda: Transducer.load("absent.json"), "cannot read"),
        (lambda: Transducer.load(None), "path"),
        (lambda: two_halves().precover("a\0"), "NUL"),
        (lambda: Transducer.load(__file__), "not JSON"),
        (lambda: two_halves().save("absent/f.json"), "cannot write"),
        (lambda: Transducer(LETTER**500).draw(), "limit of 400"),
    ],
)
def test_invalid_calls(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call()
