"""WeText's taggers, as the package wetext ships them (Apache 2.0), against Pynini."""

import math
import random
from functools import cache
from importlib.metadata import distribution

import pynini
import pytest

import fstlm
from fstlm import Transducer

# Model-written. Each N becomes a random number.
TEMPLATES = {
    "en": [
        "It costs $N.N, or about N% more than in N.",
        "Dr. Lee ran N km on May N, N at N:N a.m.",
        "Write to roomN@example.com or see www.example.org/N.",
        "The Nth café sold N/N of its N,N cups (N kg).",
        "Call N-N-N, e.g. from the U.S., before Nst June!",
    ],
    "zh": [
        "他在N年N月N日花了N元。",
        "比分是N:N,大约有N%的人看了。",
        "这条路长N.Nkm,有N/N是隧道。",
        "请拨打N-N,或者在N:N以前到N号楼。",
        "气温是-N°C,第N名得到¥N万。",
    ],
}


@cache
def tagger(language, task="tn"):
    path = distribution("wetext").locate_file(f"wetext/fsts/{language}/{task}/tagger.fst")
    return pynini.Fst.read(str(path))


def sentences(language, count):
    generator = random.Random(0)
    for _ in range(count):
        pieces = generator.choice(TEMPLATES[language]).split("N")
        numbers = [str(generator.randrange(10 ** generator.randint(1, 4))) for _ in pieces[1:]]
        yield "".join(a + b for a, b in zip(pieces, [*numbers, ""], strict=True))


def cost(lattice):
    return float(pynini.shortestpath(lattice).paths().weight())


@pytest.mark.parametrize("language", TEMPLATES)
def test_the_cheapest_output_costs_what_the_shortest_path_does(language):
    fst = tagger(language).copy().arcsort("ilabel")
    f = Transducer(fst).cheapest()
    for text in sentences(language, 100):
        lattice = pynini.escape(text) @ fst
        ours = lattice @ pynini.escape(f(text).decode())
        assert cost(ours) == pytest.approx(cost(lattice), rel=2e-6)


@pytest.mark.parametrize(
    ("language", "task", "texts"),
    [
        ("en", "tn", ["It is $5.", "It  is $5.", " It is\n$5.", "It is 5."]),
        ("zh", "tn", ["有5个", "有五个", "有5"]),
        ("en", "itn", ["twenty three", "twenty  three", "twenty", "a dot com"]),
    ],
)
def test_after_a_model_the_texts_with_one_output_add_up(language, task, texts):
    f = Transducer(tagger(language, task)).cheapest().make_total()

    def next_characters(context):
        read = "".join(context)
        after = [x[len(read) : len(read) + 1] or fstlm.EOS for x in texts if x.startswith(read)]
        return {x: after.count(x) / len(after) for x in after}

    lm = fstlm.from_function(next_characters, sorted(set("".join(texts)))) >> f
    outputs = list(map(f, texts))
    for output in outputs:
        assert math.exp(lm.logprob(output)) == pytest.approx(outputs.count(output) / len(texts))
        start = output[: len(output) // 2]
        expected = sum(x.startswith(start) for x in outputs) / len(texts)
        assert math.exp(lm.prefix_logprob(start)) == pytest.approx(expected)
    assert (language, task) != ("en", "tn") or len(set(outputs)) < len(texts)


def test_without_cheapest_or_make_total_the_refusal_names_it():
    lm = fstlm.fit_ngram("It is $5.\n", 2)
    f = Transducer(tagger("en"))
    with pytest.raises(fstlm.Error, match=r"\.cheapest\(\)"):
        lm >> f
    with pytest.raises(fstlm.Error, match="make_total"):
        lm >> f.cheapest()
