"""Where the marker goes among tokens, which stay as the tokenizer made them."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from fstlm.neural.model import IGNORE, Batch
from fstlm.sources.tokenizer import Tokenizer

# The numbers of `insert_markers`. A pattern also says where each ends.
NUMBER = re.compile(rb"(?:(?<![0-9A-Za-z)\]])[+-])?\d+(?:/\d+|(?:\.\d+)?(?:[eE][+-]?\d+)?)")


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
        """The first number that starts in each token, by the token's index."""
        data = [self._data.get(i, b"\n") for i in ids]  # a special token ends a number
        ends = list(accumulate(map(len, data)))
        found: dict[int, str] = {}
        for match in NUMBER.finditer(b"".join(data)):
            found.setdefault(bisect_right(ends, match.start()), match[0].decode())
        return found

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
