"""The compiled determinizer, against enumerating a machine's paths."""

import itertools
import random

import pytest

from fstlm.automata.arrays import Codes
from fstlm.automata.cheapest import Cheapest
from fstlm.automata.determinize import Determinizer
from fstlm.automata.machine import Machine
from fstlm.strings import END


def random_relation(seed):
    """Arcs with costs. Every state is final, so that no output is moved to an earlier arc."""
    generator, states = random.Random(seed), range(4)
    return {
        (state, label, tuple(generator.choices(b"xy", k=generator.randrange(3))), to): cost
        for state in states
        for label in b"ab"
        for to, cost in zip(
            generator.sample(states, 2), generator.choices(range(3), k=2), strict=True
        )
    }


def determinize(costs):
    rows = [{} for _ in range(4)]
    for (state, label, output, to), cost in costs.items():
        rows[state][label] = (*rows[state].get(label, ()), (output, to, cost))
    relation = Machine((((), 0, 0),), rows, frozenset(range(4)))
    return Determinizer.of(Cheapest(relation), Codes(b"ab"))


def cheapest(costs, text):
    paths = [(0, (), 0)]
    for label in text:
        paths = [
            (cost + more, written + output, to)
            for cost, written, state in paths
            for (origin, read, output, to), more in costs.items()
            if (origin, read) == (state, label)
        ]
    return min((cost, len(output), output) for cost, output, _ in paths)[2]


@pytest.mark.parametrize("seed", range(20))
def test_frontiers_carry_costs_and_give_the_cheapest_output(seed):
    costs = random_relation(seed)
    first = determinize(costs)
    second = first.renewed()
    for text in (bytes(x) for n in range(6) for x in itertools.product(b"ab", repeat=n)):
        head, frontier = first.read(first.start[1], text[:2])
        tail, frontier = second.read(second.adopt(frontier, first), text[2:])
        assert head + tail + second.ending(frontier) == (*cheapest(costs, text), END)
        assert min(path.cost for path in second.paths_of(frontier)) == 0
