"""N-gram sources, against values worked by hand and a forward algorithm of the test's own."""

import gzip
import itertools
import math
import random
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pynini
import pytest
from pynini.lib import byte, pynutil

import fstlm
from fstlm import EOS, grammars
from fstlm.sources import ngram, source

# p(a, b, </s>) is (.5, .25, .25) alone, (.8, .1, .1) after <s>, (.2, .7, .1) after a, and
# (.1, .35, .55) after <s> a. As pruning can leave it, the trigram's suffix is not listed.
ARPA = """\\data\\
ngram 1=4
ngram 2=2
ngram 3=1

\\1-grams:
-99\t<s>\t-0.3979400
-0.3010300\ta\t-0.3979400
-0.6020600\tb
-0.6020600\t</s>

\\2-grams:
-0.0969100\t<s> a\t-0.3010300
-0.1549020\ta b

\\3-grams:
-0.2596373\t<s> a </s>

\\end\\
"""
TEXTS = ["abcab", "", "bbac", "cabbbca", "a", "abcab"]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "model.arpa"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return fstlm.from_arpa(path, **options)

    return read


def arpa(*sections):
    """A file from a {n-gram: probability or (probability, weight)} for each length."""
    lines = ["\\data\\", *(f"ngram {n}={len(s)}" for n, s in enumerate(sections, 1))]
    for n, section in enumerate(sections, 1):
        lines.append(f"\\{n}-grams:")
        for words, numbers in section.items():
            logp, *weight = (f"{math.log10(x) if x else -99}" for x in np.atleast_1d(numbers))
            lines.append("\t".join([logp, words, *weight]))
    return "\n".join([*lines, "\\end\\", ""])


def log_of(*factors):
    return pytest.approx(math.log(math.prod(factors)), abs=1e-6)


def following(lm, output):
    return {symbol: math.exp(logp) for symbol, logp in lm.next_logprobs(output).items()}


def test_witten_bell_by_hand():
    # Counts of 2, 1 and 1, and three types to share evenly.
    unigram = {b"a": 3 / 7, b"b": 2 / 7, EOS: 2 / 7}
    assert following(fstlm.fit_ngram("aab", 1), "ba") == pytest.approx(unigram)
    bigram = fstlm.fit_ngram("aab", 2)
    assert following(bigram, "") == pytest.approx({b"a": 5 / 7, b"b": 1 / 7, EOS: 1 / 7})
    assert following(bigram, "ba") == pytest.approx({b"a": 13 / 28, b"b": 11 / 28, EOS: 1 / 7})
    assert bigram.logprob("ab") == log_of(5 / 7, 11 / 28, 9 / 14)


def test_symbols_widen_the_alphabet():
    assert fstlm.fit_ngram("aab", 1).prefix_logprob("c") == -math.inf
    for symbols in ("abc", b"cba", ["ab", b"c", EOS], range(97, 100)):
        assert fstlm.fit_ngram("aab", 1, symbols=symbols).prefix_logprob("c") == log_of(3 / 4 / 7)
    lm = fstlm.fit_ngram(["é", b"\0\xff"], 3, symbols=range(256))
    assert len(following(lm, b"\xc3\0")) == 257


@pytest.mark.parametrize("order", [1, 2, 32])
def test_empty_texts(order):
    assert fstlm.fit_ngram("", order).logprob("") == 0
    assert fstlm.fit_ngram([[]], order, unit="token").logprob(("a",)) == -math.inf
    lm = fstlm.fit_ngram(["", ""], order, symbols="a")
    assert lm.prefix_logprob("a") == log_of(1 / 6, 1 if order == 1 else 1 / 3)


def test_a_model_of_words():
    for texts in (" to\tto  go\n", [("to", "to", "go")], iter([["to", "to", "go"]])):
        lm = fstlm.fit_ngram(texts, 2, unit="token")
        assert lm.logprob(("to", "go")) == log_of(5 / 7, 11 / 28, 9 / 14)
    assert lm.transform("to go") == lm.transform("to go ") == ("to", "go")
    assert (lm >> grammars.words()).logprob("to go ") == log_of(5 / 7, 11 / 28, 9 / 14)


