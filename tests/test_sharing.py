"""Models that several threads call, or that are pickled."""

import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import fstlm
from fstlm import EOS, Transducer, grammars
from fstlm.corpus.grammar_files import NAMES, open_grammar
from tests import tiny
from tests.neural import hici_models, test_numvalue
from tests.sources.test_architectures import TABLE, load

TEXTS = ["ab ab a b", "b a ab bb aab", "a", "ba ba ab a a b ab"]


def function(memory=None):
    weights = {"a": 0.3, "b": 0.2, "ab": 0.2, " ": 0.2, EOS: 0.1}
    return fstlm.from_function(lambda _: weights, ["a", "b", "ab", " "], memory)


def counting():
    return Transducer.from_step(lambda n, x: (x * (n + 1), 1 - n), 0, lambda n: b"!" * n)


MODELS = {
    "n-gram": lambda: fstlm.fit_ngram(TEXTS, 3),
    "function": lambda: function(0) >> counting(),
    "back end": lambda: fstlm.from_logprobs(lambda x: [[-1.386] * 4] * len(x), [*"ab "], 3),
    "tree": lambda: load(tiny.network(), threshold=0) >> grammars.lowercase(),
    "states": lambda: load(tiny.network("mamba", **TABLE["mamba"][1]), threshold=0),
    "HiCI": lambda: fstlm.load(hici_models.small(), threshold=0),
    "mixture": lambda: fstlm.mixture([function(), load(tiny.network("bloom"), threshold=0)]),
}


def answers(lm, text):
    output = lm.transform(text)
    state = lm.start().advance(output[:3])
    return [
        lm.logprob(output),
        *lm.surprisal(text).surprisal_bits,
        state.prefix_logprob,
        *state.next_logprobs().values(),
        len(b"".join(lm.stream(seed=0, max_symbols=6))),
    ]


@pytest.fixture
def in_threads():
    """Maps a function over four threads, which take turns as often as they can."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        yield lambda *arguments: list(pool.map(*arguments, timeout=120))
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("name", MODELS)
def test_four_threads_get_the_values_of_one(name, in_threads):
    alone, shared = MODELS[name](), MODELS[name]()
    expected = [pytest.approx(answers(alone, text), abs=1e-3) for text in TEXTS]
    assert in_threads(answers, [shared] * 4, TEXTS) == expected
    assert [answers(shared, text) for text in TEXTS] == expected


def test_threads_that_load_one_network_or_share_a_grammar(in_threads):
    network, f = tiny.network("mistral", **TABLE["sliding"][1]), grammars.replace({"ab": "b"})

    def work(prompt):
        return answers(load(network, threshold=0).with_prompt(prompt) >> f, TEXTS[0])

    found = in_threads(work, TEXTS)
    assert found == [pytest.approx(work(prompt), abs=1e-3) for prompt in TEXTS]
    assert network.config.sliding_window == 8


def test_threads_that_load_a_folder(in_threads, tmp_path):
    tiny.save(tmp_path)
    found = in_threads(lambda _: fstlm.load(tmp_path).logprob("ab"), range(4))
    assert found == [fstlm.load(tmp_path).logprob("ab")] * 4


def test_unrelated_models_do_not_wait_for_each_other(in_threads):
    barrier = threading.Barrier(2, timeout=60)

    def meeting(_):
        barrier.wait()
        return {EOS: 1.0}

    models = [fstlm.from_function(meeting, ["a"], 0) for _ in range(2)]
    assert in_threads(lambda lm: lm.logprob(""), models) == [0, 0]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_that_has_run_pickles_and_copies(name):
    lm = MODELS[name]()
    expected = pytest.approx(answers(lm, TEXTS[1]), abs=1e-3)
    assert answers(pickle.loads(pickle.dumps(lm)), TEXTS[1]) == expected
    assert answers(copy.deepcopy(lm), TEXTS[1]) == expected


def test_a_checkpoint_with_packed_weights_pickles(tmp_path):
    tiny.save(tmp_path, hidden_size=256)
    lm = fstlm.load(tmp_path, device="cpu")
    assert pickle.loads(pickle.dumps(lm)).logprob("ab a") == lm.logprob("ab a")


@pytest.mark.parametrize("name", [*NAMES, "replace", "lexicon"])
def test_every_grammar_pickles_before_and_after_a_model(name):
    dictionaries = {"replace": {"ATG": "x"}, "lexicon": {"atg": ("X",)}}
    f = getattr(grammars, name)(dictionaries[name]) if name in dictionaries else open_grammar(name)
    lm = fstlm.fit_ngram(["ATG"], 2) >> f
    expected = lm.prefix_logprob(f("ATG"))
    twin, g = pickle.loads(pickle.dumps((lm, f)))
    assert twin.prefix_logprob(g("ATG")) == pytest.approx(expected)


def test_what_cannot_be_pickled_says_what_to_do():
    lock = threading.Lock()
    with pytest.raises(fstlm.Error, match="define it at the top of a module"):
        pickle.dumps(fstlm.from_function(lambda _: lock and {EOS: 1}, ["a"]))
    with pytest.raises(fstlm.Error, match="save the model to a folder"):
        pickle.dumps(fstlm.load(test_numvalue.make()))
