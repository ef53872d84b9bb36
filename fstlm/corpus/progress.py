"""A job's progress and time left, on standard error."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_LOG_SECONDS = 30.0  # between updates, where they pile up in a file


@contextmanager
def job_progress(total: int, done: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the amount done so far. Earlier runs' work sets no pace."""
    if not shown:
        yield lambda amount: None
        return
    from tqdm import tqdm

    show_warning = warnings.showwarning

    def above_bar(*arguments: Any, **keywords: Any) -> None:
        with tqdm.external_write_mode(file=sys.stderr):
            show_warning(*arguments, **keywords)

    def reach(amount: int) -> None:
        if min(amount, total) > bar.n:
            bar.update(min(amount, total) - bar.n)

    with tqdm(
        total=total,
        initial=min(done, total),
        bar_format="{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left",
        mininterval=0.2 if sys.stderr.isatty() else _LOG_SECONDS,
        miniters=1,
        smoothing=0,
    ) as bar:
        warnings.showwarning = above_bar
        try:
            yield reach
        finally:
            warnings.showwarning = show_warning
