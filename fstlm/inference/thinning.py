"""Fewer edges for one context, where much of the vocabulary stays on target.

Any number may be masked, and any token may start an unknown word, so a walk can have 30,000 edges.
Nearly all are too light to be kept. Those that would be counted alike are of one *kind*. They are
added up a few at a time, into the heaviest of them, or with a seed into one that is drawn by its
mass. So each kind keeps its mass, and the sweep sees a few hundred edges.
"""

import math

from fstlm.automata.determinize import ending
from fstlm.compiled.containers import Map, get, mix, pair, put, uniform
from fstlm.compiled.kernels import compiled
from fstlm.compiled.structs import NONE, Fields, Row, Table, add, layout, resize
from fstlm.inference.acceptor import is_boundary, is_event
from fstlm.inference.drafts import DraftTable, drafts_any
from fstlm.inference.endings import lead_of, on_target
from fstlm.inference.traversal import Walker, WalkRow


@layout
class Sum(Row):
    """The total of some light edges of one kind."""

    mass: float
    heaviest: int  # or the one that has been drawn
    heaviest_mass: float


@layout
class Thinner(Fields):
    cutoff: float  # the share among its peers below which an edge is light; 0 to thin nothing
    least_edges: int  # of a walk that is thinned
    by_ending: bool  # or else only edges to one site are of a kind
    is_seeded: bool
    seed: int
    has_merged: bool
    first_kinds: Map  # by walk
    edges: Table[int]  # for each edge, pair(how far it and its lead reach, its kind's number)
    numbers: Map
    # For the walk that is being thinned.
    digest: int  # of its context
    masses: Table[float]
    peers: Table[float]  # by reach, the mass of the edges that reach at least so far
    sums: Table[Sum]


@compiled
def _kind(w: Walker, position: int, frontier: int) -> int:
    """Hashes how much of a site's ending is on target and the next event, or else its frontier."""
    output = w.determinizer.sequences[max(ending(w.determinizer, frontier), 0)]
    length = output.end - output.start - 1  # without END
    if length <= 0:
        return mix(NONE, frontier)
    written = on_target(w, position, output.start, length)
    symbol = w.determinizer.numbers[output.start + written]
    is_counted = is_boundary(symbol) or is_event(w.acceptor, position + written, symbol)
    return mix(mix(0, written), symbol) if is_counted else mix(0, written)


@compiled
def _find_kinds(t: Thinner, w: Walker, walk: WalkRow) -> int:
    first, site, found = len(t.edges), NONE, NONE
    t.numbers.entries.size = 0
    for index in range(walk.first_edge, walk.first_edge + walk.edges):
        edge = w.edges[index]
        if site != pair(edge.position, edge.frontier):
            site = pair(edge.position, edge.frontier)
            reach = edge.position - walk.position + lead_of(w, edge.position, edge.frontier)
            kind = _kind(w, edge.position, edge.frontier) if t.by_ending else edge.frontier
            kind = mix(mix(kind, edge.position), reach)
            found = get(t.numbers, kind)
            if found == NONE:
                found = put(t.numbers, kind, pair(reach, len(t.numbers.entries)))
        add(t.edges, found)
    return first


@compiled
def _add_edge(w: Walker, walk: WalkRow, index: int, logs: Table[float], mass: float) -> None:
    edge = w.edges[index]
    add(w.edges, edge.token, edge.position, edge.frontier)
    add(logs, math.log(mass))
    walk.edges, walk.silent = walk.edges + 1, walk.silent + (edge.position == walk.position)


@compiled
def thin(
    t: Thinner, w: Walker, index: int, logs: Table[float], first: int, draft: DraftTable, row: int
) -> int:
    """Returns a copy of a walk with fewer edges. Its masses replace those that end `logs`.

    The tokens in the draft's `row` are left as they are.
    """
    whole, kinds = w.walks[index], get(t.first_kinds, index)
    if kinds == NONE:
        kinds = put(t.first_kinds, index, _find_kinds(t, w, whole))
    t.masses.size = t.peers.size = t.sums.size = 0
    for offset in range(whole.edges):
        reach, kind = divmod(t.edges[kinds + offset], 1 << 32)
        if reach >= len(t.peers) or kind >= len(t.sums):
            resize(t.peers, max(len(t.peers), reach + 1))
            resize(t.sums, max(len(t.sums), kind + 1))
        t.peers[reach] += t.masses[add(t.masses, math.exp(logs[first + offset]))]
    for offset in range(first + whole.edges, len(logs)):
        add(t.masses, logs[offset])
    for reach in range(len(t.peers) - 1, 0, -1):
        t.peers[reach - 1] += t.peers[reach]
    index = add(w.walks, whole.position, len(w.edges), 0, whole.first_event, whole.events)
    walk, logs.size = w.walks[index], first
    walk.sees_end = whole.sees_end
    for offset in range(whole.edges):
        found, mass, edge = t.edges[kinds + offset], t.masses[offset], whole.first_edge + offset
        limit, total = t.cutoff * t.peers[found >> 32], t.sums[found & 0xFFFFFFFF]
        token = w.edges[edge].token
        if not mass:
            continue
        if mass >= limit or drafts_any(draft, row, token, token + 1):
            _add_edge(w, walk, edge, logs, mass)
            continue
        t.has_merged = t.has_merged or total.mass > 0
        total.mass += mass
        bar = total.heaviest_mass
        if t.is_seeded:
            bar = total.mass * uniform(mix(mix(t.seed, t.digest), pair(whole.position, token)))
        if mass > bar:
            total.heaviest, total.heaviest_mass = edge, mass
        if total.mass >= limit:
            _add_edge(w, walk, total.heaviest, logs, total.mass)
            total.mass = total.heaviest_mass = 0.0
    for kind in range(len(t.sums)):
        if t.sums[kind].mass:
            _add_edge(w, walk, t.sums[kind].heaviest, logs, t.sums[kind].mass)
    for offset in range(whole.edges, len(t.masses)):
        add(logs, t.masses[offset])
    return index
