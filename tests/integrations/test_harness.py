"""The back end for lm-evaluation-harness."""

import json
import math
import os
import sys
from functools import partialmethod
from types import SimpleNamespace

import datasets
import lm_eval
import pytest
from lm_eval.api.registry import model_registry
from lm_eval.tasks import TaskManager

import fstlm
from fstlm import EOS, grammars
from fstlm.cli import main
from fstlm.harness import HarnessModel, _main
from fstlm.testing import Oracle, RandomSource
from tests import DATA, tiny

TASKS = DATA / "harness_tasks"
SOURCE = RandomSource(("a", "b", "ab", " ", "A ", " b"), 5)


def requests(*arguments):
    return [SimpleNamespace(args=args) for args in arguments]


def words(text):
    return b"".join(word + b" " for word in text.split())


def bits_per_byte(lm):
    lines = (TASKS / "questions.jsonl").read_text("utf-8").splitlines()
    table = lm.score([json.loads(line)["text"] for line in lines], end=False)
    return -table.logprob_nats.sum() / table.bytes.sum() / math.log(2)


def greedy(oracle, prefix):
    following = oracle.next_probs(prefix)
    symbol = max(following, key=following.get)
    return b"" if symbol is EOS else symbol + greedy(oracle, prefix + symbol)


@pytest.mark.parametrize(
    ("grammar", "f", "certain"),
    [
        (None, bytes, bytes),
        (
            "lowercase+words",
            lambda x: words(x.lower()),
            lambda x: words(x.lower() + b"|")[:-2],
        ),
    ],
)
def test_against_enumeration(engine, grammar, f, certain):
    oracle = Oracle(SOURCE, f)
    model = HarnessModel(fstlm.from_function(SOURCE, SOURCE.symbols), grammar, threshold=0)
    pairs = [
        (context, rest)
        for rest in ("a", "b", " b", "ab", " a", "b ", "a", "")
        for context in ("", "a", "A ", "ab")
    ]
    found = model.loglikelihood(requests(*pairs))
    for (context, rest), (logprob, is_greedy) in zip(pairs, found, strict=True):
        output = f((context + rest).encode())
        expected = oracle.prefix_prob(output) / oracle.prefix_prob(certain(context.encode()))
        assert math.exp(logprob) == pytest.approx(expected)
        start = os.path.commonprefix([f(context.encode()), output])  # noqa: RUF071
        assert is_greedy == (start + greedy(oracle, start)).startswith(output)
    assert {is_greedy for (_, rest), (_, is_greedy) in zip(pairs, found, strict=True) if rest} == {
        False,
        True,
    }
    (rolling,) = model.loglikelihood_rolling(requests(("A ab",)))
    assert math.exp(rolling) == pytest.approx(oracle.prefix_prob(f(b"A ab")))
    contexts = ["", "a", "A "]
    texts = model.generate_until(requests(*((context, {}) for context in contexts)))
    assert texts == [greedy(oracle, f(context.encode())).decode() for context in contexts]


def test_a_finite_state_source_finds_rivals_in_text_that_the_context_repeats():
    lm = fstlm.from_function(
        lambda _: {"a": 0.2, "b": 0.5, "c": 0.1, **dict.fromkeys("defgh", 0.02), EOS: 0.1},
        "abcdefgh",
        memory=0,
    )
    found = HarnessModel(lm).loglikelihood(requests(("aab", "abb"), ("aab", "bb"), ("a", "z")))
    assert [is_greedy for _, is_greedy in found] == [False, True, False]
    assert [math.exp(logprob) for logprob, _ in found] == pytest.approx([0.05, 0.25, 0])


