"""Finding the hypothesis that ends most like another, in time that does not grow with the pool."""

from collections.abc import Hashable
from typing import Generic, TypeVar

from fstlm.sources.source import Context

T = TypeVar("T")


class _Node(Generic[T]):
    """A trie of histories read backwards, each spelled out only as far as it is needed."""

    __slots__ = ("children", "first", "unread")

    def __init__(self, first: T, unread: Context) -> None:
        self.first = first
        self.unread: Context | None = unread
        self.children: dict[int, _Node[T]] = {}


class Suffixes(Generic[T]):
    """Values under (key, context), where the key holds the token that follows the context."""

    def __init__(self) -> None:
        self._roots: dict[Hashable, _Node[T]] = {}

    def closest(self, key: Hashable, context: Context) -> tuple[T | None, int]:
        """The first value added of those with the longest common suffix, and that length."""
        if key not in self._roots:
            return None, 0
        node, _, length = self._descend(key, context)
        return node.first, length

    def add(self, key: Hashable, context: Context, value: T) -> None:
        if key not in self._roots:
            self._roots[key] = _Node(value, context)
            return
        node, rest, _ = self._descend(key, context)
        if rest.parent:
            node.children[rest.token] = _Node(value, rest.parent)

    def _descend(self, key: Hashable, context: Context) -> tuple[_Node[T], Context, int]:
        node, length = self._roots[key], 1
        while context.parent:
            unread, node.unread = node.unread, None
            if unread and unread.parent:
                node.children[unread.token] = _Node(node.first, unread.parent)
            if context.token not in node.children:
                break
            node, context, length = node.children[context.token], context.parent, length + 1
        return node, context, length
