"""Stop strings, matched on bytes."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import StoppingCriteria

from fstlm.errors import Error
from fstlm.strings import encode


class StopStrings(StoppingCriteria):
    """Stops a row when its bytes end with a stop string.

    The criterion in transformers decodes each token alone, which loses every character but ASCII.

    Args:
        spellings: The bytes that each id writes.
    """

    def __init__(self, stops: Any, spellings: Sequence[bytes]) -> None:
        listed = [stops] if isinstance(stops, str) else list(stops)
        if not all(isinstance(stop, str) and stop for stop in listed):
            raise Error(f"stop_strings={stops!r:.60} must be strings that are not empty")
        self._stops, self._spellings = list(map(encode, listed)), spellings
        self._longest = max(map(len, self._stops), default=0)

    def __call__(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> Any:
        return torch.tensor(list(map(self._ends, input_ids.tolist())), device=input_ids.device)

    def _ends(self, row: list[int]) -> bool:
        """Whether the row's last token completes a stop string."""
        last, before = self._spellings[row[-1]], b""
        for index in reversed(row[:-1]):
            if len(before) >= self._longest:
                break
            before = self._spellings[index] + before
        return any(
            (before + last).find(stop, max(len(before) - len(stop) + 1, 0)) >= 0
            for stop in self._stops
        )
