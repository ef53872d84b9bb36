"""`from_logprobs`, against an enumeration of its tokens."""

import itertools
import math

import numpy as np
import pytest

import fstlm

SPELLINGS = [None, "a", b"b", " ", "ab", "a", "</s>", None]  # 6 and 7 are ends; 8 is padding
ORDINARY = range(1, 6)


def row(context):
    return np.log(np.random.default_rng([len(context), *context]).dirichlet(np.ones(9)))


def serve(contexts):
    return [row(context) for context in contexts]


@pytest.mark.parametrize("dummy_prefix", [False, True])
def test_texts_have_the_probability_of_all_that_spells_them(dummy_prefix):
    lm = fstlm.from_logprobs(serve, SPELLINGS, [6, 7], dummy_prefix=dummy_prefix, threshold=0)
    for text in ("", "ab", " ab", "a a"):
        expected = 0
        for ids in (x for size in range(5) for x in itertools.product(ORDINARY, repeat=size)):
            spelled = "".join(["", "a", "b", " ", "ab", "a"][i] for i in ids)
            if spelled.removeprefix(" " * dummy_prefix) == text:
                steps = [np.exp(row(ids[:k])) for k in range(len(ids) + 1)]
                chosen = [p[i] for p, i in zip(steps, ids, strict=False)] + [steps[-1][6:8].sum()]
                expected += math.prod(chosen) / math.prod(p[1:8].sum() for p in steps)
        assert lm.logprob(text) == pytest.approx(math.log(expected))


def test_contexts_come_in_batches():
    sizes = []

    def counting(contexts):
        sizes.append(len(contexts))
        return serve(contexts)

    fstlm.from_logprobs(counting, SPELLINGS, 6, batch_size=16).surprisal("b bb bbb " * 6)
    assert max(sizes) == 16
    assert len(sizes) < sum(sizes) / 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: None, r"shape \(\)"),
        (lambda rows: rows[0], r"shape \(9,\)"),
        (lambda rows: [*rows, rows[0]], "a row for each context"),
        (lambda rows: rows[:, :6], "at least 7"),
        (lambda rows: [{"a": 0.0} for _ in rows], "no array of numbers"),
        (lambda rows: rows + 3, "not logits"),
        (lambda rows: rows + 1e4, "sum to inf"),
        (np.exp, "natural logarithms"),
        (lambda rows: np.where(rows == rows.max(), rows, -np.inf), "the top few"),
        (lambda rows: rows * np.nan, r"after the context \[\], .* nan"),
        (lambda rows: [[0] + [-np.inf] * 8] * len(rows), "no probability to any"),
    ],
)
def test_bad_answers(change, message):
    lm = fstlm.from_logprobs(lambda contexts: change(np.array(serve(contexts))), SPELLINGS, 6)
    with pytest.raises(fstlm.Error, match=message):
        lm.logprob("a")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, SPELLINGS, 6), "must be a function"),
        ((serve, {"a": 0}, 6), "in order of id"),
        ((serve, ["a", 3], 6), r"spellings\[1\] is 3"),
        ((serve, [None, "a"], 1), "no token but the ends"),
        ((serve, SPELLINGS, -1), "eos=-1"),
        ((serve, SPELLINGS, "</s>"), "eos='</s>'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(fstlm.Error, match=message):
        fstlm.from_logprobs(*arguments)


@pytest.mark.filterwarnings("error")
def test_only_a_masked_token_is_impossible():
    logs = [-math.log(2), -600, -900, -1e9, -math.inf, -math.log(2)]
    lm = fstlm.from_logprobs(lambda contexts: [logs] * len(contexts), [*"abcde", None], 5)
    assert lm.prefix_logprob("b") == pytest.approx(-600)
    with pytest.warns(RuntimeWarning, match="below 1e-300"):
        assert lm.prefix_logprob("ac") == pytest.approx(math.log(1e-300 / 2))
    with pytest.warns(RuntimeWarning, match="below 1e-300"):
        assert lm.next_logprobs("c")["a"] == pytest.approx(-math.log(2))
    assert lm.prefix_logprob("d") == lm.prefix_logprob("e") == -math.inf
    assert set(lm.next_logprobs("")) == {b"a", b"b", b"c", fstlm.EOS}
