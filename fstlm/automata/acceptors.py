"""Finiteness and enumeration for a trim deterministic acceptor."""

from collections.abc import Iterator

from fstlm.automata.machine import Machine, digraph
from fstlm.strings import String


def is_finite(acceptor: Machine) -> bool:
    import networkx as nx

    return nx.is_directed_acyclic_graph(digraph(acceptor.transitions()))


def shortest_first(acceptor: Machine) -> Iterator[String]:
    """Yields its strings by length and then in order, and never searches a branch that has none."""
    if not acceptor.starts:
        return
    transitions = acceptor.transitions()
    ready = [set(acceptor.finals)]  # the states with a string of exactly each length
    while ready[-1]:
        length = len(ready) - 1
        stack: list[tuple[String, int]] = [((), q) for q in acceptor.start_states() & ready[-1]]
        while stack:
            string, state = stack.pop()
            if len(string) == length:
                yield string
                continue
            ahead = ready[length - len(string) - 1]
            arcs = sorted(acceptor.leaving(state), reverse=True)
            stack += [((*string, label), to) for label, _, to, _ in arcs if to in ahead]
        ready.append({state for state, successor in transitions if successor in ready[-1]})
