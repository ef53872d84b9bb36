"""Choices, best matches and samples of matches, against enumeration and `re`."""

import itertools
import math
import re
import warnings
from collections import defaultdict

import numpy as np
import pynini
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fstlm
from fstlm import EOS, grammars
from fstlm.automata.patterns import Pattern
from fstlm.model import pipeline_of
from fstlm.queries import best_matches, match_tree, sampled_matches
from fstlm.strings import END
from fstlm.testing import Oracle, RandomSource
from tests import tiny
from tests.queries.test_questions import (
    FOLLOWERS,
    PATTERNS,
    SOURCE,
    assert_fit,
    cases,
    fold,
    folded,
    longest_matches,
)

pytestmark = pytest.mark.filterwarnings("error")

NEARLY_EXACT = {"threshold": 1e-9}  # so that it takes the way of a network


# Which match


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"(^a{2}$)", r"^a{2}$|b$", r"(?:^a|b)+", r"a^b", r"$^", r"(\Aa)?b", r"(a|^)b"),
        *(r"a.*?b", r"a+?", r"a*?b??", r"(a|ab)b*?", r"(ab|a)+?b", r"a{1,3}?b?", r".*?$"),
        *(r"(a+?|b)+ ", r"[ab]*?(a |b)", r"a??a", r"(b|a.*?b)*", r"b|[ab]{2}?"),
    ],
)
@pytest.mark.parametrize("followed_by", FOLLOWERS)
def test_anchors_and_lazy_repeats_are_those_of_re(pattern, followed_by):
    reader = Pattern(pattern, followed_by, "byte")
    regex = re.compile(b"(?:%s)%s" % (pattern.encode(), FOLLOWERS[followed_by]))
    for length in range(6):
        for text in map(bytes, itertools.product(b"ab ", repeat=length)):
            expected = regex.match(text)
            assert reader.read(reader.start, [*text, END]) is bool(expected), text
            assert reader.selection_in((*text, END)) == (None, expected and expected.end()), text


@pytest.mark.parametrize("options", [{}, {"threshold": 0}])
def test_a_lazy_repeat_stops_at_the_first_match(options):
    text = "<u> or <v>."

    def source(history):
        return {text[len(history) : len(history) + 1] or EOS: 1}

    lm = fstlm.from_function(source, sorted(set(text)), **options)
    assert lm.sample_matches("<.*?>", seed=0) == [b"<u>"]
    assert lm.top_matches("<.*?>", top=1).match[0] == "<u>"
    assert lm.top_matches("<.*>", top=1).match[0] == "<u> or <v>"


# Choices


def chosen(oracle, options, prefix):
    found = dict.fromkeys(options, 0.0)
    for output, p in oracle.outputs.items():
        for option in sorted(options, key=len, reverse=True):
            if re.match(re.escape((prefix + option).encode()) + rb"(?![a-zA-Z0-9])", output):
                found[option] += p / oracle.prefix_prob(prefix)
                break
    return list(found.values())


@pytest.mark.parametrize("prefix", ["", "a", "b "])
@pytest.mark.parametrize(
    "options", [["a"], ["a", "ab", "b"], ["a", "a b", "a b.", "a."], [" a", ".", "b"]]
)
def test_choices_equal_enumeration(prefix, options, engine):
    warnings.filterwarnings("ignore", "the model never writes")
    lm = SOURCE.model(threshold=0) >> grammars.lowercase()
    table, expected = (
        lm.choices(options, prefix),
        chosen(Oracle(SOURCE, bytes.lower), options, prefix),
    )
    assert list(table.option) == options
    assert list(table.probability) == pytest.approx(expected)
    assert list(table.share) == pytest.approx([p / sum(expected) for p in expected])


def test_raw_options_go_through_the_grammar():
    lm = SOURCE.model(threshold=0) >> grammars.lowercase()
    expected = chosen(Oracle(SOURCE, bytes.lower), ["b", "ab"], "b ")
    assert list(lm.choices(["B", "aB"], "B", raw=True).probability) == pytest.approx(expected)
    with pytest.warns(RuntimeWarning, match="never writes the option 'B' there.*raw=True"):
        assert list(lm.choices(["B", "a"]).share) == [0, 1]


def test_every_way_of_writing_a_number_counts():
    texts = {"1000.": 0.3, "1,000": 0.2, "1000.5": 0.1, "10000": 0.15, "10": 0.25}

    def source(history):
        rests = [(x[len(history) :], p) for x, p in texts.items() if x.startswith("".join(history))]
        found = defaultdict(float)
        for rest, p in rests:
            found[rest[:1] or EOS] += p / sum(p for _, p in rests)
        return found

    lm = fstlm.from_function(source, "015,.") >> grammars.normalize_numbers()
    table = lm.choices(["1000", "10", "1000.5"])
    assert list(table.probability) == pytest.approx([0.5, 0.25, 0.1])


