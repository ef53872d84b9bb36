"""What results say of their own quality, and the scores of whole texts."""

import io
import math

import numpy as np
import pandas as pd
import pytest

import fstlm
from fstlm import EOS, grammars
from fstlm.cli import main
from fstlm.scoring.totals import total
from fstlm.testing.cases import RandomSource
from fstlm.testing.oracle import Oracle

SOURCE = RandomSource(("a", "b", "ab", "ba", " "), seed=3, max_length=6)
EVEN = {"a": 0.25, "é": 0.25, " ": 0.25, EOS: 0.25}


def cased(upper, **settings):
    """One letter in two cases, for ever."""
    lm = fstlm.from_function(lambda _: {"a": 1 - upper, "A": upper}, "aA", **settings)
    return lm >> grammars.lowercase()


@pytest.mark.parametrize("seeds", [None, 3])
def test_an_exact_sum_says_so(seeds):
    oracle = Oracle(SOURCE)
    estimate = SOURCE.model(threshold=0).estimate("ab", given="ab", end=True, seeds=seeds)
    assert estimate.logprob == pytest.approx(
        math.log(oracle.prob("abab") / oracle.prefix_prob("ab"))
    )
    assert (estimate.stderr, estimate.dropped, estimate.merged) == (0, 0, 0)
    table = estimate.by_symbol()
    assert list(table.symbol) == [b"a", b"b", EOS]
    assert table.logprob[2] == pytest.approx(math.log(oracle.next_probs("abab")[EOS]))
    assert table.logprob.sum() == pytest.approx(estimate.logprob)


def test_the_dropped_share_is_what_was_lost():
    estimate = cased(0.002, threshold=0.02).estimate("a" * 11)
    assert estimate.dropped == pytest.approx(1 - 0.998**10)
    assert estimate.logprob == pytest.approx(math.log(1 - estimate.dropped))
    assert estimate.merged == 0
    assert math.isnan(estimate.stderr)
    assert list(estimate.by_symbol().dropped) == pytest.approx([0] + [0.002] * 10)


def test_the_merged_share():
    def source(history):
        return {"x": 1.0} if history else {"a": 0.9, "A": 0.1}

    lm = fstlm.from_function(source, "aAx", threshold=0.02) >> grammars.lowercase()
    estimate = lm.estimate("axxxx")
    assert (estimate.logprob, estimate.dropped, estimate.merged) == pytest.approx((0, 0, 0.1))


def test_a_steady_loss_gets_a_warning_but_not_with_a_seed(recwarn):
    cased(0.05, max_hypotheses=1, seed=0).prefix_logprob("a" * 30)
    cased(0.002, threshold=0.02).prefix_logprob("a" * 30)
    assert not recwarn
    with pytest.warns(RuntimeWarning, match="dropped 64% of the probability within 20 symbols"):
        cased(0.05, max_hypotheses=1).prefix_logprob("a" * 30)


def test_seeds_average_probabilities_and_then_divide():
    runs = [SOURCE.model(threshold=0.5, seed=seed) for seed in range(7, 12)]
    whole, part = ([math.exp(lm.prefix_logprob(y)) for lm in runs] for y in ("ababa", "aba"))
    assert len(set(whole)) > 1
    lm = SOURCE.model(threshold=0.5, seed=7)
    assert lm.estimate("ababa", seeds=5).logprob == pytest.approx(math.log(np.mean(whole)))
    conditional = lm.estimate("ba", given="aba", seeds=5).logprob
    assert conditional == pytest.approx(math.log(np.mean(whole) / np.mean(part)))


def test_the_standard_error_is_the_spread_of_the_estimates():
    estimates = [
        SOURCE.model(threshold=0.3, seed=20 * i).estimate("aba", given="ab", seeds=20)
        for i in range(40)
    ]
    typical = math.sqrt(np.mean([estimate.stderr**2 for estimate in estimates]))
    assert np.std([estimate.logprob for estimate in estimates]) == pytest.approx(typical, rel=0.3)