def test_a_full_stop_that_the_treebank_splits_only_at_the_end():
    source = RandomSource(("a", ".", " "), 1)
    lm = fstlm.from_function(source, source.symbols, threshold=0) >> grammars.treebank()
    assert (lm.transform("a."), lm.transform("a. a")) == (b"a . ", b"a. a ")
    oracle = Oracle(source, lm.transform)
    found = HarnessModel(lm).loglikelihood(requests(("a.", " a"), ("a.", " ")))
    expected = [oracle.prefix_prob(y) / oracle.prefix_prob("a") for y in ("a. a ", "a . ")]
    assert [math.exp(logprob) for logprob, _ in found] == pytest.approx(expected)


def test_stop_strings_and_the_limit():
    lm = fstlm.from_function(lambda _: {"Go on. ": 0.9, EOS: 0.1}, ["Go on. "], memory=0)
    options = [{"until": ["n.", "on.", ""]}, {"until": "Go"}, {"max_gen_toks": 2}]
    asked = requests(*(("Go", option) for option in options))
    assert HarnessModel(lm).generate_until(asked) == [" ", " on. ", " on. Go "]
    assert HarnessModel(lm, "lowercase").generate_until(asked[1:2]) == [" on. "]


def test_a_continuation_inside_a_token(gpt2):
    expected = gpt2.prefix_logprob("unfortunately") - gpt2.prefix_logprob("unfortun")
    assert math.log(0.5) < expected < 0
    assert gpt2.estimate("ately", given="unfortun").logprob == pytest.approx(expected, abs=0.01)
    found = HarnessModel(gpt2).loglikelihood(requests(("unfortun", "ately"), ("unfortun", "e")))
    assert found[0] == (pytest.approx(expected, abs=0.01), True)
    assert not found[1][1]
    assert sum(math.exp(logprob) for logprob, _ in found) <= 1


def test_a_space_on_either_side_of_the_split(gpt2):
    joint = pytest.approx(gpt2.prefix_logprob("Pick: B"), abs=0.001)
    for context, rest in [("Pick: ", "B"), ("Pick:", " B")]:
        assert gpt2.estimate(context).logprob + gpt2.estimate(rest, given=context).logprob == joint
        found = HarnessModel(gpt2).loglikelihood(requests(("", context), (context, rest)))
        assert found[0][0] + found[1][0] == joint


def test_bad_input():
    lm = fstlm.fit_ngram("abab", 2, symbols="ab")
    for attempt, message in [
        (HarnessModel, "name the model"),
        (lambda: HarnessModel("x", treshold=1), "unknown argument 'treshold'"),
        (lambda: HarnessModel(lm, dtype="float16"), "unknown argument 'dtype'"),
        (lambda: HarnessModel(lm, threshold="low"), "threshold='low'"),
        (lambda: HarnessModel(lm, "lower"), "unknown grammar 'lower'"),
        (lambda: HarnessModel(fstlm.fit_ngram([["a"]], 1, unit="token")), "needs bytes"),
        (lambda: HarnessModel(lm).loglikelihood(requests(("axb", "a"))), "end of 'ax'"),
        (lambda: HarnessModel(lm).generate_until(requests(("a", {"do_sample": True}))), "greedily"),
    ]:
        with pytest.raises(fstlm.Error, match=message):
            attempt()


@pytest.fixture
def local_tasks(monkeypatch, tmp_path):
    """Keeps off the network, and spares the harness reading its thousands of tasks."""
    monkeypatch.chdir(TASKS)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(
        TaskManager, "__init__", partialmethod(TaskManager.__init__, include_defaults=False)
    )


