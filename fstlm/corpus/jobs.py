"""Running a long job, whose results come out in order and survive an interruption."""

import json
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any

from fstlm.corpus.journal import Journal, Mismatch, digest, journal_path
from fstlm.corpus.progress import job_progress
from fstlm.corpus.tasks import Handler, Item, JobOptions, Numbered, Result, Task, describe, handle
from fstlm.errors import Error


@contextmanager
def run_job(
    task: Task,
    items: Iterable[Item],
    *,
    size: Callable[[Item], int],
    total: int,
    count: int,
    fingerprint: Mapping[str, Any],
    output: str | None,
    options: JobOptions,
    check: Callable[[Result], bool] = lambda _: True,
) -> Iterator[Iterator[Result]]:
    """Yields an iterator over the items' results, in order, to be written within the block.

    Results go into a journal beside `output`, which is removed when the block ends without an
    error. The model is loaded only if some item is not in the journal.

    Args:
        task: Loads the model and computes the results; see `Task.start`.
        size: Returns an item's length in bytes or characters.
        total: The sum of the items' sizes.
        count: The number of items.
        fingerprint: JSON values for everything else that the results depend on. To resume, these
            and each finished item must be unchanged.
        check: Sees each result before the journal does, and raises if it does not belong there. If
            it returns False for a result from the journal, that item is done again.
    """
    job = _Job(task, size, total, count, options, check)
    check_resume(options, output)
    path = journal_path(output)
    if path is None:
        with closing(job.results(items)) as results:
            yield results
        return
    job.journal = journal = Journal(path, fingerprint, resume=options.resume)
    if options.resume and not journal.has_results:
        _say(f"nothing to resume for {output!r}, so starting from the first text")
    try:
        with _terminate_as_interrupt(), closing(job.results(items)) as results:
            yield results
    except BaseException as error:
        journal.close(remove=not journal.has_results)
        if journal.has_results and not isinstance(error, Mismatch):
            _say(f"the finished texts are in {str(path)!r}; to go on, run again with --resume")
        raise
    journal.close(remove=True)


def check_resume(options: JobOptions, output: str | None) -> None:
    if options.resume and journal_path(output) is None:
        raise Error("--resume needs -o FILE, the output file of the run that it continues")


class _Job:
    def __init__(
        self,
        task: Task,
        size: Callable[[Item], int],
        total: int,
        count: int,
        options: JobOptions,
        check: Callable[[Result], bool],
    ) -> None:
        self._check, self._count = check, count
        self.task, self.size, self.total, self.options = task, size, total, options
        self.journal: Journal | None = None
        self._done = 0  # the size of the finished items
        self._due = 0  # the next index to give out
        self._early: dict[int, Result] = {}  # finished before their turn

    def results(self, items: Iterable[Item]) -> Generator[Result, None, None]:
        upcoming: Iterator[Numbered] = enumerate(items)
        skipped: list[Numbered] = []
        if self.journal is not None:
            yield from self._replay(self.journal, upcoming, skipped)
        skipped += islice(upcoming, 1)
        if skipped:
            yield from self._compute(chain(skipped, upcoming))

    def _replay(
        self, journal: Journal, upcoming: Iterator[Numbered], skipped: list[Numbered]
    ) -> Iterator[Result]:
        """Yields the journal's results, each checked against its item.

        Items that come before the last finished one and have no result are added to `skipped`.
        """
        unmatched: dict[int, Item] = {}
        read = 0
        for index, mark, result in journal.entries():
            unmatched.update(islice(upcoming, max(index + 1 - read, 0)))
            read = max(read, index + 1)
            if index not in unmatched:
                if index < self._due or index in self._early:  # written twice, without a lock
                    continue
                raise journal.mismatch("the input has fewer texts than before")
            if not self._check(result):
                continue
            item = unmatched.pop(index)
            if digest(item) != mark:
                raise journal.mismatch(f"the input has changed, at {describe(index, item)}")
            # Results lag by one entry, so a shortened input raises before its last result is read.
            yield from self._in_turn()
            self._early[index] = result
            self._done += self.size(item)
        yield from self._in_turn()
        skipped += unmatched.items()

    def _compute(self, items: Iterator[Numbered]) -> Iterator[Result]:
        running: dict[int, Item] = {}
        before = self._done

        def taken() -> Iterator[Numbered]:
            for index, item in items:
                running[index] = item
                yield index, item

        @cache
        def bar() -> Callable[[int, int], None]:
            """Opens the progress bar. Loading comes first, so it does not affect the time left."""
            return stack.enter_context(
                job_progress(self.total, self._count, before, self.options.progress)
            )

        def report(amount: int) -> None:
            bar()(before + amount, self._due + len(self._early))

        with ExitStack() as stack:
            if self.options.workers is None and self.options.scheduler is None:
                finished = _in_process(self.task.start(), taken(), report)
                report(0)
            else:
                from fstlm.corpus.cluster import connect
                from fstlm.corpus.dispatch import Dispatcher

                client = stack.enter_context(connect(self.options))
                dispatcher = Dispatcher(client, self.task, self.size, self.total - before, report)
                finished = dispatcher.run(taken())
            stack.enter_context(closing(finished))
            for batch in finished:
                for index, result in batch:
                    item = running.pop(index)
                    self._check(result)
                    if self.journal is not None:
                        self.journal.append(index, digest(item), result)
                    self._early[index] = result
                    self._done += self.size(item)
                report(self._done - before)
                yield from self._in_turn()

    def _in_turn(self) -> Iterator[Result]:
        while self._due in self._early:
            self._due += 1
            yield self._early.pop(self._due - 1)


def _in_process(
    handler: Handler, items: Iterator[Numbered], report: Callable[[int], None]
) -> Generator[list[tuple[int, Result]], None, None]:
    indices: deque[int] = deque()
    reported = 0

    def taken() -> Iterator[Item]:
        for index, item in items:
            indices.append(index)
            yield item

    def progress(amount: int) -> None:
        nonlocal reported
        reported += amount
        report(reported)

    for result in handle(handler, taken(), progress):
        yield [(indices.popleft(), json.loads(json.dumps(result)))]  # as the journal would give it


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Makes `kill`, or a batch system's time limit, clean up as Ctrl-C does."""
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _say(message: str) -> None:
    print(f"fstlm: {message}", file=sys.stderr)
