"""Changes that turn a raw text into the form that a source writes."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from fstlm.strings import common_prefix

_GAP = re.compile(b" +")
_NOT_SPACES = re.compile(b"[^ ]+")


class Edit(NamedTuple):
    """Replaces the bytes from `start` to `end`. Edits come in order, and do not overlap."""

    start: int
    end: int
    new: bytes


def edited(data: bytes, edits: Sequence[Edit]) -> bytes:
    parts, done = [], 0
    for start, end, new in edits:
        parts += [data[done:start], new]
        done = end
    return b"".join([*parts, data[done:]])


def moved(offsets: Iterable[int], edits: Sequence[Edit]) -> list[int]:
    """Returns where each offset is after the edits. One inside an edit moves to its end."""
    starts = [edit.start for edit in edits]
    gains = list(accumulate((len(new) - end + start for start, end, new in edits), initial=0))
    counts = ((at, bisect_left(starts, at)) for at in offsets)
    return [max(at, edits[count - 1].end if count else 0) + gains[count] for at, count in counts]


def respacing(typed: bytes, model: bytes) -> list[Edit]:
    """Returns edits that give `typed` the spaces of `model`, as far as their other bytes agree.

    Case may differ, since an uncased model is often followed by a grammar that lowercases.
    """
    typed, model = b"^%s$" % typed, b"^%s$" % model  # so the edges are between characters too
    agreed = len(common_prefix(*(x.replace(b" ", b"").lower() for x in (typed, model))))
    wanted = _gaps(model)
    places = sorted(wanted, reverse=True)
    edits, count = [], 0  # of the bytes so far that are no space
    last = None
    for run in _NOT_SPACES.finditer(typed):
        if last and count < agreed and run.start() - last.end() != len(wanted.get(count, b"")):
            edits.append(Edit(last.end(), run.start(), wanted.get(count, b"")))
        while places and places[-1] < min(count + len(run[0]), agreed):
            if (place := places.pop()) > count:
                at = run.start() + place - count
                edits.append(Edit(at, at, wanted[place]))
        count, last = count + len(run[0]), run
    return [Edit(start - 1, end - 1, new) for start, end, new in edits]


def _gaps(data: bytes) -> dict[int, bytes]:
    """Maps the number of other bytes before each run of spaces to that run."""
    gaps, spaces = {}, 0
    for gap in _GAP.finditer(data):
        gaps[gap.start() - spaces] = gap[0]
        spaces += len(gap[0])
    return gaps
