"""Grammars as Pynini's own library and examples write them, against Pynini's results."""

import pkgutil

import pynini
import pynini.examples
import pytest
from pynini.examples import case, chatspeak, chatspeak_model, dates, g2p, numbers, plurals, t9
from pynini.examples.weather import WeatherTable
from pynini.lib import byte, features, paradigms, pynutil, rewrite

import fstlm
from fstlm import Transducer


@pytest.mark.parametrize("token_type", ["byte", "utf8"])
def test_a_generated_symbol_is_spelled_out(token_type):
    with pynini.default_token_type(token_type):
        tag = pynini.cross("é", "é[noun]")
    assert Transducer(tag, token_type)("é").decode() == "é[noun]"
    untag = Transducer(pynini.invert(tag), token_type)
    assert untag("é[noun]").decode() == "é"
    assert (Transducer(tag, token_type) @ untag)("é").decode() == "é"


def test_a_name_in_the_input_is_the_symbol_and_not_its_bytes():
    sigma = pynini.union(byte.BYTE, "[noun]", "[nouns]").star
    rule = pynini.cdrewrite(pynini.cross("[noun]", "N"), "", "", sigma)
    f = Transducer(rule)
    assert f("[[noun][nouns][noun [nou") == b"[N[nouns][noun [nou"
    assert f.is_functional() and f.is_total()
    assert f.is_universal(rule.start())


def test_the_boundaries_are_spelled_out_in_bytes():
    f = Transducer(pynutil.insert("[BOS]") + pynini.cross("a[EOS]", "b"))
    assert f("a[EOS]") == b"[BOS]b"


def test_a_private_use_character_that_is_only_copied_is_a_character():
    text = "\uf8ff\U000ffff0"
    assert Transducer(pynini.accep(text, token_type="utf8"), "utf8")(text).decode() == text
    with pynini.default_token_type("utf8"), pytest.raises(fstlm.Error, match=r"may be \[EOS\]"):
        Transducer(pynini.cross("a", "a[EOS]"), "utf8")


@pytest.mark.parametrize("token_type", ["byte", "utf8"])
def test_a_generated_symbol_without_a_name_is_refused(token_type):
    with pytest.raises(fstlm.Error, match="generated in another process"):
        Transducer(pynini.cross("a", f"[{0xFFFF0}]"), token_type)


def test_a_paradigm():
    noun = features.Category(features.Feature("num", "sg", "pl"))
    singular, plural = (features.FeatureVector(noun, f"num={x}") for x in ("sg", "pl"))
    stem = paradigms.make_byte_star_except_boundary()
    paradigm = paradigms.Paradigm(
        category=noun,
        slots=[(stem, singular), (paradigms.suffix("+s", stem), plural)],
        lemma_feature_vector=singular,
        stems=["café", "thé"],
    )
    assert Transducer(paradigm.analyzer)("cafés").decode() == "café+s[num=pl]"
    assert Transducer(paradigm.tagger)("thé").decode() == "thé[num=sg]"
    assert Transducer(paradigm.lemmatizer)("thés").decode() == "thé[num=pl]"
    assert Transducer(paradigm.inflector)("café[num=pl]").decode() == "cafés"
    assert Transducer(paradigm.feature_label_rewriter)("é[num=pl]").decode() == "é[num=pl]"


WORDS = ["the", "cool", "cold", "good", "home", "gone", "hello", "you"]
LEXICON = pynini.string_map(WORDS).optimize()
PHONE = t9.T9(WORDS)
REPORT = WeatherTable.sigma_pad(pynini.cross("$N", "1")) @ WeatherTable._singularize
EXAMPLES = {
    "case": (case._harmony, ["talossA", "kyläskA", "tiellA"]),
    "chatspeak repeats": (chatspeak.Deduplicator(LEXICON)._dedup, ["coooool", "helllooo"]),
    "chatspeak abbreviations": (chatspeak.Deabbreviator(LEXICON)._deabbrev, ["cld", "hll"]),
    "chatspeak patterns": (chatspeak.Regexps._regexps, ["bbbz", "howzz", "loolz"]),
    "dates matcher": (dates._date_matcher, ["January 3, 1980", "3 March 2001", "1999/11/12"]),
    "dates tagger": (dates._date_tagger, ["Due on 4 July 1976, or May 2020.", "never"]),
    "g2p": (g2p._g2p, ["chiquillo", "niño", "guerra", "pingüino"]),
    "numbers": (numbers.VERBALIZE, ["7", "13", "324", "1000001", "9999999"]),
    "numbers factorizer": (numbers._phi, ["7", "13", "324", "1000001"]),
    "numbers names": (numbers._lambda_star, ["3[E2]2[E1]4", "1[E1*]3"]),
    "plurals": (plurals._plural, ["deer", "city", "church", "cat"]),
    "t9 decoder": (PHONE._decoder @ PHONE._lexicon, ["4663", "84302665"]),
    "t9 encoder": (PHONE._encoder, ["good home"]),
    "weather": (REPORT, ["it is $N degrees, at 21 kilometers"]),
}


def test_no_example_is_left_out():
    modules = {module.name for module in pkgutil.iter_modules(pynini.examples.__path__)}
    assert modules == {name.split()[0] for name in EXAMPLES} | {"chatspeak_model"}


def by_pynini(fst, text):
    """Each output with its least weight."""
    names, found = pynini.generated_symbols(), {}
    paths = pynini.determinize(rewrite.rewrite_lattice(text, fst)).paths("utf8", "utf8")
    while not paths.done():
        labels = filter(None, paths.olabels())
        output = b"".join(bytes([x]) if x < 256 else f"[{names.find(x)}]".encode() for x in labels)
        found[output] = float(paths.weight())
        paths.next()
    return found


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_applies(name):
    fst, texts = EXAMPLES[name]
    f = Transducer(fst)
    for text in texts:
        expected = by_pynini(fst, text)
        assert sorted(f.outputs(text)) == sorted(expected)
        assert expected[f.cheapest()(text)] == pytest.approx(min(expected.values()), abs=1e-3)


def test_the_chatspeak_model_applies(tmp_path):
    table = pynini.SymbolTable()
    for word in ["<epsilon>", *WORDS]:
        table.add_symbol(word)
    table.add_symbol("_", ord(" "))  # the example puts this label between words
    unigram = pynini.union(
        *(pynini.accep(x, n, token_type=table) for n, x in enumerate([*WORDS, "_"]))
    )
    unigram.closure().set_input_symbols(table).set_output_symbols(table).write(tmp_path / "lm.fst")
    (tmp_path / "chat.tsv").write_text("u\tyou\ngd\tgone\ngd\tgood\n")
    model = chatspeak_model.ChatspeakModel(str(tmp_path / "chat.tsv"), str(tmp_path / "lm.fst"))
    token = pynini.union(model._deduplicator._dedup @ LEXICON, model._lexicon._lexicon)
    f = (
        Transducer(pynutil.join(token, " "))
        @ Transducer(model._bytes_to_lm_mapper, ("byte", table))
        @ Transducer(model._lm)
        @ Transducer(model._lm_to_bytes_mapper, (table, "byte"))
    )
    assert f.cheapest()("u gd coool").decode() == model.decode("u gd coool") == "you good cool"
