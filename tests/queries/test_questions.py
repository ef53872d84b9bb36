"""Next words, entropy, source strings and matches, against enumeration."""

import math
import re
from collections import Counter, defaultdict

import numpy as np
import pynini
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fstlm
from fstlm import EOS, grammars
from fstlm.cli import main
from fstlm.model import pipeline_of
from fstlm.queries import matches, posterior, viterbi, words
from fstlm.testing import Oracle, RandomSource, sources, transducers
from tests.zoo import ZOO, texts

SOURCE = RandomSource(("a", "B", "b", " ", "ab", " a", "b ", "."), seed=3)
FOLLOWERS = {"anything": rb"", "boundary": rb"(?=\s|\Z)", "end": rb"\Z"}
PATTERNS = ["a", "a|ab", " ?[ab]+", "(ab)*", "b.*a", "[^a]{2}", r"a(\W|$)", "", "c"]


def fold(text):
    return b"".join(word + b" " for word in text.lower().split())


def folded(lm):
    return lm >> grammars.lowercase() >> grammars.words()


def with_dummy_prefix(source, **options):
    def rows(contexts):
        answers = [source(tuple(source.symbols[i] for i in ids)) for ids in contexts]
        with np.errstate(divide="ignore"):
            return np.log([[found.get(x, 0) for x in (*source.symbols, EOS)] for found in answers])

    return fstlm.from_logprobs(
        rows, source.symbols, len(source.symbols), dummy_prefix=True, **options
    )


@st.composite
def cases(draw):
    """An exact model, its source, its function on texts, how tokens give a text, and a prefix."""
    source, f = draw(sources("ab ")), draw(transducers("ab ", "ab "))
    dummy = draw(st.booleans())
    lm = with_dummy_prefix(source, threshold=0) if dummy else source.model(threshold=0)

    def text(spelled):
        return spelled.removeprefix(b" ") if dummy else spelled

    oracle = Oracle(source, lambda x: f(text(x)))
    output = draw(st.sampled_from(sorted(oracle.outputs)))
    prefix = output[: draw(st.integers(0, len(output)))]
    return lm >> f.transducer(), oracle, prefix, source, f, text


def outcomes(oracle, prefix):
    """Words, b"" for more whitespace, and EOS."""
    found, total = defaultdict(float), oracle.prefix_prob(prefix)
    for output, p in oracle.outputs.items():
        if output.startswith(prefix):
            rest = output[len(prefix) :]
            found[re.match(rb"\S*", rest)[0] if rest else EOS] += p / total
    return found


def entropy(distribution):
    return -sum(p * math.log2(p) for p in distribution.values())


def assert_top(keys, probabilities, expected, top, rel=1e-6):
    assert len(set(keys)) == len(keys)
    best = sorted(expected.values(), reverse=True)[:top]
    assert list(probabilities) == pytest.approx(best, rel=rel)
    assert list(probabilities) == pytest.approx([expected[key] for key in keys], rel=rel)


def assert_words(table, distribution, top, rel=1e-6):
    words = {w.decode(): p for w, p in distribution.items() if w not in (b"", EOS)}
    assert_top(list(table.word), table.probability, words, top, rel)


def longest_matches(oracle, pattern, prefix, followed_by):
    """The probability of each output up to its longest match, given the prefix."""
    found, total = defaultdict(float), oracle.prefix_prob(prefix)
    for output, p in oracle.outputs.items():
        for end in range(len(output), len(prefix) - 1, -1) if output.startswith(prefix) else ():
            left = b"(?=(?s:.){%d}\\Z)" % (len(output) - end)
            regex = b"(?:%s)%s%s" % (pattern.encode(), left, FOLLOWERS[followed_by])
            if re.match(regex, output[len(prefix) :]):
                found[output[:end]] += p / total
                break
    return found


def assert_fit(samples, weights):
    """Pearson's test, at about one in ten thousand (Wilson and Hilferty's approximation)."""
    counts, scale = Counter(samples), len(samples) / sum(weights.values())
    assert counts.keys() <= weights.keys()
    cells = [(counts[x], p * scale) for x, p in weights.items() if p * scale >= 5]
    rest = len(samples) - sum(n for n, _ in cells), len(samples) - sum(e for _, e in cells)
    cells += [rest] * (rest[1] > 1)
    statistic, freedom = sum((n - e) ** 2 / e for n, e in cells), len(cells) - 1
    assert freedom >= 3
    assert statistic < freedom * (1 - 2 / (9 * freedom) + 3.7 * (2 / (9 * freedom)) ** 0.5) ** 3


# Next words and their entropy


