"""Locks for sources, whose caches and weights serve only one call at a time."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Any
from weakref import WeakKeyDictionary


class Lock:
    """A reentrant lock. A copy or a pickle of one is a new lock."""

    def __init__(self) -> None:
        self.own = RLock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Lock, ()


_BY_NETWORK: WeakKeyDictionary[Any, Lock] = WeakKeyDictionary()


def lock_of(network: Any) -> Lock:
    """Returns the one lock for all sources over a torch module, on which a pass puts hooks."""
    return _BY_NETWORK.setdefault(network, Lock())


@contextmanager
def holding(locks: Iterable[Lock]) -> Iterator[None]:
    with ExitStack() as stack:
        for lock in sorted(locks, key=id):  # one order, so that no two threads wait for each other
            stack.enter_context(lock.own)
        yield
