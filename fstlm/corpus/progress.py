"""A job's progress and time left, on standard error."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_LOG_SECONDS = 10.0  # between updates, where they pile up in a file
_FORMAT = (
    "{percentage:3.0f}%|{bar}| {desc}, {n:,} of {total:,} bytes, {elapsed} gone, {remaining} left"
)


@contextmanager
def job_progress(
    total: int, count: int, done: int, shown: bool
) -> Iterator[Callable[[int, int], None]]:
    """Yields a function to call with the bytes and the texts done so far, of `total` and `count`.

    `done` is the bytes that earlier runs did. They do not count towards the speed.
    """
    if not shown:
        yield lambda amount, texts: None
        return
    from tqdm import tqdm

    show_warning = warnings.showwarning

    def above_bar(*arguments: Any, **keywords: Any) -> None:
        with tqdm.external_write_mode(file=sys.stderr):
            show_warning(*arguments, **keywords)

    def reach(amount: int, texts: int) -> None:
        bar.set_description_str(f"{texts:,} of {count:,} texts", refresh=False)
        if min(amount, total) > bar.n:
            bar.update(min(amount, total) - bar.n)

    with tqdm(
        total=total,
        initial=min(done, total),
        desc=f"{count:,} texts",
        bar_format=_FORMAT,
        mininterval=0.2 if sys.stderr.isatty() else _LOG_SECONDS,
        miniters=1,
        smoothing=0,
    ) as bar:
        warnings.showwarning = above_bar
        try:
            yield reach
        finally:
            warnings.showwarning = show_warning