@settings(max_examples=60)
@given(cases(), st.integers(1, 6))
def test_words_and_entropy_equal_enumeration(case, top):
    lm, oracle, prefix, *_ = case
    prefix = prefix[: prefix.rfind(b" ") + 1]
    assert_words(lm.next_words(prefix, top), outcomes(oracle, prefix), top)
    assert lm.word_entropy(prefix) == pytest.approx(
        (entropy(outcomes(oracle, prefix)), 0), abs=1e-6
    )


def test_words_through_grammars(engine):
    lm, oracle = folded(SOURCE.model(threshold=0)), Oracle(SOURCE, fold)
    for prefix, meant in [("", b""), ("a", b"a "), ("a ", b"a "), ("b ab", b"b ab ")]:
        assert_words(lm.next_words(prefix, 5), outcomes(oracle, meant), 5)
    assert_words(lm.next_words("  B", 5, raw=True), outcomes(oracle, b"b "), 5)


def test_an_approximate_search_agrees_with_surprisal(engine):
    lm = folded(SOURCE.model())
    words = lm.next_words("a", 5)
    table = lm.surprisal([f"a {word}" for word in words.word])
    assert -np.log2(words.probability.values) == pytest.approx(
        table[table.word_id == 1].surprisal_bits.values, abs=0.01
    )


def test_a_raw_text_goes_on_after_its_full_stop():
    treebank = grammars.treebank()
    lm, oracle = SOURCE.model(threshold=0) >> treebank, Oracle(SOURCE, treebank)
    assert lm.transform("a.") == b"a . "
    assert_words(lm.next_words("a.", 4, raw=True), outcomes(oracle, b"a. "), 4)
    assert lm.next_words("a . ", 50).word.tolist() != lm.next_words("a.", 50).word.tolist()


def coin(history):
    return {"a": 0.5, " ": 0.3, EOS: 0.2}


def test_a_source_without_end_through_a_loop_that_writes_nothing():
    lm = fstlm.from_function(coin, ["a", " "], memory=0) >> grammars.words()
    table = lm.next_words("", 3)
    assert table.word.tolist() == ["a", "aa", "aaa"]
    assert table.probability.tolist() == pytest.approx([5 / 14, 5 / 28, 5 / 56])
    exact = entropy({"word": 5 / 7, EOS: 2 / 7}) + 5 / 7 * 2  # lengths are geometric
    bits, stderr = lm.word_entropy()
    assert 0 < stderr < 0.01
    assert bits == pytest.approx(exact, abs=4 * stderr)
    assert math.exp(lm.match_logprob("(aa)+", followed_by="boundary")) == pytest.approx(5 / 21)
    assert lm.top_sources("a", 3).values.tolist() == [
        [" " * n + "a", False, pytest.approx(0.7 * 0.3**n)] for n in range(3)
    ]


def test_sampled_entropy_is_unbiased_and_knows_its_error():
    lm = folded(with_dummy_prefix(SOURCE, threshold=1e-9))
    exact = entropy(outcomes(Oracle(SOURCE, fold), b"a "))
    bits, errors = np.array([lm.word_entropy("a", samples=16, seed=s) for s in range(40)]).T
    assert bits.mean() == pytest.approx(exact, abs=3 * bits.std() / math.sqrt(len(bits)))
    assert 0.6 < bits.std() / math.sqrt(np.square(errors).mean()) < 1.5
    assert lm.word_entropy("a", samples=16, seed=1).bits == bits[1]


@pytest.mark.parametrize("samples", [2, 8, 64])
def test_an_end_after_tokens_that_write_nothing_is_one_outcome(samples, engine):
    def source(history):
        return {EOS: 1} if history else {"a": 0.8, " ": 0.06, EOS: 0.14}

    lm = fstlm.from_function(source, "a ") >> grammars.words()
    expected = -0.8 * math.log2(0.8) - 0.2 * math.log2(0.2)
    if engine != "batched":
        assert lm.word_entropy(samples=samples) == pytest.approx((expected, 0))
    found = [lm.word_entropy(samples=samples, seed=seed).bits for seed in range(30)]
    assert sum(found) / 30 == pytest.approx(expected, abs=1 / samples)


# Source strings


def behind(source, f, text, output, *, end, tokens):
    """Each source string, cut where every way of going on writes `output`."""
    found = defaultdict(float)
    for history, p in Oracle(source, unit="token").outputs.items():
        pieces = history if tokens else text("".join(history).encode()).decode()

        def spell(some):
            return text("".join(some).encode()) if tokens else some.encode()

        written = f(spell(pieces))
        if written == output if end else written.startswith(output):
            sure = (
                (pieces[:n], False)
                for n in range(0 if end else len(pieces) + 1)
                if all(f(spell(pieces[:n]) + more).startswith(output) for more in MORE)
            )
            found[next(sure, (pieces, True))] += p
    return {key: p / sum(found.values()) for key, p in found.items()}


