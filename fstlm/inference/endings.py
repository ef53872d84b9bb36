"""Light arrivals inside a word whose output is not yet certain, as under a lexicon.

Thousands of tokens may start a word with the target's next phoneme. Each is silent and has its own
frontier, and together they are much of that phoneme's probability. So an arrival that is not kept
is not dropped either. It is taken to write its frontier's *ending*, the output if the text stopped
there. Its share is taken among its *peers*, the arrivals whose pending output follows the target at
least as far, since only they compete with it for the later symbols.
"""

from fstlm.automata.determinize import LENGTH, PENDING
from fstlm.compiled.containers import Map, get, pair, put
from fstlm.compiled.kernels import compiled
from fstlm.compiled.structs import NONE, Fields, Row, Table, add, layout, resize
from fstlm.inference.acceptor import at, is_boundary, is_event
from fstlm.inference.traversal import Walker
from fstlm.strings import BOUNDARY, END


@layout
class EventShare(Row):
    position: int
    symbol: int
    share: float


@layout
class Endings(Fields):
    """One position's endings. A path's *lead* is how many of its pending symbols are on target."""

    peers: Table[float]  # for each lead, the total share of the candidates with at least that
    events: Table[EventShare]  # what the light candidates are taken to bring about
    by_event: Map
    groups: Map  # by an ending that is all on target, the first group of candidates that has it
    sees_end: bool  # if so, these would differ for a longer target


@compiled
def clear(e: Endings) -> None:
    e.peers.size = e.events.size = e.by_event.entries.size = e.groups.entries.size = 0
    e.sees_end = False


@compiled
def on_target(w: Walker, position: int, start: int, length: int) -> int:
    """How many of the determinizer's numbers from `start` on are the target's next symbols."""
    count = 0
    while count < min(length, w.acceptor.length - position):
        if w.determinizer.numbers[start + count] != at(w.acceptor, position + count).symbol:
            break
        count += 1
    return count


@compiled
def lead_of(w: Walker, position: int, frontier: int) -> int:
    """Returns the greatest lead among a frontier's paths."""
    d, lead = w.determinizer, 0
    start, end = d.sequences[frontier].start, d.sequences[frontier].end
    while start < end:
        length = d.numbers[start + LENGTH]
        lead = max(lead, on_target(w, position, start + PENDING, length))
        start += PENDING + length
    return lead


@compiled
def add_peer(e: Endings, lead_before: int, lead: int, share: float) -> None:
    resize(e.peers, max(len(e.peers), lead + 1))
    for index in range(lead_before + 1, lead + 1):
        e.peers[index] += share


@compiled
def _count(e: Endings, position: int, symbol: int, share: float) -> None:
    index = get(e.by_event, pair(position, symbol))
    if index == NONE:
        index = put(e.by_event, pair(position, symbol), add(e.events, position, symbol, 0.0))
    e.events[index].share += share


@compiled
def count_ending(e: Endings, w: Walker, position: int, output: int, share: float) -> None:
    """Adds a share to each event that an ending causes, except END itself."""
    start, end = w.determinizer.sequences[output].start, w.determinizer.sequences[output].end
    for offset in range(on_target(w, position, start, end - start) + 1):
        symbol = w.determinizer.numbers[start + offset]
        if at(w.acceptor, position + offset).is_boundary and is_boundary(symbol):
            _count(e, position + offset, BOUNDARY, share)
        if symbol != END and is_event(w.acceptor, position + offset, symbol):
            _count(e, position + offset, symbol, share)
