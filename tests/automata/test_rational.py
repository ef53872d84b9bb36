"""Union, concatenation, closure, inversion, image and preimage, against sets of pairs."""

import itertools
import math
import pickle
import random
import re

import pynini
import pytest
from hypothesis import given
from pynini import cross
from pynini.lib import byte, pynutil, utf8

import fstlm
from fstlm import Transducer, grammars
from fstlm.automata import derived, languages
from fstlm.testing import check_equals, transducers
from tests.zoo import LETTER, texts

LONGEST = 3  # of the inputs and the outputs that are listed
WEIGHTS = [0, 0, 0.1, 0.25, 1, 3.000001]
SEEDS = range(25)


def relation(generator, token_type=None):
    """A random weighted Fst, with epsilons on both sides and loops of them."""
    fst, size = pynini.Fst(), generator.randint(1, 3)
    fst.add_states(size)
    fst.set_start(0)
    labels = [0, 97, 97, 98] if token_type is None else [0, *map(token_type.find, "aab")]
    for _ in range(generator.randint(0, 6)):
        arc = *generator.choices(labels, k=2), generator.choice(WEIGHTS), generator.randrange(size)
        fst.add_arc(generator.randrange(size), pynini.Arc(*arc))
    for state in range(size):
        if generator.random() < 0.7:
            fst.set_final(state, generator.choice(WEIGHTS))
    return fst.set_input_symbols(token_type).set_output_symbols(token_type)


def table(*names):
    symbols = pynini.SymbolTable()
    for name in ("<eps>", *names):
        symbols.add_symbol(name)
    return symbols


def least(pairs):
    found = {}
    for (x, y), cost in pairs:
        if max(len(x), len(y)) <= LONGEST and cost < found.get((x, y), math.inf):
            found[x, y] = cost
    return found


def pairs(machine):
    """The least cost, in millionths, of each short input with each short output."""
    fst = machine.to_pynini() if isinstance(machine, Transducer) else machine

    def name(label, symbols):
        return "" if not label else symbols.find(label) if symbols else chr(label)

    def cost(weight):
        return round(float(weight) * 1e6)

    costs = {}
    paths = [(fst.start(), "", "", 0)] if fst.start() != pynini.NO_STATE_ID else []
    for state, x, y, paid in paths:
        if max(len(x), len(y)) <= LONGEST and paid < costs.get((state, x, y), math.inf):
            costs[state, x, y] = paid
            for arc in fst.arcs(state):
                read = x + name(arc.ilabel, fst.input_symbols())
                written = y + name(arc.olabel, fst.output_symbols())
                paths.append((arc.nextstate, read, written, paid + cost(arc.weight)))
    return least(
        ((x, y), paid + cost(fst.final(state)))
        for (state, x, y), paid in costs.items()
        if float(fst.final(state)) < math.inf
    )


def joined(first, second):
    both = itertools.product(first.items(), second.items())
    return least(((x + u, y + v), a + b) for ((x, y), a), ((u, v), b) in both)


def strings(acceptor):
    return sorted(set(acceptor.paths().ostrings()))


def accepts(acceptor, text):
    return pynini.compose(pynini.accep(pynini.escape(text)), acceptor).num_states() > 0


@pytest.mark.parametrize("tables", [(None, None), (table("a", "b"), table("c", "b", "a"))])
def test_operators_equal_their_definitions(tables):
    for seed in SEEDS:
        generator = random.Random(seed)
        one, other = (relation(generator, symbols) for symbols in tables)
        f, first, second = Transducer(one), pairs(one), pairs(other)
        assert pairs(f | other) == least([*first.items(), *second.items()])
        assert pairs(f + other) == joined(first, second)
        assert pairs(f.invert()) == {(y, x): cost for (x, y), cost in first.items()}
        repeated = {("", ""): 0}
        for _ in range(2 * LONGEST):
            repeated = least([*repeated.items(), *joined(repeated, first).items()])
        assert pairs(f.closure()) == repeated


def test_laws():
    one, zero = Transducer(pynini.accep("")), Transducer(pynini.Fst())
    for seed in SEEDS:
        generator = random.Random(seed)
        f, g, h = (Transducer(relation(generator)) for _ in range(3))
        for left, right in [
            (f | g, g | f),
            ((f | g) | h, f | (g | h)),
            (f | f, f),
            (f | zero, f),
            ((f + g) + h, f + (g + h)),
            (one + f, f + one),
            (zero + f, zero),
            (f + (g | h), f + g | f + h),
            (f.closure(), one | f + f.closure()),
            (f.closure().closure(), f.closure()),
            ((f | g).closure(), (f.closure() + g.closure()).closure()),
            (f.invert().invert(), f),
            ((f + g).invert(), f.invert() + g.invert()),
            (f.closure().invert(), f.invert().closure()),
        ]:
            assert pairs(left) == pairs(right), seed