@pytest.mark.parametrize(
    ("options", "message"),
    [("ab", "must be a list"), ([], "no option"), (["a", "a "], "one output"), ([""], "nothing")],
)
def test_bad_options(options, message):
    with pytest.raises(fstlm.Error, match=message):
        SOURCE.model().choices(options)


# Best matches


@settings(max_examples=100)
@given(cases(), st.sampled_from(PATTERNS), st.sampled_from(list(FOLLOWERS)), st.integers(1, 4))
def test_best_matches_equal_enumeration(case, pattern, followed_by, top):
    lm, oracle, prefix, *_ = case
    expected = longest_matches(oracle, pattern, prefix, followed_by)
    table = lm.top_matches(pattern, prefix, top, followed_by=followed_by)
    assert list(table.probability) == pytest.approx(sorted(expected.values())[::-1][:top])
    assert list(table.probability) == pytest.approx(
        [expected[prefix + x.encode()] for x in table.match]
    )


@pytest.mark.parametrize("pattern", ["a( b)?", "b (ab|a)b", r"[ab]+\.", "a|a ab"])
def test_best_matches_with_forced_text_and_shorter_matches(pattern, engine):
    expected = longest_matches(Oracle(SOURCE, fold), pattern, b"", "anything")
    table = folded(SOURCE.model(**NEARLY_EXACT)).top_matches(pattern, top=3)
    best = sorted(expected, key=expected.get)[::-1][:3]
    assert [match.encode() for match in table.match] == best
    assert list(table.probability) == pytest.approx([expected[x] for x in best], rel=1e-5)


def test_a_search_that_is_cut_short_says_what_it_may_have_missed(monkeypatch):
    monkeypatch.setattr(best_matches, "MAX_CHEAP_NODES", 300)
    lm = fstlm.from_function(lambda _: {"a": 0.5, "b": 0.49, EOS: 0.01}, "ab", 0)
    with pytest.warns(RuntimeWarning, match="may be missing"):
        table = lm.top_matches("[ab]{12}", top=1)
    assert table.probability[0] == pytest.approx(math.exp(lm.prefix_logprob(table.match[0])))


def test_named_symbols():
    table = pynini.SymbolTable()
    for name in ("<eps>", "ab", "a"):
        table.add_symbol(name)
    either = pynini.union(*(pynini.accep(x, token_type=table) for x in ("ab a", "a")))
    named = fstlm.Transducer(either, token_type=table)
    lm = SOURCE.model(unit="token")
    found = dict(lm.top_matches(named).values.tolist())
    both = SOURCE(())["ab"] * SOURCE(("ab",))["a"]
    assert found == pytest.approx({("a",): SOURCE(())["a"], ("ab", "a"): both})
    assert set(lm.sample_matches(named, (), 200, seed=0)) == found.keys()


# Samples


def masked_samples(source, allowed, count):
    """Token masking: each token is drawn from those after which a match is still possible."""
    generator, samples = np.random.default_rng(0), []
    for _ in range(count):
        history = ()
        while (text := "".join(history)) not in allowed:
            row = source(history)
            fits = [x for x in row if x is not EOS and any(y.startswith(text + x) for y in allowed)]
            if not fits:
                history = ()
                continue
            weights = np.array([row[x] for x in fits])
            history += (fits[generator.choice(len(fits), p=weights / weights.sum())],)
        samples.append(text.encode())
    return samples


TRAP = r"[abB][ab ]\."
TRAP_TEXTS = [f"{x}{y}." for x in "abB" for y in "ab "]


@pytest.mark.parametrize("way", ["rejection", "particles"])
def test_samples_fit_where_token_masking_does_not(way, monkeypatch):
    expected = longest_matches(Oracle(SOURCE), TRAP, b"", "anything")
    with pytest.raises(AssertionError):
        assert_fit(masked_samples(SOURCE, TRAP_TEXTS, 2000), expected)
    if way == "particles":
        monkeypatch.setattr(sampled_matches, "_by_rejection", lambda *_: [])
    assert_fit(SOURCE.model(**NEARLY_EXACT).sample_matches(TRAP, count=2000, seed=0), expected)


@pytest.mark.parametrize("followed_by", FOLLOWERS)
def test_rejection_is_exact_from_its_first_sample(followed_by, monkeypatch):
    """No tree is shared between these, and a tree that keeps no node never tightens."""
    monkeypatch.setattr(match_tree, "_KEPT_NODES", 3)
    lm, pattern = folded(SOURCE.model(**NEARLY_EXACT)), "[ab]{1,2}( a)? ?"
    expected = longest_matches(Oracle(SOURCE, fold), pattern, b"", followed_by)
    runs = (lm.sample_matches(pattern, "", 5, followed_by=followed_by, seed=k) for k in range(60))
    assert_fit([sample for run in runs for sample in run], expected)


