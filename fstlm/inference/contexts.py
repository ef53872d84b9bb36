"""A source's contexts as array indices, with the distributions of a source that is cheap to ask."""

from fstlm.compiled.containers import Map, get, mix, pair, put
from fstlm.compiled.kernels import compiled, kernel
from fstlm.compiled.structs import NONE, Row, Struct, Table, add, ask, layout
from fstlm.sources.source import Context, Source

COPIED_PROBABILITIES = 2_000_000


@layout
class ContextRow(Row):
    parent: int  # NONE for the empty context
    token: int
    digest: int  # a hash of its tokens, which is the same in any process


@layout
class Contexts(Struct):
    """A table of contexts that only grows. `objects` has the source's context for each index."""

    rows: Table[ContextRow]
    successors: Map  # by context and token
    probabilities: Table[float]
    distributions: Map  # where each context's distribution starts in `probabilities`

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.source = source
        self.objects: list[Context] = []
        self._indices: dict[Context, int] = {}
        # The most contexts that were added at once; a renewed table would need as many.
        self.longest_chain = 0

    def index(self, context: Context) -> int:
        """Returns a context's index, adding it if new. The caller holds the determinizer's lock."""
        unknown = []
        node: Context | None = context
        while node is not None and node not in self._indices:
            unknown.append(node)
            node = node.parent
        index = NONE if node is None else self._indices[node]
        self.longest_chain = max(self.longest_chain, len(unknown))
        for node in reversed(unknown):
            self.rows.size = len(self.objects)  # in case Ctrl-C came between the next two lines
            index = _add_context(self, index, node.token)
            self.objects.append(node)
            self._indices[node] = index
        return index

    def find_successor(self, index: int, token: int) -> int:
        return self.index(self.source.extend(self.objects[index], token))

    def load(self, index: int) -> int:
        ((_, distribution),) = self.source.distributions([self.objects[index]])
        if len(self.probabilities) > COPIED_PROBABILITIES:
            self.forget_distributions()
        return self.probabilities.extend(distribution)

    def forget_distributions(self) -> None:
        self.probabilities.size = self.distributions.entries.size = 0


@kernel
def _add_context(contexts: Contexts, parent: int, token: int) -> int:
    digest = 0 if parent == NONE else mix(contexts.rows[parent].digest, token)
    return add(contexts.rows, parent, token, digest)


@compiled
def extend(contexts: Contexts, context: int, token: int) -> int:
    """Returns the context after one more token. With NO_TOKEN, it is the same context."""
    if token < 0:
        return context
    found = get(contexts.successors, pair(context, token))
    if found == NONE:
        found = ask(contexts, "find_successor", context, token)
        put(contexts.successors, pair(context, token), found)
    return found


@compiled
def distribution(contexts: Contexts, context: int) -> int:
    """Where a context's distribution starts in `probabilities`, until the next call."""
    found = get(contexts.distributions, context)
    if found == NONE:
        found = ask(contexts, "load", context)
        put(contexts.distributions, context, found)
    return found


@compiled
def common_suffix(contexts: Contexts, one: int, other: int) -> int:
    """How many tokens two contexts end with in common."""
    left, right, length = contexts.rows[one], contexts.rows[other], 0
    while left.token == right.token and left.parent != NONE and right.parent != NONE:
        left, right, length = contexts.rows[left.parent], contexts.rows[right.parent], length + 1
    return length
