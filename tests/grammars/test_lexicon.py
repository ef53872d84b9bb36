"""The lexicon, against a regular expression."""

import pickle
import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fstlm
from fstlm import Transducer, grammars
from fstlm.automata.core import Core
from fstlm.automata.transducer import core_of, transducer_of
from fstlm.corpus.grammar_files import open_grammar
from fstlm.corpus.pronunciations import is_pronouncing_dictionary, read_pronunciations


def by_regex(entries, data):
    text = data.decode("utf-8", "surrogateescape").replace("’", "'")
    letters = "".join(c for c in {*text, "a"} if unicodedata.category(c)[0] in "LMN")
    words = re.findall(f"[{letters}]+(?:'[{letters}]+)*", text)
    return tuple(x for word in words for x in (*entries.get(word.lower(), ["<unk>"]), " "))


PARTS = st.lists(st.text("aawé1ш", min_size=1, max_size=3), min_size=1, max_size=2)
ENTRIES = st.dictionaries(
    PARTS.map("'".join), st.lists(st.sampled_from("PQ"), min_size=1, max_size=4)
)


@settings(max_examples=300)
@given(ENTRIES, st.data())
def test_equals_a_regular_expression(entries, data):
    texts = [*entries, *map(str.upper, entries), *"aw  ''’‘-Éè\u0301—"]
    pieces = [*map(str.encode, texts), b"\0", b"\xc3", b"\xa9", b"\xe2\x80"]
    text = b"".join(data.draw(st.lists(st.sampled_from(pieces))))
    assert grammars.lexicon(entries)(text) == by_regex(entries, text)


@settings(max_examples=20)
@given(ENTRIES)
def test_a_search_confirms_that_it_is_a_total_function(entries):
    labels = sorted({0, 0xFF, *"aAw1 '’‘éÉèш".encode()})
    whole = core_of(grammars.lexicon(entries)).machine.expand(labels, 10_000)
    unproven = transducer_of(Core(whole, "byte", "token", tuple((x,) for x in labels)))
    assert unproven.find_ambiguity() is None
    assert unproven.find_rejected() is None


def test_examples():
    f = grammars.lexicon({"Don’t": "D OW N T", "dogs": ["dog", "PL"], "ΟΔΟΣ": ("o",)}, unknown="?")
    assert f("") == f(" ... ") == ()
    assert f("'Don't,' DON’T") == ("D", "OW", "N", "T", " ") * 2
    assert f("dogs'-dogs's") == ("dog", "PL", " ", "?", " ")
    assert f("οδος 1.5 dog") == ("o", " ", "?", " ", "?", " ", "?", " ")


def test_it_pickles_composes_and_saves(tmp_path):
    f = grammars.lexicon({"cafe": ("K", "F"), "gray": ("G",)})
    g = grammars.strip_accents() @ grammars.replace({"grey": "gray"}) @ f
    f.save(tmp_path / "f.json")
    for copy in (pickle.loads(pickle.dumps(f)), Transducer.load(tmp_path / "f.json")):
        assert copy("Café cafe") == ("<unk>", " ", "K", "F", " ")
    assert pickle.loads(pickle.dumps(g))("Café, grey") == ("K", "F", " ", "G", " ")


@pytest.mark.parametrize(
    ("entries", "options", "message"),
    [
        (["a"], {}, "takes a dict"),
        ({1: "A"}, {}, "must be a str"),
        ({"a": ()}, {}, "one or more names"),
        ({"a": [["AH"], ["EY"]]}, {}, "choose one"),
        ({"us": "AH S", "US": "Y UW EH S"}, {}, "'us' and 'US' have different symbols"),
        ({}, {"unknown": " "}, "must be the name of a symbol"),
    ],
)
def test_refusals(entries, options, message):
    with pytest.raises(fstlm.Error, match=message):
        grammars.lexicon(entries, **options)


def test_entries_that_are_not_words_are_reported():
    with pytest.warns(UserWarning, match="leaves out 4 of its entries, such as 'x-ray'"):
        f = grammars.lexicon({"x": "X", "x-ray": "A", "'em": "B", "": "C", "\ud800": "D"})
    assert f("x-ray") == ("X", " ", "<unk>", " ")


OLD = b";;; a comment\n#HASH-MARK  HH AE1 SH\nA  AH0\nA(1)  EY1\nD\xc9J\xc0  D EY2 JH AA1\n"
NEW = "a AH0\na(2) EY1\n# a comment\na.m. EY2 EH1 M\ndéjà D EY2 JH AA1 # foreign\n".encode()


@pytest.mark.parametrize("data", [OLD, NEW])
def test_both_formats_of_cmudict(data, tmp_path):
    path = tmp_path / "cmudict-0.7b"
    path.write_bytes(data)
    assert is_pronouncing_dictionary(str(path))
    assert read_pronunciations(str(path)) == {"a": ("AH0",), "déjà": ("D", "EY2", "JH", "AA1")}


@pytest.mark.parametrize("text", ["colour\tcolor\n", "0\t1\tA\tB\n1\n", ""])
def test_other_files_are_not_taken_for_it(text, tmp_path):
    (tmp_path / "rules").write_text(text)
    assert not is_pronouncing_dictionary(str(tmp_path / "rules"))


def test_a_tsv_file_is_always_of_replacements(tmp_path):
    (tmp_path / "rules.tsv").write_text("usa\tU S A\n")
    assert open_grammar(str(tmp_path / "rules.tsv"))("the usa") == b"the U S A"


@pytest.mark.parametrize(
    ("text", "message"),
    [("a AH\nb\n", "line 2 .* only 'b'"), ("a 0.5 AH\n", "probabilities"), ("# a\n", "no entry")],
)
def test_faults_in_a_file(text, message, tmp_path):
    (tmp_path / "my.dict").write_text(text)
    with pytest.raises(fstlm.Error, match=message):
        read_pronunciations(str(tmp_path / "my.dict"))
