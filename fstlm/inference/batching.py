"""Running many searches so that they share the source's calls."""

from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from fstlm.inference.scores import Scores
from fstlm.inference.search import Run, Search
from fstlm.inference.target import Target
from fstlm.sources.source import Context, Queries, Source

T = TypeVar("T")
Steps: TypeAlias = Generator[Queries, NDArray[np.float64], T]
"""Work that yields what it asks of a source, is sent the log masses, and returns its result."""

_MAX_WAITING = 1024  # finished searches held back by an earlier, longer one


def run_searches(source: Source, searches: Iterable[Search]) -> Iterator[Scores]:
    """The scores of each search, in order. A search begins when a batch has room for it."""
    upcoming = enumerate(searches)
    running: dict[int, Run] = {}
    # The running searches' targets and symbols left; seeds share a target.
    sizes: dict[int, tuple[Target, int]] = {}
    finished: dict[int, Scores] = {}
    questions: dict[int, Queries] = {}
    contexts: set[Context] = set()
    entry: tuple[int, Search] | None = None  # the next to begin
    due = 0

    def resume(index: int, answer: NDArray[np.float64] | None) -> None:
        try:
            run = running[index]
            questions[index] = next(run) if answer is None else run.send(answer)
            contexts.update(questions[index].contexts)
        except StopIteration as stop:
            finished[index] = stop.value
            del running[index], sizes[index]

    while True:
        while len(contexts) <= source.batch_size // 2 and len(finished) < _MAX_WAITING:
            entry = entry or next(upcoming, None)
            if entry is None:
                break
            index, search = entry
            size = search.target, search.left
            together = {size, *sizes.values()}
            if len(together) > 1 and sum(left for _, left in together) > source.shared_symbols:
                break
            running[index], sizes[index], entry = search.run(), size, None
            resume(index, None)
        if not running and not finished:
            return
        while due in finished:
            yield finished.pop(due)
            due += 1
        answers = finish(source, _ask(questions, {index: sizes[index][0] for index in questions}))
        questions.clear()
        contexts.clear()
        for index, answer in answers.items():
            resume(index, answer)


def run_search(source: Source, search: Search) -> Scores:
    return next(run_searches(source, [search]))


def finish(source: Source, steps: Steps[T]) -> T:
    """Runs `steps` to its end, with answers from the source, and returns its result."""
    try:
        question = next(steps)
        while True:
            question = steps.send(source.log_masses(question))
    except StopIteration as stop:
        result: T = stop.value
        return result


def gather(works: Sequence[Steps[Any]]) -> Steps[list[Any]]:
    """Runs several pieces of work side by side, so that they share each call to the source."""
    results: list[Any] = [None] * len(works)
    answers: Mapping[int, Any] = dict.fromkeys(range(len(works)))
    while answers:
        questions = {}
        for index, answer in answers.items():
            try:
                questions[index] = works[index].send(answer)
            except StopIteration as stop:
                results[index] = stop.value
        answers = yield from _ask(questions, {index: index for index in questions})
    return results


def _ask(
    questions: Mapping[int, Queries], targets: Mapping[int, Hashable]
) -> Steps[dict[int, NDArray[np.float64]]]:
    """Answers all the questions in one call. Those with the same target are about one text."""
    if len(questions) < 2:
        answers = {}
        for index, question in questions.items():
            answers[index] = yield question
        return answers
    texts: dict[Hashable, int] = {}
    owners: dict[Context, int] = {}
    for index, question in questions.items():
        text = texts.setdefault(targets[index], len(texts))
        owners.update((context, text) for context in question.contexts if context not in owners)
    numbers = {context: number for number, context in enumerate(owners)}
    parts = list(questions.values())
    *starts, size = accumulate((part.size for part in parts), initial=0)
    rows = [np.array([numbers[x] for x in part.contexts], np.int64) for part in parts]
    logs = yield (
        Queries(
            list(owners),
            np.array(list(owners.values()), np.int64),
            np.concatenate([row[part.context] for row, part in zip(rows, parts, strict=True)]),
            np.concatenate([part.low for part in parts]),
            np.concatenate([part.high for part in parts]),
            np.concatenate([part.slot + start for part, start in zip(parts, starts, strict=True)]),
            size,
        )
    )
    return dict(zip(questions, np.split(logs, starts[1:]), strict=True))