MORE = texts(4, "ab ")


@settings(max_examples=80)
@given(cases(), st.integers(1, 5), st.booleans(), st.booleans())
def test_sources_equal_enumeration(case, top, end, tokens):
    lm, oracle, prefix, source, f, text = case
    if not end and set("".join(source.symbols)) != set("ab "):
        end = True  # what is sure depends on the alphabet
    output = min(y for y in oracle.outputs if y.startswith(prefix)) if end else prefix
    table = lm.top_sources(output, top, end=end, tokens=tokens)
    expected = behind(source, f, text, output, end=end, tokens=tokens)
    assert_top(list(zip(table.source, table.ends, strict=True)), table.probability, expected, top)


@pytest.mark.parametrize("tokens", [False, True])
@pytest.mark.parametrize("dummy", [False, True])
def test_sources_of_a_prefix_through_grammars(tokens, dummy, engine):
    lm = folded(
        with_dummy_prefix(SOURCE, threshold=1e-7) if dummy else SOURCE.model(threshold=1e-7)
    )

    def text(spelled):
        return spelled.removeprefix(b" ") if dummy else spelled

    table = lm.top_sources("ab b", 6, tokens=tokens)
    expected = behind(SOURCE, fold, text, b"ab b", end=False, tokens=tokens)
    keys = list(zip(table.source, table.ends, strict=True))
    assert_top(keys, table.probability, expected, 6, rel=1e-4)


def test_sources_keep_the_history_that_an_ngram_forgets():
    source = RandomSource(("a", "A", "b", "B"), seed=1, max_length=None, memory=1)
    weights = {}
    for text in texts(6, "aAbB"):
        if text.lower() == b"abbaab":
            steps = enumerate([*text.decode(), EOS])
            weights[text.decode()] = math.prod(
                source(tuple(text.decode()[:i]))[symbol] for i, symbol in steps
            )
    expected = {text: p / sum(weights.values()) for text, p in weights.items()}
    table = (source.model() >> grammars.lowercase()).top_sources("abbaab", 8, end=True)
    assert_top(list(table.source), table.probability, expected, 8)


@settings(max_examples=60)
@given(
    transducers("ab ", "ab "),
    st.sampled_from([("a", "b", " "), ("a ", "ab ", "b"), ("a", "b", "ab", " ")]),
    st.integers(0, 99),
    st.integers(1, 6),
    st.booleans(),
)
def test_sources_of_a_finite_state_source_equal_enumeration(f, symbols, seed, top, tokens):
    """The source forgets nothing, but says that its memory is finite."""
    source = RandomSource(symbols, seed, max_length=4)
    outputs = sorted(Oracle(source, f).outputs)
    output = outputs[seed % len(outputs)]
    lm = fstlm.from_function(source, symbols, memory=5, max_hypotheses=1) >> f.transducer()
    table = lm.top_sources(output, top, end=True, tokens=tokens)
    expected = behind(source, f, lambda x: x, output, end=True, tokens=tokens)
    keys = list(zip(table.source, table.ends, strict=True))
    if tokens or "ab" not in symbols:
        assert_top(keys, table.probability, expected, top)
    else:  # a text has several tokenizations, so only its own probability is sure
        assert list(table.probability) == pytest.approx([expected[key] for key in keys])


def test_sources_go_round_a_silent_loop_and_ties_cost_nothing():
    fair = fstlm.from_function(lambda _: {"a": 0.25, "A": 0.25, ".": 0.3, EOS: 0.2}, "aA.", 0)
    table = (fair >> grammars.strip_punctuation()).top_sources("", 3, end=True)
    assert list(table.source) == ["", ".", ".."]
    assert list(table.probability) == pytest.approx([0.7, 0.21, 0.063])
    table = (fair >> grammars.lowercase()).top_sources("a" * 500, 5)
    assert len(set(table.source)) == 5
    assert np.log2(table.probability).tolist() == pytest.approx([-500] * 5)


# Matches


@settings(max_examples=100)
@given(cases(), st.sampled_from(PATTERNS), st.sampled_from(list(FOLLOWERS)))
def test_matches_equal_enumeration(case, pattern, followed_by):
    lm, oracle, prefix, *_ = case
    expected = longest_matches(oracle, pattern, prefix, followed_by)
    logprob = lm.match_logprob(pattern, prefix, followed_by=followed_by)
    assert math.exp(logprob) == pytest.approx(sum(expected.values()))
    if expected:
        samples = lm.sample_matches(pattern, prefix, 5, followed_by=followed_by, seed=0)
        assert set(samples) <= expected.keys()