def witten_bell(texts, order):
    """p(symbol | history) from the definition. ^ starts a text and $ ends it."""
    counts = defaultdict(Counter)
    for text in (f"^{text}$" for text in texts):
        for i in range(1, len(text)):
            for start in range(max(i - order + 1, 0), i + 1):
                counts[text[start:i]][text[i]] += 1

    def p(symbol, history):
        lower = p(symbol, history[1:]) if history else 1 / 4
        seen = counts.get(history)
        return (seen[symbol] + len(seen) * lower) / (seen.total() + len(seen)) if seen else lower

    return p


class Forward:
    """The chain over every history of order - 1 symbols, as a dense matrix for each symbol."""

    def __init__(self, texts, order):
        p = witten_bell(texts, order)
        full = ["".join(h) for n in range(order) for h in itertools.product("abc", repeat=n)]
        histories = [h if len(h) == order - 1 else "^" + h for h in full]
        self.eye = np.eye(len(histories))
        self.end = np.array([p("$", history) for history in histories])
        self.move = {symbol: np.zeros_like(self.eye) for symbol in "abc"}
        for (i, history), symbol in itertools.product(enumerate(histories), "abc"):
            after = (history + symbol)[max(len(history) + 2 - order, 0) :]
            self.move[symbol][i, histories.index(after)] = p(symbol, history)

    def star(self, symbols):
        return np.linalg.inv(self.eye - sum((self.move[symbol] for symbol in symbols), 0))

    def run(self, text, skipping=""):
        weights, skip = self.eye[0], self.star(skipping)
        for symbol in text:
            weights = weights @ skip @ self.move[symbol]
        return weights


def targets(symbols):
    generator = random.Random(0)
    return ["".join(generator.choices(symbols, k=length)) for length in (1, 2, 3, 7, 25)]


def exactly(probability):
    return pytest.approx(math.log(probability), abs=1e-9)


@pytest.fixture(params=itertools.product([1, 2, 3, 4], ["roomy", "starved"]), ids=str)
def pair(request, monkeypatch):
    """A fitted model, with settings that would drop nearly everything, and its reference."""
    order, caches = request.param
    if caches == "starved":
        monkeypatch.setattr(ngram, "CACHED_STEPS", 1)
        monkeypatch.setattr(source, "CACHED_PROBABILITIES", 0)
    return fstlm.fit_ngram(TEXTS, order, threshold=0.9, max_hypotheses=1), Forward(TEXTS, order)


def test_agrees_with_the_forward_algorithm(pair):
    lm, chain = pair
    for target in ["", *TEXTS, *targets("abc")]:
        assert lm.logprob(target) == exactly(chain.run(target) @ chain.end)


@pytest.mark.parametrize(("deleted", "kept"), [("b", "ac"), ("bc", "a")])
def test_exact_through_loops_that_write_nothing(pair, deleted, kept):
    lm, chain = pair
    lm >>= pynini.cdrewrite(pynutil.delete(pynini.union(*deleted)), "", "", byte.BYTE.star)
    for target in ["", *targets(kept)]:
        weights = chain.run(target, skipping=deleted)
        assert lm.prefix_logprob(target) == exactly(weights.sum())
        assert lm.logprob(target) == exactly(weights @ chain.star(deleted) @ chain.end)


def test_exact_through_unbounded_delay(pair):
    lm, chain = pair
    anything = pynini.union(*"abc").star
    lm >>= pynini.union("", *(pynutil.insert(x) + anything + pynutil.delete(x) for x in "abc"))
    for target in targets("abc"):
        weights, last = chain.run(target[1:]), chain.move[target[0]] @ chain.end
        assert lm.prefix_logprob(target) == exactly(weights @ chain.star("abc") @ last)
        assert lm.logprob(target) == exactly(weights @ last)


def test_a_high_order_needs_only_the_histories_that_were_seen():
    # All 3^11 histories would be far past the limit on a loop.
    lm = fstlm.fit_ngram(TEXTS, 12) >> pynutil.delete(byte.BYTE).star
    assert lm.logprob("") == exactly(1)


def test_arpa_by_hand(read):
    lm = read(ARPA)
    assert lm.logprob("") == log_of(0.1)
    assert lm.logprob("a ") == log_of(0.8, 0.55)
    assert lm.logprob("a a b a ") == log_of(0.8, 0.1, 0.7, 0.5, 0.1)
    assert lm.logprob("a") == lm.prefix_logprob("<") == -math.inf
    assert list(lm.surprisal("a b").surprisal_bits) == pytest.approx(-np.log2([0.8, 0.35]))
    assert read(ARPA, separator="").logprob("ab") == log_of(0.8, 0.35, 0.25)
    assert read(ARPA, unit="token").logprob(("a", "b")) == log_of(0.8, 0.35, 0.25)