def test_particles_correct_masking_before_the_bounds_are_tight(monkeypatch):
    monkeypatch.setattr(sampled_matches, "_by_rejection", lambda *_: [])
    monkeypatch.setattr(match_tree.MatchTree, "tighten", lambda _: None)

    def source(history):
        after = {
            (): {"a": 0.5, "b": 0.5},
            ("a",): {"x": 0.9, EOS: 0.1},
            ("b",): {"x": 0.1, EOS: 0.9},
        }
        return after.get(history, {EOS: 1})

    samples = fstlm.from_function(source, "abx").sample_matches("[ab]x", count=1000, seed=0)
    assert 0.83 < samples.count(b"ax") / 1000 < 0.93  # it is 0.9, and masking gives 0.5


def test_forced_text_takes_no_pass_of_its_own():
    lm, text = fstlm.load(tiny.network(), tiny.byte_level()), "a b " * 6
    source = pipeline_of(lm).source
    lm.prefix_logprob(text)
    scoring = source.counts.passes
    source.forget()
    assert lm.sample_matches(text, count=3, seed=0) == [text.encode()] * 3
    assert source.counts.passes <= 2 * scoring


@pytest.mark.parametrize("pattern", [TRAP, r"[^.]*b\.", "a|b b"])
def test_the_probability_of_a_match_to_a_stated_error(pattern, engine):
    exact = sum(longest_matches(Oracle(SOURCE), pattern, b"", "anything").values())
    found = SOURCE.model(**NEARLY_EXACT).match_logprob(pattern, max_error=0.02)
    assert abs(found - math.log(exact)) / math.log(2) < 3 * 0.02


def test_no_match_and_work_limits(monkeypatch):
    lm = RandomSource(("a", "b"), seed=0).model()
    assert lm.match_logprob("[ab]c", max_error=0.1) == -math.inf
    assert lm.top_matches("[ab]c").empty
    with pytest.raises(fstlm.Error, match="no continuation matches"):
        lm.sample_matches("[ab]c")
    with pytest.raises(fstlm.Error, match="probability zero"):
        lm.top_matches("a", "c")
    with pytest.raises(fstlm.Error, match="max_error"):
        lm.match_logprob("a", max_error=0)
    monkeypatch.setattr(sampled_matches, "MAX_SYMBOLS", 50)
    monkeypatch.setattr(best_matches, "MAX_SYMBOLS", 50)
    with pytest.raises(fstlm.LimitError, match="before it had finished one"):
        fstlm.from_function(lambda _: {"a": 0.9, EOS: 0.1}, "ab", 0).top_matches("a*b")
    with pytest.raises(fstlm.LimitError, match="bound the pattern's length"):
        fstlm.from_function(lambda _: {"a": 1}, ["a"]).sample_matches("a*b")


# GPT-2


def test_gpt2_choices_and_best_matches(gpt2):
    prefix = "The capital of France is"
    table = gpt2.choices([" Mars", " Marseille", " Paris"], prefix).set_index("option")
    assert list(table.share.sort_values().index) == [" Mars", " Marseille", " Paris"]
    best = gpt2.top_matches(" [A-Z][a-z]+", prefix, 3).set_index("match").probability
    assert best[" Paris"] == pytest.approx(table.probability[" Paris"], rel=0.02)
    with pytest.warns(RuntimeWarning, match="no space comes between"):
        gpt2.choices(["Paris"], prefix)


def test_gpt2_options_after_a_prompt(gpt2):
    asked = gpt2.with_prompt("Is the sea salty? Answer:")
    spaced = asked.choices([" Yes", " No"]).share
    assert list(asked.choices(["Yes", "No"], raw=True).share) == pytest.approx(list(spaced), 0.01)
    with pytest.warns(RuntimeWarning, match="no space comes between"):
        asked.choices(["A", "B"])


@pytest.mark.parametrize("words", [("édouard", "łódź"), ("москва", "россия", "αθήνα", "paris")])
def test_gpt2_rare_letters_that_a_grammar_holds_back(gpt2, words):
    lm, prefix, pattern = gpt2 >> grammars.lowercase(), "he was born in", f" ({'|'.join(words)})"
    logs = {f" {x}": lm.prefix_logprob(f"{prefix} {x}") - lm.prefix_logprob(prefix) for x in words}
    table = lm.top_matches(pattern, prefix)
    assert dict(zip(table.match, np.log(table.probability), strict=True)) == pytest.approx(
        logs, abs=0.1
    )
    total = np.logaddexp.reduce(list(logs.values()))
    assert lm.match_logprob(pattern, prefix, max_error=0.05) == pytest.approx(total, abs=0.1)
    samples, best = lm.sample_matches(pattern, prefix, 200, seed=0), table.match[0]
    share = samples.count((prefix + best).encode()) / 200
    assert share == pytest.approx(math.exp(logs[best] - total), abs=0.1)


def test_gpt2_samples_have_different_names(gpt2):
    pattern = r'\{"name": "[A-Za-z ]{1,12}", "age": [0-9]{1,2}\}'
    samples = [x.decode() for x in gpt2.sample_matches(pattern, count=8, seed=0)]
    assert all(re.fullmatch(pattern, sample) for sample in samples)
    assert len({sample.split('"')[3] for sample in samples}) >= 5