@pytest.mark.parametrize("followed_by", FOLLOWERS)
@pytest.mark.parametrize("dummy", [False, True])
def test_samples_fit_the_conditional_distribution(followed_by, dummy):
    lm = folded(with_dummy_prefix(SOURCE, threshold=0) if dummy else SOURCE.model(threshold=0))
    pattern = "[ab ]*b ?"
    expected = longest_matches(Oracle(SOURCE, fold), pattern, b"a", followed_by)
    assert_fit(lm.sample_matches(pattern, "a", 3000, followed_by=followed_by, seed=0), expected)


def test_samples_through_the_loops_of_a_finite_state_source():
    lm = fstlm.from_function(coin, ["a", " "], memory=0) >> grammars.words()
    samples = lm.sample_matches("(aa)+", count=3000, followed_by="boundary", seed=0)
    assert_fit(samples, {b"aa" * n: 0.25**n for n in range(1, 30)})


@pytest.mark.filterwarnings("ignore:the match's probability")
def test_a_narrow_beam_is_unbiased():
    oracle, pattern = Oracle(SOURCE), r"[^.]*b\."
    exact = sum(longest_matches(oracle, pattern, b"", "anything").values())
    runs = [SOURCE.model(max_hypotheses=6, seed=seed).match_logprob(pattern) for seed in range(150)]
    assert np.exp(runs).std() > 0
    assert np.exp(runs).mean() == pytest.approx(exact, abs=3 * np.exp(runs).std() / 150**0.5)


def test_a_noisy_estimate_warns():
    with pytest.warns(RuntimeWarning, match="standard error"):
        SOURCE.model(max_hypotheses=2).match_logprob(r"[^.]*b\.")


def test_acceptors():
    lm = SOURCE.model(threshold=0)
    acceptor = pynini.union("a", "ab", " ").plus + "b"
    expected = longest_matches(Oracle(SOURCE), "(a|ab| )+b", b"b", "boundary")
    assert math.exp(lm.match_logprob(acceptor, "b", followed_by="boundary")) == pytest.approx(
        sum(expected.values())
    )
    assert lm.match_logprob(pynini.Fst()) == -math.inf

    table = pynini.SymbolTable()
    for name in ("<eps>", "ab", "a"):
        table.add_symbol(name)
    named = fstlm.Transducer(pynini.accep("ab a", token_type=table), token_type=table)
    tokens = SOURCE.model(unit="token", threshold=0)
    assert math.exp(tokens.match_logprob(named)) == pytest.approx(
        SOURCE(())["ab"] * SOURCE(("ab",))["a"]
    )
    assert tokens.sample_matches(named, ("b",)) == [("b", "ab", "a")]
    assert tokens.top_sources(("ab", "a")).values.tolist() == [[("ab", "a"), False, 1.0]]


