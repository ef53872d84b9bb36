"""Running many searches so that they share the source's calls."""

from collections.abc import Generator, Iterable, Iterator

from fstlm.inference.lookahead import Request
from fstlm.inference.scores import Scores
from fstlm.inference.search import Search
from fstlm.inference.target import Target
from fstlm.inference.walk import Walk
from fstlm.sources.source import Context, Source

_MAX_WAITING = 1024  # finished searches held back by an earlier, longer one
# Symbols of the targets that share a pass. Each row pays for attention to all of them, and their
# keys must fit the cache together, so long texts are faster one at a time.
_MAX_SHARED = 4096


def run_searches(source: Source, searches: Iterable[Search]) -> Iterator[Scores]:
    """The scores of each search, in order. A search begins when a batch has room for it."""
    upcoming = enumerate(searches)
    running: dict[int, Generator[list[Request], None, Scores]] = {}
    sizes: dict[int, tuple[Target, int]] = {}  # of those running; seeds share a target
    finished: dict[int, Scores] = {}
    walks: dict[Context, list[Walk]] = {}
    entry: tuple[int, Search] | None = None  # the next to begin
    due = 0

    def resume(index: int) -> None:
        try:
            for context, walk in next(running[index]):
                walks.setdefault(context, []).append(walk)
        except StopIteration as stop:
            finished[index] = stop.value
            del running[index], sizes[index]

    while True:
        for index in list(running):
            resume(index)
        while len(walks) <= source.batch_size // 2 and len(finished) < _MAX_WAITING:
            entry = entry or next(upcoming, None)
            if entry is None:
                break
            index, search = entry
            size = search.target, search.left
            together = {size, *sizes.values()}
            if len(together) > 1 and sum(left for _, left in together) > _MAX_SHARED:
                break
            running[index], sizes[index], entry = search.run(), size, None
            resume(index)
        if not running and not finished:
            return
        while due in finished:
            yield finished.pop(due)
            due += 1
        for context, distribution in source.distributions(walks):
            for walk in walks[context]:
                walk.known[context] = walk.measure(distribution)
        walks.clear()


def run_search(source: Source, search: Search) -> Scores:
    return next(run_searches(source, [search]))
