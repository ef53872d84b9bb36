"""Where the marker goes among tokens, which stay as the tokenizer made them."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from fstlm.neural.model import IGNORE, Batch
from fstlm.sources.tokenizer import Tokenizer

# It matches the numbers that `insert_markers` marks, and also shows where each ends.
NUMBER = re.compile(rb"(?:(?<![0-9A-Za-z)\]])[+-])?\d+(?:/\d+|(?:\.\d+)?(?:[eE][+-]?\d+)?)")
_IN_NUMBERS = frozenset(b"0123456789+-./eE")


class Marked(NamedTuple):
    """A batch with its markers. A marker is a target if the token after it is."""

    ids: torch.Tensor  # rows, positions
    targets: torch.Tensor
    columns: torch.Tensor  # for each target, its place in the plain batch
    numbers: list[str]  # one for each marker, row by row


class Marking:
    """The marker comes before the token in which a number starts, so before GPT-2's ` 12`."""

    def __init__(self, tokenizer: Tokenizer, marker: int) -> None:
        self._marker = marker
        self._data = dict(zip(tokenizer.ids, tokenizer.vocabulary.data, strict=True))

    def numbers(self, ids: Sequence[int]) -> dict[int, str]:
        """Returns each marker's number, by the index of the token that follows the marker.

        If two numbers start in one token, only the first is marked.
        """
        data = list(map(self._spelled, ids))
        ends = list(accumulate(map(len, data)))
        found: dict[int, str] = {}
        for match in NUMBER.finditer(b"".join(data)):
            found.setdefault(bisect_right(ends, match.start()), match[0].decode())
        return found

    def _spelled(self, token: int) -> bytes:
        return self._data.get(token, b"\n")  # a special token ends a number

    def batch(self, batch: Batch) -> Marked:
        rows, numbers = [], list[str]()
        for ids, targets in zip(batch.ids.tolist(), batch.targets.tolist(), strict=True):
            length = max((k + 1 for k, i in enumerate(targets) if i != IGNORE), default=1)
            given = next((k for k, i in enumerate(targets) if i != IGNORE), 0)
            tokens = [*ids[1:length], targets[length - 1]]
            # A prompt is read alone, or the value of its last number could hold scored digits.
            found = self.numbers(tokens[:given])
            found |= {k: number for k, number in self.numbers(tokens).items() if k >= given}
            numbers += found.values()
            row = []
            for k in range(length):
                if k in found:
                    row.append((ids[k], IGNORE if targets[k] == IGNORE else self._marker, k))
                row.append((self._marker if k in found else ids[k], targets[k], k))
            rows.append(row)
        width = max(map(len, rows))
        padded = [row + [(row[0][0], IGNORE, 0)] * (width - len(row)) for row in rows]
        table = torch.from_numpy(np.array(padded, np.int64)).to(batch.ids.device)
        return Marked(table[..., 0], table[..., 1], table[..., 2], numbers)


class ClosingMarking(Marking):
    """The marker comes after the token in which a number ends, so its value reveals nothing.

    A number that is `too_long` for the encoder gets none.
    """

    def __init__(
        self, tokenizer: Tokenizer, marker: int, too_long: Callable[[str], object]
    ) -> None:
        super().__init__(tokenizer, marker)
        self._too_long = too_long

    def numbers(self, ids: Sequence[int]) -> dict[int, str]:
        """A number in the last token gets no marker, since it may go on."""
        data = list(map(self._spelled, ids))
        ends = list(accumulate(map(len, data)))
        found: dict[int, str] = {}
        for match in NUMBER.finditer(b"".join(data)):
            # A marker carries the last number before it, which must be finished.
            found.pop(bisect_right(ends, match.start()) + 1, None)
            found[bisect_right(ends, match.end() - 1) + 1] = match[0].decode()
        return {k: x for k, x in found.items() if k < len(ids) and not self._too_long(x)}

    def last_number(self, backwards: Iterator[int]) -> str | None:
        """Returns the number of a marker after these reversed ids, or None if none is allowed."""
        data = [self._spelled(next(backwards))]
        if not NUMBER.search(data[0]):
            return None
        for token in backwards:
            data.append(b"" if token == self._marker else self._spelled(token))
            if not _IN_NUMBERS.issuperset(data[-1]):  # nothing before it can change the number
                break
        number: str = NUMBER.findall(b"".join(reversed(data)))[-1].decode()
        return None if self._too_long(number) else number
