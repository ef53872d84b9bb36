"""A hash map and a heap for compiled code."""

from fstlm.compiled.kernels import compiled
from fstlm.compiled.structs import NONE, Fields, Row, Table, add, layout, resize


@layout
class MapEntry(Row):
    key: int
    value: int
    chain: int  # which of the map's chains it is in
    next: int


@layout
class Map(Fields):
    """A hash map of integers. Setting `entries.size` to 0 empties it at no cost."""

    entries: Table[MapEntry]
    chains: Table[int]  # each chain's last entry; stale unless that entry names the chain


@layout
class HeapItem(Row):
    key: float
    value: int


@compiled
def uniform(digest: int) -> float:
    """Turns a result of `mix` into a number in [0, 1)."""
    return (digest & (1 << 53) - 1) / (1 << 53)


@compiled
def pair(first: int, second: int) -> int:
    """Packs two numbers into one key."""
    return (first << 32) + second


@compiled
def mix(digest: int, value: int) -> int:
    """Hashes two numbers together, with the steps of SplitMix64."""
    x = digest * 0x2545F4914F6CDD1D + value - 0x61C8864680B583EB
    x = (x ^ (x >> 30 & 0x3FFFFFFFF)) * -0x40A7B892E31B1A47
    x = (x ^ (x >> 27 & 0x1FFFFFFFFF)) * -0x6B2FB644ECCEEE15
    return x ^ (x >> 31 & 0x1FFFFFFFF)


@compiled
def _chain(mapping: Map, key: int) -> int:
    return (key ^ key >> 29) * 0x2545F4914F6CDD1D >> 32 & len(mapping.chains) - 1


@compiled
def _last(mapping: Map, chain: int, before: int) -> int:
    entry = mapping.chains[chain]
    return entry if entry < before and mapping.entries[entry].chain == chain else NONE


@compiled
def get(mapping: Map, key: int) -> int:
    """The value that was last put under the key, or NONE."""
    count = len(mapping.entries)
    entry = _last(mapping, _chain(mapping, key), count) if count else NONE
    while entry != NONE:
        found = mapping.entries[entry]
        if found.key == key:
            return found.value
        entry = found.next
    return NONE


@compiled
def put(mapping: Map, key: int, value: int) -> int:
    """Stores a value under a key, and returns the value."""
    first = add(mapping.entries, key, value)
    if 2 * first >= len(mapping.chains):
        resize(mapping.chains, 4 * len(mapping.chains) or 64)
        first = 0
    for index in range(first, len(mapping.entries)):
        entry = mapping.entries[index]
        entry.chain = _chain(mapping, entry.key)
        entry.next = _last(mapping, entry.chain, index)
        mapping.chains[entry.chain] = index
    return value


@compiled
def _precedes(item: HeapItem, key: float, value: int) -> bool:
    return item.key < key or (item.key == key and item.value < value)


@compiled
def push(heap: Table[HeapItem], key: float, value: int) -> None:
    hole = add(heap)
    while hole and not _precedes(heap[(hole - 1) >> 1], key, value):
        parent = heap[(hole - 1) >> 1]
        heap[hole].key, heap[hole].value = parent.key, parent.value
        hole = (hole - 1) >> 1
    heap[hole].key, heap[hole].value = key, value


@compiled
def pop(heap: Table[HeapItem]) -> int:
    """Removes and returns the value with the least key. Ties go to the least value."""
    least, last = heap[0].value, len(heap) - 1
    key, value = heap[last].key, heap[last].value
    hole, child = 0, 1
    while child < last:
        if child + 1 < last and _precedes(heap[child + 1], heap[child].key, heap[child].value):
            child += 1
        if not _precedes(heap[child], key, value):
            break
        heap[hole].key, heap[hole].value = heap[child].key, heap[child].value
        hole, child = child, 2 * child + 1
    heap[hole].key, heap[hole].value = key, value
    heap.size = last
    return least
