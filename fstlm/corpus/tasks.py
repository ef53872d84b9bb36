"""The types that a long job is made of."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

Item: TypeAlias = Any
"""One text, as a JSON value."""

Result: TypeAlias = Any
"""A JSON value, NaN and inf included. It comes back as JSON gives it: a tuple as a list."""

Numbered: TypeAlias = tuple[int, Item]
Handler: TypeAlias = Callable[..., Iterator[Result]]


class Task(Protocol):
    """The work of a job. It must be small and picklable, since it is sent to the workers."""

    def start(self) -> Handler:
        """Loads the model, once in each process, and returns a handler.

        The handler turns an iterable of items into their results, in order, and may be called again
        with more. If it has a parameter named `progress`, it also gets a function to call with each
        further amount done, in the units of the job's `size`, so that the bar moves inside a long
        text. Its messages should name a text by something in the item, since it may not see the
        items from the first.
        """


@dataclass(frozen=True)
class JobOptions:
    resume: bool = False
    workers: int | None = None
    scheduler: str | None = None
    progress: bool = True


def handle(
    handler: Handler, items: Iterable[Item], progress: Callable[[int], object]
) -> Iterator[Result]:
    if "progress" in inspect.signature(handler).parameters:
        return handler(items, progress=progress)
    return handler(items)


def describe(index: int, item: Item) -> str:
    """Names a text in a message."""
    return f"text number {index + 1} ({item!r:.80})"
