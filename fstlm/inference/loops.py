"""Weight that moves between the hypotheses of one position, by tokens that write nothing."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from fstlm.automata.machine import digraph
from fstlm.errors import LimitError

Links: TypeAlias = Sequence[tuple[int, float]]
"""A hypothesis's silent tokens, as (the hypothesis that each leads to, its log probability)."""

MAX_LOOP = 4096  # hypotheses in one dense solve


def log_add(a: float, b: float) -> float:
    if a < b:
        a, b = b, a
    return a if b == -math.inf else a + math.log1p(math.exp(b - a))


def total_weights(
    inflow: Sequence[float], links: Sequence[Links], leak: Callable[[int], float]
) -> list[float]:
    """Solves w = inflow + w·links, in logarithms.

    `leak` gives a hypothesis's probability of taking none of its links.
    """
    weights = list(inflow)
    for group in _groups(links):
        inside = {member: index for index, member in enumerate(group)}
        if len(group) > 1 or any(successor in inside for successor, _ in links[group[0]]):
            _solve(inside, weights, links, leak)
        for member in group:
            for successor, logp in links[member]:
                if successor not in inside:
                    weights[successor] = log_add(weights[successor], weights[member] + logp)
    return weights


def _groups(links: Sequence[Links]) -> list[list[int]]:
    """Strongly connected components, in topological order."""
    if all(successor > node for node, row in enumerate(links) for successor, _ in row):
        return [[node] for node, row in enumerate(links) if row]
    import networkx as nx

    arcs = [(node, successor) for node, row in enumerate(links) for successor, _ in row]
    components = nx.condensation(digraph(arcs))
    return [sorted(components.nodes[c]["members"]) for c in nx.topological_sort(components)]


def _solve(
    inside: dict[int, int],
    weights: list[float],
    links: Sequence[Links],
    leak: Callable[[int], float],
) -> None:
    size = len(inside)
    if size > MAX_LOOP:
        raise LimitError(
            f"a loop that writes nothing joins {size:,} source states, above the limit of "
            f"{MAX_LOOP:,}; use a source with less memory"
        )
    moves = np.zeros((size, size))
    exits = np.array([leak(member) for member in inside])
    for member, index in inside.items():
        for successor, logp in links[member]:
            if successor not in inside:
                exits[index] += math.exp(logp)
            elif successor != member:
                moves[index, inside[successor]] += math.exp(logp)
    scale = max(weights[member] for member in inside)
    visits = np.zeros(size)  # a loop with no way out writes nothing more
    if exits.any() and scale > -math.inf:
        inflow = np.exp(np.array([weights[member] for member in inside]) - scale)
        visits = _expected_visits(inflow, moves, exits)
    for member, index in inside.items():
        weights[member] = scale + math.log(visits[index]) if visits[index] > 0 else -math.inf


def _expected_visits(inflow: np.ndarray, moves: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """Gaussian elimination that never subtracts (Grassmann, Taksar and Heyman 1985).

    A general solver is accurate only relative to the largest weight, and a rare one may be the
    only one that goes on.
    """
    size = len(inflow)
    leaving = np.zeros(size)
    for k in range(size):
        row, column = moves[k, k + 1 :], moves[k + 1 :, k]
        leaving[k] = row.sum() + exits[k]
        entering = np.flatnonzero(column) + k + 1
        through = moves[entering, k] / leaving[k]
        moves[entering, k + 1 :] += np.outer(through, row)
        exits[entering] += through * exits[k]
        inflow[k + 1 :] += inflow[k] * row / leaving[k]
    visits = np.zeros(size)
    for k in reversed(range(size)):
        visits[k] = (inflow[k] + visits[k + 1 :] @ moves[k + 1 :, k]) / leaving[k]
    return visits
