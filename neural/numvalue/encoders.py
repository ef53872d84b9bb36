"""The encoders f(x), which turn a number into the embedding of its marker."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from decimal import MAX_EMAX, ROUND_DOWN, Context, Decimal
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from fstlm.errors import Error

_PLACES = 8  # of a fraction's decimal expansion
_MAX_EXPONENT = 1e6
_MAX_HIDDEN = 256
_FEATURES = 4
_BLANK = ":"  # follows 9 in ASCII


class Value(NamedTuple):
    negative: bool
    integer: str  # with no leading zeros
    decimals: str  # with no trailing zeros
    exponent: float

    def features(self) -> list[float]:
        counts = math.log1p(len(self.integer)), math.log1p(len(self.decimals))
        return [float(self.negative), *counts, math.asinh(self.exponent)]


def read_value(number: str, places: int = _PLACES) -> Value:
    """Parses a number. A fraction is divided out, and has no digits if its denominator is zero."""
    digits, _, exponent = number.lstrip("+-").lower().partition("e")
    if "/" in digits:
        above, below = map(Decimal, digits.split("/"))
        if not below:
            return Value(False, "", "", 0.0)
        context = Context(len(digits) + places, ROUND_DOWN, Emax=MAX_EMAX)
        integer, _, decimals = f"{context.divide(above, below):f}".partition(".")
        decimals = decimals[:places]
    else:
        integer, _, decimals = digits.partition(".")
    power = min(max(float(exponent or 0), -_MAX_EXPONENT), _MAX_EXPONENT)
    return Value(number[0] == "-", integer.lstrip("0") or "0", decimals.rstrip("0"), power)


class Encoder(nn.Module, ABC):
    def __init__(self, width: int, summary: int) -> None:
        super().__init__()
        self.output = nn.Linear(summary, width)

    @abstractmethod
    def forward(self, numbers: Sequence[str]) -> torch.Tensor:
        """Returns a row for each number. There must be at least one."""

    def too_long(self, text: str) -> str | None:
        """Returns the first run of digits in the text that is too long to encode, or None."""
        return None

    def check(self, text: str) -> None:
        """Raises `Error` if the text has a run of digits that is too long to encode."""

    def _features(self, values: Sequence[Value]) -> torch.Tensor:
        return self.output.weight.new_tensor([value.features() for value in values])

    def _one_hot(self, parts: Sequence[str]) -> torch.Tensor:
        """Encodes parts of one length as (parts, places, 10). A blank is all zeros."""
        codes = np.frombuffer("".join(parts).encode(), np.uint8).reshape(len(parts), -1, 1)
        return torch.from_numpy(codes == np.arange(10) + ord("0")).to(self.output.weight)


class MLPEncoder(Encoder):
    """A fixed grid of `digits` places on each side of the point."""

    def __init__(self, width: int, digits: int) -> None:
        super().__init__(width, min(width, _MAX_HIDDEN))
        self.hidden = nn.Linear(20 * digits + _FEATURES, self.output.in_features)
        self._digits = digits
        # The usual weights suit dense inputs, and would leave all numbers nearly alike at first.
        nn.init.normal_(self.hidden.weight[:, :-_FEATURES], std=0.5)

    def too_long(self, text: str) -> str | None:
        # Zeros count too, so that a number that passes still does when a row's edge cuts it.
        return next((run for run in re.findall("[0-9]+", text) if len(run) > self._digits), None)

    def check(self, text: str) -> None:
        if run := self.too_long(text):
            shown = run if len(run) <= 40 else f"{run[:40]}..."
            raise Error(
                f"{shown} has {len(run):,} digits, and the MLP encoder takes {self._digits} in "
                "each part of a number; train with the GRU encoder, or with a larger max_digits"
            )

    def forward(self, numbers: Sequence[str]) -> torch.Tensor:
        self.check(" ".join(numbers))
        size = self._digits
        values = [read_value(number, min(size, _PLACES)) for number in numbers]
        grid = [x.integer.rjust(size, _BLANK) + x.decimals.ljust(size, _BLANK) for x in values]
        inputs = torch.cat([self._one_hot(grid).flatten(1), self._features(values)], 1)
        vectors: torch.Tensor = self.output(nn.functional.gelu(self.hidden(inputs)))
        return vectors


class GRUEncoder(Encoder):
    """A GRU for each side of the point. Both read towards it, and so end at a known place."""

    def __init__(self, width: int) -> None:
        hidden = min(width // 2 + 1, _MAX_HIDDEN)
        super().__init__(width, 2 * hidden + _FEATURES)
        self.integer = nn.GRU(10, hidden, batch_first=True)
        self.decimals = nn.GRU(10, hidden, batch_first=True)
        for gru in self.integer, self.decimals:  # as for embeddings, since a digit is one-hot
            nn.init.normal_(gru.get_parameter("weight_ih_l0"))

    def forward(self, numbers: Sequence[str]) -> torch.Tensor:
        values = list(map(read_value, numbers))
        parts = [
            self._read(self.integer, [value.integer for value in values]),
            self._read(self.decimals, [value.decimals[::-1] for value in values]),
            self._features(values),
        ]
        vectors: torch.Tensor = self.output(torch.cat(parts, 1))
        return vectors

    def _read(self, gru: nn.GRU, parts: list[str]) -> torch.Tensor:
        """Returns the state after each part's last digit, and zeros for an empty part."""
        longest = max(1, *map(len, parts))
        states = gru(self._one_hot([part.ljust(longest, _BLANK) for part in parts]))[0]
        states = nn.functional.pad(states, (0, 0, 1, 0))  # parts, 1 + places, hidden
        return states[list(range(len(parts))), list(map(len, parts))]