def test_applying_a_result_follows_its_weights():
    for seed in SEEDS:
        generator = random.Random(seed)
        one, other = relation(generator), relation(generator)
        expected = least([*joined(pairs(one), pairs(other)).items(), *pairs(other).items()])
        f = Transducer(one) + other | other
        for text in texts(LONGEST):
            ranked = sorted(
                (cost, len(y), y) for (x, y), cost in expected.items() if x == text.decode()
            )
            found = [y.decode() for y in f.outputs(text, 4) if len(y) <= LONGEST]
            assert found == [y for _, _, y in ranked[: len(found)]]
            assert len(f.outputs(text, 4)) >= min(4, len(ranked))


def test_costs_that_float32_cannot_tell_apart_survive():
    dear = Transducer(cross("a", "x") + pynini.accep("", 100)) @ pynini.accep("x", 0.000001)
    f = dear | pynutil.add_weight(cross("a", "y"), 100)
    assert f.outputs("a") == [b"y", b"x"]  # a tie would put x first
    assert (f + f).closure().invert().invert().cheapest()("aa") == b"yy"


@pytest.mark.parametrize("pattern", ["", "a", "ab?|ba", "[ab]{2}", "b?a{0,2}"])
def test_image_and_preimage_equal_their_definitions(pattern):
    matching = [x.decode() for x in texts(LONGEST) if re.fullmatch(pattern, x.decode())]
    acceptor = pynini.union(*matching)
    for seed in SEEDS:
        fst = relation(random.Random(seed))
        f, related = Transducer(fst), pairs(fst).items()
        image = least(((y, y), cost) for (x, y), cost in related if x in matching)
        preimage = least(((x, x), cost) for (x, y), cost in related if y in matching)
        for form in (pattern, re.compile(pattern.encode()), acceptor, Transducer(acceptor)):
            assert pairs(f.image(form)) == pairs(f.invert().preimage(form)) == image
            assert pairs(f.preimage(form)) == preimage


@given(transducers(total=False), transducers(total=False))
def test_laws_of_composition(first, second):
    f, g, pattern = first.transducer(), second.transducer(), "a*b?|b+a"
    assert pynini.equivalent((f @ g).image(pattern), g.image(f.image(pattern)))
    assert pynini.equivalent((f @ g).preimage(pattern), f.preimage(g.preimage(pattern)))
    assert ((f | f) @ g).find_difference(f @ g | f @ g) is None
    check_equals((f @ g).invert().invert(), f @ g)


def test_regular_expressions_match_characters():
    characters = "a5\néßÉ٣ࠀ中\ud7ff\ue000😀\U00010000\U0010ffff"
    for pattern in [".", r"\w", r"[^é\d]", "(?i)é", "[ࠀ-\U00010000]", "中|.$"]:
        language = Transducer(byte.BYTE.star).image(pattern)
        assert [accepts(language, x) for x in characters] == [
            bool(re.fullmatch(pattern, x)) for x in characters
        ]
    anything = Transducer(byte.BYTE.star).image("(?s).")
    assert anything.num_states() < 20
    assert pynini.equivalent(anything, utf8.VALID_UTF8_CHAR)


def test_built_in_and_lazy_operands():
    assert strings(grammars.lowercase().preimage("ék")) == sorted(
        x + y for x in "éÉ" for y in "kK\N{KELVIN SIGN}"
    )
    spelling = grammars.replace({"grey": "gray"})
    assert strings(spelling.preimage("gray")) == ["gray", "grey"]
    assert spelling.invert().outputs("a gray") == [b"a gray", b"a grey"]
    swap = Transducer.from_step(lambda q, x: (x.swapcase(), q), 0, alphabet="aA")
    assert (swap + cross("!", "?"))("aAa!") == b"AaA?"
    assert swap.invert()("Aa") == b"aA"
    choice = Transducer(pynini.union(cross("a", "x"), pynutil.add_weight(cross("a", "y"), -1)))
    assert choice.cheapest().closure().outputs("aa") == [b"yy"]
    assert choice.cheapest().invert().outputs("x") == []
    assert strings(choice.cheapest().make_total().image("a-?a")) == ["y-y", "yy"]


def test_a_finite_pattern_needs_no_whole_machine():
    counting = Transducer.from_step(lambda n, _: (str(n), n + 1), 0, alphabet="ab")
    assert strings(counting.image("[ab]{1,3}")) == ["0", "01", "012"]
    assert strings(counting.preimage("01")) == ["aa", "ab", "ba", "bb"]
    with pytest.raises(fstlm.LimitError, match="max_states"):
        counting.closure()


