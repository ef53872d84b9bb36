"""Working on bundles of arcs gives what working on each arc would."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fstlm.automata import composition
from fstlm.automata.delay import find_drift, find_stall
from fstlm.automata.functionality import shortest_ambiguity
from fstlm.automata.machine import build, identity, push, restrict
from fstlm.automata.square import Square
from fstlm.automata.universality import shortest_rejected

LABELS = (1, 2, 3, 4)
INPUTS = [x for length in range(4) for x in product(LABELS, repeat=length)]


@st.composite
def machines(draw):
    """Arcs come in groups, which may copy their label (None) anywhere in their output."""
    state = st.integers(0, 2)
    labels = st.just(LABELS) | st.sets(st.sampled_from(LABELS), min_size=1)
    output = st.lists(st.sampled_from([None, None, 1, 4]), max_size=2)
    groups = st.lists(st.tuples(labels, output, state), min_size=1, max_size=3)
    rows = [
        [(x, tuple(y or x for y in out), to, 0) for some, out, to in draw(groups) for x in some]
        for _ in range(3)
    ]
    start = draw(st.sampled_from([(), (), (1,)])), 0, 0
    return build([start], rows.__getitem__, draw(st.sets(state, min_size=1)).__contains__)


def outputs(machine, string):
    paths = {(done, state) for done, state, _ in machine.starts}
    for x in string:
        paths = {(done + out, to) for done, q in paths for out, to, _ in machine.successors(q, x)}
    return {done for done, state in paths if state in machine.finals}


@pytest.mark.parametrize("few", [0, 64])
@given(machines(), machines())
def test_compose_then_push_and_restrict(monkeypatch, few, first, second):
    monkeypatch.setattr(composition, "_FEW_BUNDLES", few)
    both = composition.compose_whole(first, second)
    pushed, narrow = push(both), push(restrict(both, {1, 3}))
    for x in INPUTS[:21]:
        expected = {z for y in outputs(first, x) for z in outputs(second, y)}
        assert outputs(both, x) == outputs(pushed, x) == expected
        assert outputs(narrow, x) == (expected if set(x) <= {1, 3} else set())


@given(machines())
def test_shortest_counterexamples(machine):
    ambiguity = shortest_ambiguity(machine)
    rejected = shortest_rejected(machine, identity((x,) for x in LABELS))
    for found, bad in ((ambiguity and ambiguity.input, range(2, 10**9)), (rejected, [0])):
        first = next((x for x in INPUTS if len(outputs(machine, x)) in bad), None)
        if first is None:
            assert found is None or len(found) > 3
        else:
            assert len(found) == len(first) and len(outputs(machine, found)) in bad


@given(machines())
def test_two_labels_of_a_class_decide_the_delay(machine):
    def answers():
        if shortest_ambiguity(machine) is not None:
            return None
        return find_drift(machine) is None, find_stall(machine) is None

    def every_label(square, pair):
        return sorted(square.machine.arcs[pair[0]].keys() & square.machine.arcs[pair[1]].keys())

    quick = answers()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Square, "_labels", every_label)
        assert answers() == quick