def test_a_history_whose_suffix_was_pruned(read):
    unigrams = {"a": 0.25, "b": 0.25, "c": (0.25, 0.5), "</s>": 0.25}
    fourgrams = {"a b c b": 0.5625}
    content = arpa(unigrams, {"a b": 0.25, "c a": 0.625}, {"a b c": (0.25, 0.5)}, fourgrams)
    assert read(content, separator="").prefix_logprob("abca") == log_of(0.25**3, 0.5, 0.625)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(gzip.compress(ARPA.encode()), id="gzip"),
        pytest.param("\ufeff" + ARPA.replace("\n", "\r\n"), id="windows"),
        pytest.param(ARPA.replace("\t", "  ").replace("\n", " \n ").strip(), id="spaces"),
        pytest.param(ARPA.replace("\n\n", "\n"), id="no blank lines"),
        pytest.param("The model follows \\data\\\n\n" + ARPA + "done\n", id="comments"),
        pytest.param(ARPA.replace("=", "=    "), id="padded counts"),
        pytest.param(ARPA.replace("-99", "0").replace("b\n", "b\t0\n"), id="kenlm"),
        pytest.param(ARPA.replace("-99", "-inf"), id="infinity"),
        pytest.param(ARPA.replace("\t</s>", "\t</s>\t-99"), id="a weight after the end"),
        pytest.param(
            ARPA.replace("3=1", "3=1\nngram 4=0").replace("\\end", "\\4-grams:\n\\end"),
            id="an empty section",
        ),
    ],
)
def test_ways_to_write_one_model(read, content):
    assert read(content).logprob("a a b a ") == log_of(0.8, 0.1, 0.7, 0.5, 0.1)


def test_only_spaces_and_tabs_split_words(read):
    words = ("1\xa0000", "\u3000", "\\", "-0.5", "#")
    lm = read(arpa({**dict.fromkeys(words, 0.1), "</s>": 0.5}))
    assert lm.logprob(" ".join(words) + " ") == log_of(1e-5, 0.5)


def test_minus_99_is_zero(read):
    lm = read(arpa({"<s>": (0, 0), "a": 0.5, "b": 0, "</s>": 0.5}, {"<s> a": 1}))
    assert lm.logprob("a ") == log_of(0.5)
    assert lm.logprob("") == lm.prefix_logprob("a b") == -math.inf


@pytest.mark.parametrize("unk", ["<unk>", "<UNK>"])
def test_unk_is_left_out_unless_kept(read, unk):
    content = arpa({unk: (0.2, 0.5), "a": 0.6, "</s>": 0.2}, {f"{unk} </s>": 0.6})
    assert following(read(content), "") == pytest.approx({b"a": 0.75, EOS: 0.25})
    assert read(content, keep_unk=True).logprob(f"a {unk} ") == log_of(0.6, 0.2, 0.6)


UNKNOWN = {"<unk>": (0.2, 0.5), "a": 0.6, "</s>": 0.2}, {"<unk> </s>": 0.6}


def test_a_raw_word_that_is_not_listed_scores_as_unk_and_the_rest_backs_off(read):
    lm = read(arpa(*UNKNOWN), keep_unk=True)
    table = lm.surprisal("a zorb a aa", one_tokenization=True)
    assert list(table.word) == ["a", "zorb", "a", "aa"]
    expected = pytest.approx([-math.log2(p) for p in (0.6, 0.2, 0.5 * 0.6, 0.2)])
    assert list(table.surprisal_bits) == expected == list(table.one_tokenization_bits)
    assert lm.score("zorb").logprob_nats[0] == log_of(0.2, 0.6)
    assert lm.logprob("zorb ") == -math.inf  # an output is taken as it is
    assert read(arpa(*UNKNOWN), keep_unk=True, unit="token").transform("a é") == ("a", "<unk>")
    assert read(arpa(*UNKNOWN), keep_unk=True, separator="").transform("aéb") == b"a<unk><unk>"
    with pytest.raises(fstlm.Error, match="cannot spell 'z'"):
        read(arpa(*UNKNOWN)).surprisal("a zorb")


