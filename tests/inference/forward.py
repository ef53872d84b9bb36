"""Forward algorithms, each written for one case. They use nothing of fstlm."""

import itertools
import math
import random
from collections import Counter, defaultdict

import networkx as nx
import numpy as np
import pynini
from Bio.Seq import Seq

Table = dict[str, dict[str, float]]

CODONS: dict[str, list[str]] = defaultdict(list)
for _codon in map("".join, itertools.product("ACGT", repeat=3)):
    CODONS[str(Seq(_codon).translate())].append(_codon)


def random_dna_model(memory: int, seed: int = 0) -> Table:
    """The next base's probabilities after each history of up to `memory` bases."""
    generator, table = random.Random(seed), {}
    for length in range(memory + 1):
        for history in itertools.product("ACGT", repeat=length):
            weights = {base: generator.uniform(0.2, 1) for base in "ACGT"}
            table["".join(history)] = {b: w / sum(weights.values()) for b, w in weights.items()}
    return table


def protein_logprob(table: Table, memory: int, protein: str) -> float:
    """That the translation starts with `protein`."""
    weights, logprob = {"": 1.0}, 0.0
    for residue in protein:
        following: dict[str, float] = defaultdict(float)
        for start, weight in weights.items():
            for codon in CODONS[residue]:
                history, p = start, weight
                for base in codon:
                    p *= table[history][base]
                    history = (history + base)[-memory:]
                following[history] += p
        total = sum(following.values())
        weights = {history: weight / total for history, weight in following.items()}
        logprob += math.log(total)
    return logprob


def byte_bigram(texts: list[bytes]) -> dict[int | None, dict[int | None, float]]:
    """Add-0.01 smoothing over the texts' bytes and whitespace. None is the start, and the end."""
    symbols = [None, *sorted(set(b"".join(texts) + b" \t\n"))]
    pairs = Counter(pair for text in texts for pair in itertools.pairwise([None, *text, None]))
    rows = {a: {b: pairs[a, b] + 0.01 for b in symbols} for a in symbols}
    return {a: {b: n / sum(row.values()) for b, n in row.items()} for a, row in rows.items()}


def bigram_logprob(bigram: dict, fst: pynini.Fst, output: bytes) -> float:
    """That `fst` writes just `output`: a sum over the automaton of its inputs, loops solved."""
    target = pynini.Fst()
    target.add_states(len(output) + 1)
    target.set_start(0).set_final(len(output))
    for state, byte in enumerate(output):
        target.add_arc(state, pynini.Arc(byte, byte, 0, state + 1))
    inputs = pynini.determinize((fst @ target).project("input").rmepsilon())

    graph, start = nx.DiGraph(), (inputs.start(), None)
    graph.add_node(start)
    stack = [start]
    while stack:
        node = state, last = stack.pop()
        for arc in inputs.arcs(state):
            if arc.ilabel in bigram:
                successor = arc.nextstate, arc.ilabel
                if successor not in graph:
                    stack.append(successor)
                graph.add_edge(node, successor, p=bigram[last][arc.ilabel])

    weights = defaultdict(lambda: -math.inf, {start: 0.0})
    components = nx.condensation(graph)
    for component in nx.topological_sort(components):
        nodes = list(components.nodes[component]["members"])
        inflow = np.array([weights[node] for node in nodes])
        loop = nx.to_numpy_array(graph.subgraph(nodes), nodes, weight="p")
        visits = np.linalg.solve(np.eye(len(nodes)) - loop.T, np.exp(inflow - inflow.max()))
        weights.update(zip(nodes, np.log(visits) + inflow.max(), strict=True))
        for node, successor, p in graph.out_edges(nodes, data="p"):
            if successor not in nodes:
                weights[successor] = np.logaddexp(weights[successor], weights[node] + math.log(p))
    ends = [
        weights[state, last] + math.log(bigram[last][None])
        for state, last in graph
        if float(inputs.final(state)) < math.inf
    ]
    return float(np.logaddexp.reduce(ends))
