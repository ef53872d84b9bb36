"""Replacing a dictionary's entries, against a regular expression."""

import math
import random
import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fstlm
from fstlm import grammars
from fstlm.automata import derived
from fstlm.automata.core import Core
from fstlm.automata.transducer import core_of, transducer_of
from fstlm.cli import main
from fstlm.corpus.grammar_files import open_grammar
from fstlm.testing import Oracle


def by_regex(mapping, data, whole_words=True):
    text = data.decode("utf-8", "surrogateescape")
    pattern = "|".join(map(re.escape, sorted(mapping, key=len, reverse=True))) or "(?!)"
    if whole_words:
        word = "".join(c for c in {*text, "a"} if unicodedata.category(c)[0] in "LMN")
        pattern = f"(?<![{word}])(?:{pattern})(?![{word}])"
    return re.sub(pattern, lambda m: mapping[m[0]], text).encode("utf-8", "surrogateescape")


LETTERS = st.sampled_from("aaab  é[—×\u0301")
MAPPINGS = st.dictionaries(st.text(LETTERS, min_size=1, max_size=4), st.text(LETTERS, max_size=4))


@settings(max_examples=300)
@given(MAPPINGS, st.booleans(), st.data())
def test_equals_a_regular_expression(mapping, whole_words, data):
    pieces = [*map(str.encode, [*mapping, *"a  é—"]), b"\0", b"\xc3", b"\xa9", b"\xe2\x80"]
    text = b"".join(data.draw(st.lists(st.sampled_from(pieces) | st.binary(max_size=1))))
    f = grammars.replace(mapping, whole_words=whole_words)
    assert f(text) == by_regex(mapping, text, whole_words)


@settings(max_examples=30)
@given(MAPPINGS, st.booleans())
def test_a_search_confirms_that_it_is_a_total_function(mapping, whole_words):
    f = grammars.replace(mapping, whole_words=whole_words)
    labels = sorted({0, 0xFF, *"ab é[—×\u0301".encode()})
    whole = core_of(f).machine.expand(labels, 10_000)
    unproven = transducer_of(Core(whole, "byte", "byte", tuple((x,) for x in labels)))
    assert unproven.find_ambiguity() is None
    assert unproven.find_rejected() is None


def test_examples():
    f = grammars.replace({"new": "old", "new york": "NYC", "caf": "x", "um": "", "[65]": "[66]\\"})
    assert f("“new york”, new yorker, renew").decode() == "“NYC”, old yorker, renew"
    assert f("café caf\u0301 caf, um, A [65]").decode() == "café caf\u0301 x, , A [66]\\"
    assert grammars.replace({"a": "b", "b": "a"}, whole_words=False)("cab") == b"cba"


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("whole_words", [True, False])
def test_after_a_source_and_among_other_grammars(whole_words):
    symbols = ["a", "B", " ", "é", "a b"]
    mapping = {"a": "é", "a b": "b", "ab": "", "é": "a a"}

    def source(history):
        return dict.fromkeys([*symbols, fstlm.EOS], 1 / 6) if len(history) < 3 else {fstlm.EOS: 1}

    def apply(text):
        return b"".join(w + b" " for w in by_regex(mapping, text.lower(), whole_words).split())

    f = grammars.replace(mapping, whole_words=whole_words)
    lm = fstlm.from_function(source, symbols, threshold=0)
    lm = lm >> grammars.lowercase() >> f >> grammars.words()
    expected = Oracle(source, apply)
    for output in sorted(expected.outputs)[::4]:
        assert math.exp(lm.logprob(output)) == pytest.approx(expected.prob(output))
        half = output[: len(output) // 2]
        assert math.exp(lm.prefix_logprob(half)) == pytest.approx(expected.prefix_prob(half))


def test_a_large_dictionary_after_gpt2(gpt2):
    generator = random.Random(0)
    keys = ("".join(generator.choices("abcdeghilorstuy", k=8)) for _ in range(3000))
    mapping = {key: key[::-1] for key in keys} | {"colour": "color"}
    text = " ".join(mapping).encode()
    f = grammars.replace(mapping)
    assert f(text) == " ".join(mapping.values()).encode()
    spellings = [gpt2.prefix_logprob(f"What {word} is") for word in ("color", "colour")]
    both = math.log(sum(map(math.exp, spellings)))
    assert both > max(spellings) + 0.05
    assert (gpt2 >> f).prefix_logprob("What color is") == pytest.approx(both, abs=0.01)


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ([("a", "b")], "takes a dict"),
        ({"": "b"}, "key for 'b' is empty"),
        ({1: "b"}, "key 1 must be a str"),
        ({b"a": "b"}, "must be a str, not bytes"),
        ({"a": None}, "None of 'a' must be a str"),
        ({"a\0": "b"}, "NUL"),
        ({"a": "\ud800"}, "lone surrogate"),
    ],
)
def test_bad_dictionaries(mapping, message):
    with pytest.raises(fstlm.Error, match=message):
        grammars.replace(mapping)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file(tmp_path, encoding):
    path = tmp_path / "us.tsv"
    path.write_bytes('grey\tgray\r\n\r\num\t\r\n"à la"\t in the \t\r\n""""\t\''.encode(encoding))
    assert open_grammar(str(path))('grey um à la "') == b"gray  in the '"
    assert open_grammar(str(path))("a\u0300 la") == b"in the"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\tb\ngrey,gray\n", "line 2 of 'us.tsv' is 'grey,gray'"),
        (b"a\tb\tc\n", "line 1"),
        (b"\tb\n", "line 1"),
        (b"a\tb\na\tc\n", "a second value"),
        (b'"\tb\nc\t"\n', "quotation mark"),
        (b"\x81\te\n", "not UTF-8"),
        (b"a\0\tb\n", "NUL bytes"),
        (b"\n", "no entries"),
    ],
)
def test_bad_files(tmp_path, monkeypatch, content, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "us.tsv").write_bytes(content)
    with pytest.raises(fstlm.Error, match=message):
        open_grammar("us.tsv")


def test_on_the_command_line(tmp_path, monkeypatch, capfd):
    assert main(["inspect", "replace"]) == 1
    assert "FILE.tsv" in capfd.readouterr().err
    monkeypatch.setattr(derived, "MAX_STATES", 10)
    (tmp_path / "us.tsv").write_text("grey\tgray\n")
    assert main(["inspect", str(tmp_path / "us.tsv")]) == 0
    assert "no whole machine)\nfunctional: yes\ntotal: yes\n" in capfd.readouterr().out