def test_rows_that_touch_are_not_taken_for_an_unknown_word(read):
    lm = read(arpa({"<unk>": 0.1, "a": 0.4, ",": 0.3, "</s>": 0.2}), keep_unk=True)
    table = pd.DataFrame({"word": ["a", ",", "b"]})
    with pytest.raises(fstlm.Error, match=r"joined into 'a,'.*join=' '"):
        lm.surprisal(table, column="word", group_by=[])
    found = lm.surprisal(table, column="word", group_by=[], join=" ").surprisal_bits
    assert list(found) == pytest.approx([-math.log2(p) for p in (0.4, 0.3, 0.1)])
    with pytest.raises(fstlm.Error, match=r"cannot spell '\\n'"):
        lm.surprisal("a zorb\na")


def test_a_word_is_not_unknown_if_a_listed_one_gives_its_output(read):
    lm = read(arpa(*UNKNOWN), keep_unk=True) >> grammars.lowercase()
    mixed = fstlm.mixture([read(arpa(*UNKNOWN), keep_unk=True)] * 2) >> grammars.lowercase()
    assert lm.transform("A Zorb a") == mixed.transform("A Zorb a") == b"a <unk> a"
    expected = [-math.log2(p) for p in (0.6, 0.2, 0.5 * 0.6)]
    assert list(lm.surprisal("A Zorb a").surprisal_bits) == pytest.approx(expected)


@pytest.mark.parametrize("tolerance", [0.02, math.inf])
def test_an_end_that_copies_the_line_of_the_start_is_named(read, tolerance):
    with pytest.raises(fstlm.Error, match=r"line 7 .*</s> has the log probability 0"):
        read(arpa({"<s>": 1, "a": 0.5, "b": 0.5, "</s>": 1}), tolerance=tolerance)


def test_probability_spent_on_the_start_is_shared_out(read):
    lm = read(arpa({"<s>": (0.2, 0.5), "a": 0.6, "</s>": 0.2}, {"<s> <s>": (0.6, 7)}, {}))
    assert lm.logprob("a ") == log_of(0.75, 0.25)


def test_sums_are_renormalised_within_the_tolerance(read):
    assert read(arpa({"a": 0.5, "</s>": 0.49})).logprob("") == log_of(49 / 99)
    assert read(arpa({"a": 0.3, "</s>": 0.1}), tolerance=math.inf).logprob("") == log_of(0.25)


