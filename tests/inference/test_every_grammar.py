"""What must hold through each built-in grammar behind a real network, on seeded random texts."""

import math
import random

import pytest

import fstlm
from fstlm import EOS, grammars
from fstlm.inference.settings import Settings
from fstlm.model import pipeline_of

pytestmark = pytest.mark.filterwarnings("ignore:.*may be far off")

WORDS = ["He", "left", "in", "May", "1984", "1,000", "--", "(so)", "café", "it's", "OK,", "red"]
GRAMMARS = {
    "lexicon": lambda: grammars.lexicon({"he": ("HH", "IY"), "in": ("IH", "N"), "red": ("R", "D")}),
    "replace": lambda: grammars.replace({"red": "read", "in May": "then"}),
} | {name: getattr(grammars, name) for name in set(grammars.__all__) - {"lexicon", "replace"}}


def draw(name, seed):
    generator = random.Random(f"{name} {seed}")
    if name == "translate":
        return "".join(generator.choices("ACGT", k=6))
    if name == "lexicon":
        return " ".join(generator.choices(["He", "in", "red"], k=2))
    return " ".join(generator.choices(WORDS, k=3))


def stepped(lm, output):
    state, total = lm.start(), 0.0
    for symbol in output:
        total += state.next_logprobs()[symbol]
        state = state.advance(symbol)
    return total + state.next_logprobs()[EOS]


@pytest.mark.parametrize("name", sorted(GRAMMARS))
@pytest.mark.parametrize("seed", range(2))
def test_the_sums_agree_and_include_the_text(gpt2, name, seed):
    lm, text = gpt2 >> GRAMMARS[name](), draw(name, seed)
    output = lm.transform(text)
    # One step of refining leads to the default threshold, and states its error.
    coarse = fstlm.LanguageModel(pipeline_of(lm), Settings(0.01))
    estimate = coarse.estimate(output, end=True, max_error=1000)
    error = estimate.error_bits * math.log(2) + 1e-3
    assert error < 0.25 * -estimate.logprob  # or any value would agree
    found = lm.logprob(output), lm.score(text).logprob_nats[0], stepped(lm, output)
    assert found == pytest.approx([estimate.logprob] * 3, abs=error)
    assert min(found[:2]) > gpt2.logprob(text) - 0.01
    seeded = lm.score(text, seeds=2).iloc[0]
    assert seeded.logprob_nats == pytest.approx(
        estimate.logprob, abs=error + 4 * seeded.stderr_nats
    )
