"""A source's tokens, sorted by spelling, so that each node of their trie is a range."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property

from fstlm.strings import Label, Output, Unit


class Vocabulary:
    """Numbers the tokens in order of spelling. The end of the string comes last, as `eos`."""

    def __init__(self, names: Sequence[str], data: Sequence[bytes], unit: Unit) -> None:
        spellings: Sequence[Output] = data if unit == "byte" else [(name,) for name in names]
        self.unit: Unit = unit
        self.order = sorted(range(len(names)), key=spellings.__getitem__)  # token -> given index
        self.names = [names[index] for index in self.order]
        self.data = [data[index] for index in self.order]
        self.spellings = [spellings[index] for index in self.order]
        self.alphabet: set[Label] = set().union(*spellings)
        self.eos = len(names)

    @cached_property
    def _by_data(self) -> tuple[list[bytes], Sequence[int]]:
        """The tokens' bytes in sorted order, and the token of each."""
        if self.unit == "byte":
            return self.data, range(self.eos)
        order = sorted(range(self.eos), key=lambda token: (self.data[token], self.order[token]))
        return [self.data[token] for token in order], order

    @cached_property
    def is_unambiguous(self) -> bool:
        """Whether the start of a text is sure to have one tokenization, as with bytes or words."""
        spellings = self._by_data[0]
        firsts = {b"", *(data[:1] for data in spellings)}
        starts: list[bytes] = []  # the tokens that the current one starts with
        for data in spellings:
            starts = [start for start in starts if data.startswith(start)]
            if not data or any(data[len(x) : len(x) + 1] in firsts for x in starts):
                return False
            starts.append(data)
        return True

    def segment(self, data: bytes) -> list[int]:
        """Tokens for the longest prefix of `data` that can be spelled, trying long ones first."""
        spellings, order = self._by_data
        return [order[index] for index in _segment(spellings, data)[0]]

    def reach(self, data: bytes) -> int:
        """The length of the longest prefix of `data` that some tokens' bytes start with."""
        return _segment(self._by_data[0], data)[1]

    def spell(self, tokens: Iterable[int]) -> bytes:
        return b"".join(map(self.data.__getitem__, tokens))


def _segment(spellings: list[bytes], string: bytes) -> tuple[list[int], int]:
    previous: dict[int, tuple[int, int]] = {}  # offset -> (offset before, token between)
    stack = [0]
    reach = 0
    while stack and len(string) not in previous:
        start = stack.pop()
        index = 0
        for end in range(start + 1, len(string) + 1):
            piece = string[start:end]
            index = bisect_left(spellings, piece, index)
            if index == len(spellings) or not spellings[index].startswith(piece):
                break
            reach = max(reach, end)
            if spellings[index] == piece and end not in previous:
                previous[end] = start, index
                stack.append(end)
    tokens = []
    offset = max(previous, default=0)
    while offset:
        offset, token = previous[offset]
        tokens.append(token)
    return tokens[::-1], reach