def test_fifty_thousand_words(read):
    size = 50_000
    words = [f"w{i}" for i in range(size)]
    each = 0.9 / size
    unigrams = {**dict.fromkeys(words, (each, 0.5 / (1 - each))), "</s>": 0.1}
    bigrams = {f"{word} {words[(7 * i + 1) % size]}": 0.5 for i, word in enumerate(words)}
    lm = read(arpa(unigrams, bigrams), unit="token")
    text = ("w1", "w8", "w57", "w49999")
    assert lm.logprob(text) == exactly(each * 0.25 * each * 0.1 * (0.5 / (1 - each)) ** 2)
    after = following(lm, text[:2])
    assert len(after) == size + 1 and after["w57"] == pytest.approx(0.5)
    # Each word was seen once, so the unigrams are uniform.
    fitted = fstlm.fit_ngram([words], 3, unit="token")
    uniform = 1 / (size + 1)
    assert fitted.prefix_logprob(("w8", "w9")) == exactly(uniform / 2 * (1 + uniform) / 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\\data\\", "data", r"no \\data\\ line"),
        ("ngram 2=2", "ngram 2=two", "line 3 .*expected 'ngram 2=COUNT', not 'ngram 2=two'"),
        ("ngram 2=2\n", "", "line 3 .*expected 'ngram 2=COUNT'"),
        ("ngram 2=2", "ngram 2=3", "line 16 .*2 2-grams end here, but the header says 3"),
        ("\\2-grams:", "\\3-grams:", r"line 12 .*expected \\2-grams:"),
        ("\\end\\\n", "", r"line 18 .*ends after 1 of 1 3-grams, without \\end"),
        ("\\end\\\n", "\\end\\\n" + ARPA, "line 20 .*a second model"),
        ("-0.1549020", "-0,15", "line 14 .*'-0,15' is not a log10 probability"),
        ("-0.1549020", "0.7", "line 14 .*'0.7' is not a log10 probability"),
        ("-0.1549020", "nan", "line 14 .*'nan' is not a log10 probability"),
        ("a b", "a b inf", "line 14 .*'inf' is not a log10 back-off weight"),
        ("a b", "a", "line 14 .*expected a log probability, a 2-gram"),
        ("a b", "a z", "line 14 .*'z' is not among the 1-grams"),
        ("a b", "<s> a", "line 14 .*'<s> a' is listed twice"),
        ("\tb\n", "\ta\n", "line 9 .*'a' is listed twice"),
        ("<s> a </s>", "b a </s>", "line 17 .*'b a </s>' extends no 2-gram"),
        ("<s> a </s>", "<s> a </s> -0.5", "line 17 .*the longest n-grams cannot have"),
        ("</s>", "c", "no 1-gram </s>"),
        ("-0.6020600\tb", "-0.3010300\tb", "line 7 .*of the 1-grams sum to 1.25"),
        ("-0.1549020", "-1", "line 8 .*after 'a' sum to 0.4,.*tolerance"),
        ("<s> a\t-0.3010300", "<s> a", "line 13 .*after '<s> a' sum to 1.45"),
        ("\tb\n", "\tb\t-1\n", "line 9 .*after 'b' sum to 0.1,"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_files(read, old, new, message):
    with pytest.raises(fstlm.Error, match=message):
        read(ARPA.replace(old, new))


def test_other_encodings_are_refused(read):
    with pytest.raises(fstlm.Error, match=r"line 9 .*not UTF-8"):
        read(ARPA.replace("b", "é").encode("latin-1"))
    with pytest.raises(fstlm.Error, match="as UTF-8 text"):
        read(ARPA.encode("utf-16"))


def test_a_file_cut_anywhere_is_refused(read):
    for whole in (ARPA.strip().encode(), gzip.compress(ARPA.encode())):
        for size in range(len(whole)):
            with pytest.raises(fstlm.Error, match=r"line \d+ of|no \\data\\ line"):
                read(whole[:size])


def test_a_history_with_nothing_but_unk_after_it(read):
    lm = read(arpa({"<unk>": 0.25, "a": (0.5, 0), "</s>": 0.25}, {"a <unk>": 1}))
    with pytest.raises(fstlm.Error, match=r"after 'a'.*keep_unk=True"):
        lm.logprob("a ")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fstlm.fit_ngram([], 2), "texts is empty"),
        (lambda: fstlm.fit_ngram(None, 2), "str or bytes, not the NoneType"),
        (lambda: fstlm.fit_ngram([["a"]], 2), "pass unit='token'"),
        (lambda: fstlm.fit_ngram([[1]], 2, unit="token"), "tuple of symbols"),
        (lambda: fstlm.fit_ngram("a", 0), "order=0"),
        (lambda: fstlm.fit_ngram("a", 2.0), "order=2.0"),
        (lambda: fstlm.fit_ngram("a", 33), "order=33 must be at most 32"),
        (lambda: fstlm.fit_ngram("a", 2, unit="word"), "unit='word'"),
        (lambda: fstlm.fit_ngram("a", 2, threshold=2), "threshold=2"),
        (lambda: fstlm.fit_ngram(["a", "aaz"], 2, symbols="a"), "text 1 has 'z' at byte 2"),
        (lambda: fstlm.fit_ngram("a z", 2, symbols=["a"], unit="token"), "'z'.* at token 1"),
        (lambda: fstlm.fit_ngram("a", 2, symbols=256), "a string or a list, not 256"),
        (lambda: fstlm.fit_ngram("a", 2, symbols=[97, 256]), "one is 256"),
        (lambda: fstlm.fit_ngram("a", 2, symbols=[97], unit="token"), "one is 97"),
        (lambda: fstlm.fit_ngram("a b", 2, unit="token").transform("a z"), "cannot spell 'z'"),
        (lambda: fstlm.from_arpa("absent.arpa"), "cannot read 'absent.arpa'"),
        (lambda: fstlm.from_arpa(3), "path of an ARPA file"),
        (lambda: fstlm.from_arpa("x", separator=None), "separator=None"),
        (lambda: fstlm.from_arpa("x", keep_unk="no"), "keep_unk='no'"),
        (lambda: fstlm.from_arpa("x", tolerance=math.nan), "tolerance=nan"),
        (lambda: fstlm.from_arpa("x", unit="word"), "unit='word'"),
    ],
)
def test_invalid_calls(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call()
