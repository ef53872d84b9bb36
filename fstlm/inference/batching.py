"""Running many searches so that they share the source's calls."""

from collections.abc import Generator, Iterable, Iterator

from fstlm.inference.lookahead import Request
from fstlm.inference.scores import Scores
from fstlm.inference.search import Search
from fstlm.inference.walk import Walk
from fstlm.sources.source import Context, Source

_MAX_WAITING = 1024  # finished searches held back by an earlier, longer one


def run_searches(source: Source, searches: Iterable[Search]) -> Iterator[Scores]:
    """The scores of each search, in order. A search begins when a batch has room for it."""
    upcoming = enumerate(searches)
    running: dict[int, Generator[list[Request], None, Scores]] = {}
    finished: dict[int, Scores] = {}
    walks: dict[Context, list[Walk]] = {}
    due = 0

    def resume(index: int) -> None:
        try:
            for context, walk in next(running[index]):
                walks.setdefault(context, []).append(walk)
        except StopIteration as stop:
            finished[index] = stop.value
            del running[index]

    while True:
        for index in list(running):
            resume(index)
        while len(walks) <= source.batch_size // 2 and len(finished) < _MAX_WAITING:
            entry = next(upcoming, None)
            if entry is None:
                break
            running[entry[0]] = entry[1].run()
            resume(entry[0])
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
