"""What compiled code promises: checked indices, bounded tables, interrupts, and a cache."""

import copy
import math
import os
import pickle
import random
import signal
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import fstlm
from fstlm import EOS, Transducer, grammars
from fstlm.automata import arrays
from fstlm.automata.determinize import step
from fstlm.compiled import structs
from fstlm.inference import contexts
from fstlm.inference.loops import WeightGraph, follow_links
from fstlm.model import pipeline_of


def coin():
    return fstlm.from_function(lambda _: {"a": 0.5, "b": 0.25, EOS: 0.25}, "ab", memory=0)


@pytest.mark.parametrize(
    ("frontier", "label"), [(10**6, 97), (-1, 97), (None, 10**6), (None, -999)]
)
def test_compiled_code_checks_every_index(frontier, label):
    determinizer = pipeline_of(coin()).numbering().determinizer
    with pytest.raises(IndexError, match="outside a table"):
        step(determinizer, frontier or determinizer.start[1], label)


def test_python_checks_every_index():
    table = WeightGraph().moves
    table.extend([1.0, 2.0])
    assert (table[1], table.read(1).tolist()) == (2.0, [2.0])
    for call in (lambda: table[2], lambda: table[-1], lambda: table.read(1, 2)):
        with pytest.raises(IndexError):
            call()


def test_a_table_that_would_pass_its_limit_raises_and_keeps_its_rows(monkeypatch):
    determinizer = pipeline_of(coin()).numbering().determinizer
    start, width = determinizer.start[1], determinizer.width
    determinizer.width = structs.MAX_BYTES
    with pytest.raises(fstlm.LimitError, match="work limit of 2 GB"):
        step(determinizer, start, 97)
    determinizer.width = width
    assert determinizer.read(start, b"ab") == (tuple(b"ab"), start)

    monkeypatch.setattr(structs, "MAX_BYTES", 100)
    with pytest.raises(fstlm.LimitError, match="work limit of 2 GB"):
        WeightGraph().moves.extend([0.0] * 20)


def test_ctrl_c_stops_a_kernel_that_never_calls_python():
    """This loop is seldom left, so solving it would take a minute, and set weights at its end."""
    size, graph = 4000, WeightGraph()
    graph.vertices.extend([(0.0, 1e-9, 4 * i, 0, 0, 0, 0, 0) for i in range(size)])
    graph.links.extend(
        [
            ((i * factor + 1) % size, math.log(0.25 - 0.25e-9), 4 * i + j + 1 if j < 3 else -1)
            for i in range(size)
            for j, factor in enumerate((1, 7, 101, 1009))
        ]
    )
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            follow_links(graph)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert not graph.vertices.read()["logweight"].any()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("where", ["source", "step"])
def test_an_exception_passes_through_compiled_code_and_spoils_nothing(error, where):
    failures = {where: 3}

    def fail(name):
        failures[name] = failures.get(name, 0) - 1
        if failures[name] == 0:
            raise error

    def source(_):
        fail("source")
        return {"a": 0.5, "b": 0.25, EOS: 0.25}

    def double(count, byte):
        fail("step")
        return byte * 2, count + 1

    lm = fstlm.from_function(source, "ab") >> Transducer.from_step(double, 0)
    with pytest.raises(error):
        lm.logprob("aabbaa")
    assert lm.logprob("aabbaa") == pytest.approx(math.log(0.5 * 0.25 * 0.5 * 0.25))


def test_a_model_that_has_run_can_be_copied_and_used_in_another_thread():
    lm, found = coin(), []
    expected = lm.logprob("ab")
    twin = copy.deepcopy(lm)
    del lm
    thread = threading.Thread(target=lambda: found.append(twin.logprob("ab")))
    thread.start()
    thread.join()
    assert found == [expected]


def run(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_a_later_process_compiles_nothing():
    done = run("import fstlm; print(fstlm.fit_ngram(['ab'], 2).logprob('ab') < 0)")
    assert (done.stdout, done.stderr) == ("True\n", "")


def test_the_first_process_says_that_it_compiles_even_with_nowhere_to_keep_the_code():
    code = """
from numba.core import caching
caching.CacheImpl._locator_classes.clear()
from fstlm.inference.drafts import _index
_index.dispatcher()
"""
    done = run(code)
    assert done.returncode == 0
    assert done.stderr.count("fstlm: compiling the search") == 1
    assert "set NUMBA_CACHE_DIR" in done.stderr


def test_help_loads_no_compiler():
    code = """
import sys
from fstlm.cli import main
try:
    main(["surprisal", "--help"])
finally:
    print("numba" in sys.modules, file=sys.stderr)
"""
    assert run(code).stderr == "False\n"


def spelled(count):
    generator = random.Random(0)
    return ["".join(generator.choices("abcdeABC ", k=60)) for _ in range(count)]


def ngram_through(grammar):
    lm = fstlm.fit_ngram(spelled(20), 4)
    if grammar == "step function":
        return lm >> Transducer.from_step(lambda n, byte: (byte.lower(), (n + 1) % 50), 0)
    return lm >> grammars.lowercase()


@pytest.mark.parametrize("grammar", ["table", "step function"])
def test_threads_share_a_model(grammar):
    texts = [text.lower() for text in spelled(24)]
    expected = list(map(ngram_through(grammar).prefix_logprob, texts))
    interval, lm = sys.getswitchinterval(), ngram_through(grammar)
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(lm.prefix_logprob, texts)) == pytest.approx(expected, abs=1e-9)
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("grammar", ["table", "step function"])
def test_ctrl_c_before_any_line_that_grows_a_table_spoils_nothing(grammar):
    lm, text = ngram_through(grammar), "abc de"
    expected = lm.prefix_logprob(text)
    files = {structs.__file__, contexts.__file__, arrays.__file__}
    growers = {"extend", "_move", "index", "number", "add_arcs"}
    interrupted = set()  # each line in turn, once its function has run a few times
    for _ in range(100):
        pipeline_of(lm)._numbering, seen = pipeline_of(lm).numbering().renewed(), Counter()

        def trace(frame, *_, seen=seen):
            code, line = frame.f_code, (frame.f_code, frame.f_lineno)
            if code.co_filename not in files or code.co_name not in growers:
                return None
            seen[line] += 1
            if seen[line] == 5 and line not in interrupted:
                interrupted.add(line)
                raise KeyboardInterrupt
            return trace

        sys.settrace(trace)
        try:
            lm.prefix_logprob(text)
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(None)
        assert lm.prefix_logprob(text) == pytest.approx(expected, abs=1e-9)
    assert 20 < len(interrupted) < 100


def test_results_and_states_can_be_copied():
    lm = coin()
    estimate, state = lm.estimate("ab"), lm.start().advance("a")
    state.next_logprobs()
    assert pickle.loads(pickle.dumps(estimate)).logprob == estimate.logprob
    assert copy.deepcopy(state).advance("b").prefix_logprob == pytest.approx(estimate.logprob)