def test_surprisal_reports_quality():
    lm, text = SOURCE.model(threshold=0.3), "abab ba"
    exact = SOURCE.model(threshold=0).surprisal(text)
    table = lm.surprisal(text, seeds=300)
    assert list(table.columns) == [*exact.columns, "stderr_bits", "dropped", "merged"]
    assert (abs(table.surprisal_bits - exact.surprisal_bits) < 3.5 * table.stderr_bits).all()
    assert table.stderr_bits.between(1e-6, 0.2).all()
    single = SOURCE.model(threshold=0.05).surprisal(text, quality=True)
    assert single.stderr_bits.isna().all()
    assert (single.dropped + single.merged).sum() > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: lm.estimate("a", seeds=1), "seeds=1 must be a whole number, at least 2"),
        (lambda lm: lm.surprisal("a", seeds=[1, 2]), "seeds="),
        (lambda lm: lm.score("a", seeds=0), "seeds=0"),
        (lambda lm: lm.estimate("a", given="z"), "given='z' has probability zero"),
        (lambda lm: lm.profile("aza"), "the output 'az' has probability zero"),
        (lambda lm: lm.surprisal("a", rows="letters"), "rows='letters' must be"),
        (lambda lm: lm.score(pd.DataFrame({"a": ["a"]})), "pass one column"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(fstlm.Error, match=message):
        call(SOURCE.model())


def test_score_says_what_it_divides_by():
    lm = fstlm.from_function(lambda _: EVEN, "aé ", memory=0)
    table = lm.score(["aé é", ""])
    assert table.iloc[0].to_dict() == pytest.approx(
        {
            "text_id": 0,
            "logprob_nats": 5 * math.log(0.25),
            "bytes": 6,
            "characters": 4,
            "words": 2,
            "bits_per_byte": 10 / 6,
            "bits_per_character": 10 / 4,
            "bits_per_word": 10 / 2,
        }
    )
    assert table.logprob_nats[1] == pytest.approx(math.log(0.25))
    assert table.iloc[1, -3:].isna().all()
    assert lm.score("aé é", end=False).bits_per_word[0] == pytest.approx(8 / 2)
    assert len(lm.score([])) == 0


def test_score_takes_raw_text():
    oracle = Oracle(SOURCE, lambda x: b"".join(word + b" " for word in x.split()))
    table = (SOURCE.model(threshold=0) >> grammars.words()).score(" a  b")
    assert table.logprob_nats[0] == pytest.approx(math.log(oracle.prob("a b ")))
    assert table.bytes[0] == 5


def test_a_total_adds_the_errors_of_copies_and_of_others_differently():
    table = SOURCE.model(threshold=1).score(["ababa"] * 4 + ["abab"], seeds=20)
    first, last = table.stderr_nats.iloc[[0, -1]]
    assert min(first, last) > 0
    assert total(table)["stderr_nats"] == pytest.approx(math.hypot(4 * first, last))


def test_a_model_of_words_needs_no_separator_after_the_last(tmp_path):
    path = tmp_path / "words.arpa"
    path.write_text(
        "\\data\\\nngram 1=3\n\\1-grams:\n-99 <s>\n-0.30103 cat\n-0.30103 </s>\n\\end\\\n"
    )
    table = fstlm.from_arpa(path).score(["cat cat", ""])
    assert list(table.logprob_nats) == pytest.approx([3 * math.log(0.5), math.log(0.5)])


@pytest.mark.parametrize("command", ["score", "surprisal", "protein"])
def test_output_never_overwrites_the_model(command, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text(">p\nMKL\n")
    assert main(["train", "ngram", "in.txt", "-o", "model", "--order", "1"]) == 0
    assert main([command, "in.txt", "--model", "model", "-o", "model/fstlm.json"]) == 1
    assert "would overwrite an input" in capfd.readouterr().err
    assert fstlm.load("model").logprob("M") < 0


def test_the_score_command(gpt2, monkeypatch, capfd, tmp_path):
    monkeypatch.setattr(fstlm, "load", lambda name, **_: gpt2)
    path = tmp_path / "texts.txt"
    path.write_text("naïve café\nOwls hunt.\n", "utf-8")

    def run(*options):
        assert main(["score", str(path), *options]) == 0
        return pd.read_csv(io.StringIO(capfd.readouterr().out), sep="\t")

    table = run()
    assert list(table.iloc[0][["bytes", "characters", "words"]]) == [12, 10, 2]
    assert table.logprob_nats[1] == pytest.approx(gpt2.logprob("Owls hunt."), abs=1e-3)
    assert run("--prefix").logprob_nats[1] == pytest.approx(
        gpt2.prefix_logprob("Owls hunt."), abs=1e-3
    )
    (row,) = run("--total", "--seeds", "3").itertuples()
    assert (row.texts, row.bytes) == (2, 22)
    bits = -table.logprob_nats.sum() / math.log(2)
    assert row.bits_per_byte == pytest.approx(bits / 22, abs=0.01)
    assert 0 <= row.stderr_nats < 0.15
    assert main(["score", str(path), "--seeds", "1"]) == 1
    assert "seeds=1" in capfd.readouterr().err