def test_a_machine_that_cannot_be_whole_is_refused_with_a_way_out(monkeypatch):
    monkeypatch.setattr(derived, "MAX_WORK", 50_000)
    monkeypatch.setattr(languages, "QUICK_WORK", 50_000)
    majority = Transducer(
        (cross("a", "x") | pynutil.add_weight(cross("b", "x"), 1)).star
        | (cross("b", "y") | pynutil.add_weight(cross("a", "y"), 1)).star
    )
    f = majority.cheapest()
    with pytest.raises(fstlm.LimitError, match="operator to the machines from before cheapest"):
        f + pynini.accep("!")
    assert (majority + pynini.accep("!")).cheapest()("aab!") == b"xxx!"
    with pytest.raises(fstlm.LimitError, match="only a few short matches"):
        f.image("[ab]*")
    assert strings(f.image("aab|bba")) == ["xxx", "yyy"]


def test_each_operand_keeps_its_alphabet():
    # ö is spelled with the first byte of é and the second of ж.
    copy = Transducer(byte.BYTE.star, alphabet="éж")
    assert (copy | cross("ö", "o")).outputs("ö") == [b"o"]
    assert copy.invert().outputs("ö") == []
    assert strings(copy.image(".")) == ["é", "ж"]
    narrow = Transducer(LETTER, alphabet="a") | Transducer(cross("c", "d"), alphabet="c")
    assert narrow.closure().is_total() and narrow.outputs("b") == []


def test_unseen_bytes_follow_their_rule_afresh():
    character = Transducer(cross("é", "e") | pynini.difference(utf8.VALID_UTF8_CHAR, "é"))
    assert character.closure()("é\0é".encode() + b"\xff") == b"e\0e\xff"
    assert (Transducer(cross("a", "b")) + pynini.accep("c"))("ac\0ac") == b"bc\0bc"
    assert grammars.lowercase().invert().outputs(b"\xff\0a") == [b"\xff\0A", b"\xff\0a"]
    with pytest.raises(fstlm.Error, match="writes NUL"):
        Transducer.from_step(lambda q, x: (b"\0", q), 0, alphabet="a").invert()


def test_named_symbols():
    words, tags = table("the", "cat"), table("DET", "N")
    entries = [("the", "DET"), ("cat", "N")]
    tagger = Transducer(
        pynini.string_map(entries, input_token_type=words, output_token_type=tags), (words, tags)
    )
    more = Transducer.from_step(lambda q, x: ([x.upper()], q), 0, unit="token", alphabet=["<eps>"])
    f = (tagger | more).closure()
    assert f("the <eps> cat") == ("DET", "<EPS>", "N") and f.is_total()
    assert f.to_pynini().input_symbols().find("cat") == words.find("cat")
    assert pickle.loads(pickle.dumps(f.invert()))("N DET") == ("cat", "the")
    image = f.image(Transducer(pynini.accep("cat the", token_type=words), words))
    assert image.string(image.output_symbols()) == "N DET"
    spelled = Transducer(cross("ab", pynini.accep("N", token_type=tags)), ("byte", tags))
    assert spelled.invert()("N") == b"ab"
    assert strings(spelled.preimage(Transducer(pynini.accep("N", token_type=tags), tags))) == ["ab"]
    with pytest.raises(fstlm.Error, match="same kinds of symbol"):
        tagger | spelled
    with pytest.raises(fstlm.Error, match="give an acceptor with a symbol table"):
        tagger.image("the")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f + "a", "not the str 'a'"),
        (lambda f: f | 3, "not the int 3"),
        (lambda f: f.image(3), "a regular expression or a Pynini acceptor"),
        (lambda f: f.image(cross("a", "b")), "use pynini.project"),
        (lambda f: f.preimage("("), "no regular expression"),
    ],
)
def test_bad_operands(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call(Transducer(LETTER))


def test_a_pattern_with_too_many_states_is_refused(monkeypatch):
    monkeypatch.setattr(languages, "MAX_WORK", 50_000)
    with pytest.raises(fstlm.LimitError, match="give a narrower pattern"):
        Transducer(LETTER.star).image("[ab]*a[ab]{30}")


def test_the_size_of_the_machine_itself_is_no_reason_to_refuse(monkeypatch):
    monkeypatch.setattr(languages, "MAX_WORK", 5_000)
    numbers = Transducer(pynini.string_map((str(n), f"<{n}>") for n in range(2000)))
    assert len(strings(numbers.image("[0-9]+"))) == 2000