# Refusals


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda lm: lm.next_words("zz"), "probability zero"),
        (lambda lm: lm.next_words("zz", raw=True), "cannot spell 'z'"),
        (lambda lm: lm.next_words("a\n", raw=True), r"cannot spell '\\n'"),
        (lambda _: fstlm.fit_ngram(["GAT"], 2, symbols="ACGT").next_words("GA"), "whitespace"),
        (lambda lm: lm.next_words("a", 0), "top=0"),
        (lambda lm: lm.next_words(None), "expected text"),
        (lambda lm: lm.word_entropy(samples=1), "samples=1"),
        (lambda lm: lm.word_entropy(seed=-1), "seed=-1"),
        (lambda lm: lm.top_sources("zz"), "probability zero"),
        (lambda lm: lm.match_logprob("a", "zz"), "probability zero"),
        (lambda lm: lm.match_logprob(3), "regular expression or a Pynini acceptor"),
        (lambda lm: lm.match_logprob(pynini.cross("a", "b")), "pynini.project"),
        (lambda lm: lm.match_logprob("a", followed_by="word"), "followed_by='word'"),
        (lambda lm: lm.sample_matches("z"), "no continuation matches"),
        (lambda lm: lm.sample_matches("a", count=0), "count=0"),
        (lambda _: SOURCE.model(unit="token").next_words(), "use next_logprobs"),
        (lambda _: SOURCE.model(unit="token").match_logprob("a"), "symbol table"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(fstlm.Error, match=message):
        ask(SOURCE.model())


def test_work_limits(monkeypatch):
    monkeypatch.setattr(words, "MAX_TOKENS", 50)
    endless = fstlm.from_function(lambda _: {"a": 1}, ["a"])
    for ask in (endless.next_words, endless.word_entropy, lambda: endless.match_logprob("a*b")):
        with pytest.raises(fstlm.LimitError, match="work limit"):
            ask()
    monkeypatch.setattr(posterior, "MAX_PATHS", 200)
    monkeypatch.setattr(matches, "MAX_PATHS", 200)
    fair = fstlm.from_function(lambda _: {"a": 0.49, "b": 0.49, EOS: 0.02}, "ab", 0, threshold=0)
    ambiguous = RandomSource(("a", "b", "ab"), 0, None, memory=0).model(threshold=0)
    with pytest.raises(fstlm.LimitError, match="work limit of 200 paths"):
        (ambiguous >> ZOO["everything deleted"].transducer).top_sources("", 500, end=True)
    monkeypatch.setattr(viterbi, "MAX_ARCS", 20)
    with pytest.raises(fstlm.LimitError, match="work limit of 20 arcs"):
        fair.top_sources("ab" * 20)
    with pytest.raises(fstlm.LimitError, match="work limit"):
        fair.match_logprob(".*a.{12}", followed_by="end")


@pytest.mark.parametrize("boundary", ["whitespace", "punctuation"])
def test_entropy_without_spaces_advises_rows_of_characters(boundary, monkeypatch):
    monkeypatch.setattr(words, "MAX_BRANCHES", 200)
    text = "人人生而自由在尊严和权利上一律平等"
    lm = fstlm.fit_ngram([text], 3)
    with pytest.raises(fstlm.LimitError, match=r"entropy passes the work limit.*rows='characters'"):
        lm.surprisal(text, entropy=True, boundary=boundary)
    assert (lm.surprisal(text, entropy=True, rows="characters").byte_entropy_bits > 0).all()


def test_a_work_limit_names_the_delay_that_caused_it(monkeypatch):
    fair = fstlm.from_function(lambda _: {"a": 0.4, "b": 0.4, EOS: 0.2}, "ab", 0)
    monkeypatch.setattr(pipeline_of(fair).source, "max_live", 200)
    lm = fair >> ZOO["first output decided by the last input"].transducer
    assert math.exp(lm.next_logprobs("ab")["a"]) == pytest.approx(0.4)
    with pytest.raises(fstlm.LimitError, match="bound its delay"):
        lm.match_logprob("a", "ab")


# GPT-2


def test_gpt2_words_agree_with_surprisal(gpt2, monkeypatch, capsys):
    monkeypatch.setattr(fstlm, "load", lambda *_, **__: gpt2)
    text = "The cat sat on the"
    assert main(["next", text, "--top", "3", "--grammar", "lowercase", "--grammar", "words"]) == 0
    header, *rows = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert header == ["word", "probability"]
    assert len(rows) == 3
    table = folded(gpt2).surprisal([f"{text} {word}" for word, _ in rows])
    assert [-math.log2(float(p)) for _, p in rows] == pytest.approx(
        table[table.word_id == 5].surprisal_bits.tolist(), abs=0.01
    )
    assert main(["next", text, "--top", "0"]) == 1
    assert "--top=0" in capsys.readouterr().err


def test_gpt2_entropy(gpt2):
    narrow = gpt2.word_entropy("Thank you very", samples=24)
    broad = gpt2.word_entropy("Then she saw a", samples=24)
    assert broad.bits - narrow.bits > 3 * math.hypot(broad.stderr, narrow.stderr) > 0


def test_gpt2_sources(gpt2):
    lm = gpt2 >> grammars.lowercase()
    table = lm.top_sources("new york", 2)
    assert table.source[0] == "New York" or table.source[0] == "NEW YORK"
    ratio = gpt2.prefix_logprob(table.source[1]) - lm.prefix_logprob("new york")
    assert table.probability[1] == pytest.approx(math.exp(ratio), rel=0.01)


def test_gpt2_matches(gpt2):
    prefix, answers = "Is it true? The answer is", [" yes", " no"]
    listed = sum(math.exp(gpt2.estimate(answer, given=prefix).logprob) for answer in answers)
    assert math.exp(gpt2.match_logprob(" (yes|no)", prefix)) == pytest.approx(listed, rel=0.01)
    for sample in gpt2.sample_matches(" 19[0-9]{2}", "She was born in", 3, seed=0):
        assert re.fullmatch(rb"She was born in 19\d\d", sample)