def test_a_chat_is_the_prompt_and_no_grammar_reads_it():
    tokenizer, chat = tiny.byte_level(), [{"role": "user", "content": "ab  a"}]
    tokenizer.chat_template = "{% for m in messages %}<s>{{ m.content }}<stop>{% endfor %}<s>"
    lm = fstlm.load(tiny.network(), tokenizer, threshold=0) >> grammars.lowercase()
    model, replying = HarnessModel(lm), lm.with_prompt(chat)
    context = model.apply_chat_template(chat)
    asked = requests((context, "AB"), (f"{context}b", "a"), ("b", "a"))
    expected = [
        replying.prefix_logprob("ab"),
        lm.with_prompt([0, 7, 6, 8, 2, 0, 5]).prefix_logprob("a"),
        lm.prefix_logprob("ba") - lm.prefix_logprob("b"),
    ]
    assert [x for x, _ in model.loglikelihood(asked)] == pytest.approx(expected, abs=1e-4)
    (text,) = model.generate_until(requests((context, {"until": [], "max_gen_toks": 1})))
    assert text.encode() == replying.sample(max_symbols=4, temperature=0)
    long = model.apply_chat_template([{"role": "user", "content": "b" * 80}])
    with pytest.warns(RuntimeWarning, match="its start is cut off"):
        ((found, _),) = model.loglikelihood(requests((long, "a")))
    assert found == pytest.approx(lm.with_prompt([5] * 59 + [2, 0]).prefix_logprob("a"), abs=1e-4)
    with pytest.raises(fstlm.Error, match="--system_instruction"):
        HarnessModel(lm.with_prompt("a")).apply_chat_template(chat)
    with pytest.raises(fstlm.Error, match="drop --apply_chat_template"):
        HarnessModel(SOURCE.model()).apply_chat_template(chat)


def test_simple_evaluate_with_a_chat_template(local_tasks):
    lm = fstlm.load("HuggingFaceTB/SmolLM2-135M-Instruct", threshold=0.01)
    found = lm_eval.simple_evaluate(
        model=HarnessModel(lm),
        tasks=["local_choice"],
        task_manager=TaskManager(include_path=str(TASKS)),
        apply_chat_template=True,
        bootstrap_iters=0,
        limit=1,
    )
    (sample,) = found["samples"]["local_choice"]
    context, choice = sample["arguments"][0]
    question = context.split("<|im_start|>user\n")[1].split("<|im_end|>")[0]
    expected = lm.with_prompt([{"role": "user", "content": question}]).prefix_logprob(choice)
    assert sample["resps"][0][0][0] == pytest.approx(expected, abs=0.05)


def test_simple_evaluate(gpt2, local_tasks):
    found = lm_eval.simple_evaluate(
        model="fstlm",
        model_args={"pretrained": gpt2, "threshold": 0.01},
        tasks=["local_choice", "local_perplexity", "local_generation"],
        task_manager=TaskManager(include_path=str(TASKS)),
        bootstrap_iters=0,
    )
    results = found["results"]
    assert results["local_choice"]["acc,none"] == 1
    assert found["samples"]["local_generation"][1]["filtered_resps"] == [" Thursday"]
    expected = bits_per_byte(gpt2)
    assert results["local_perplexity"]["bits_per_byte,none"] == pytest.approx(expected, abs=0.01)
    assert "hf" in model_registry


def test_the_command_line(local_tasks, monkeypatch, tmp_path):
    folder, data = tmp_path / "ngram", str(TASKS / "questions.jsonl")
    assert main(["train", "ngram", data, "-o", str(folder), "--order", "3"]) == 0
    command = ["harness", "run", "--model", "fstlm", "--tasks", "local_perplexity"]
    command += ["--include_path", ".", "--output_path", str(tmp_path), "--model_args"]
    arguments = f"pretrained={folder},grammar=lowercase+words,threshold=1e-2"
    monkeypatch.setattr(sys, "argv", [*command, arguments])
    _main()
    (report,) = tmp_path.glob("*/results_*.json")
    found = json.loads(report.read_text("utf-8"))["results"]["local_perplexity"]
    lm = fstlm.load(folder) >> grammars.lowercase() >> grammars.words()
    assert found["bits_per_byte,none"] == pytest.approx(bits_per_byte(lm))
    monkeypatch.setattr(sys, "argv", [*command, f"pretrained={folder},grammar=lower"])
    with pytest.raises(SystemExit, match="unknown grammar 'lower'"):
        _main()
