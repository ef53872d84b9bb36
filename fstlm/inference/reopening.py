"""Going back for what was merged or dropped just before the survivors met a surprise.

A hypothesis with a share of 0.0001 is most of the sum if the others then lose 15 nats more than it
does. So after such a loss the sweep goes back to the last positions, where shares now count more.
"""

import math

from fstlm.compiled.kernels import compiled
from fstlm.compiled.structs import NONE, Fields, Row, Table, layout, resize
from fstlm.inference.policy import (
    LOSS_FACTOR,
    REOPEN_DECAY,
    REOPEN_FACTOR,
    REOPEN_SYMBOLS,
    USUAL_LOSS,
    Policy,
    reopening_gain,
)


@layout
class PositionScore(Row):
    logprob: float  # of the target up to here
    dropped: float  # as shares of that
    merged: float
    boundary: float  # the log probability of that event here
    kept: int
    risk: float
    gain: float  # the gain with which the risk was computed
    surprise: float  # the nats that the last symbols, with this one, have cost beyond the usual


@layout
class Reopening(Fields):
    """The state of reopening in one sweep. Positions count from where the sweep began."""

    gains: Table[float]  # the least gain for each position
    earliest: int  # the earliest position that may still be reopened
    wanted: int  # the earliest that the last surprise has reopened


@compiled
def least_gain(r: Reopening, index: int) -> float:
    return r.gains[index] if index < len(r.gains) else 0.0


@compiled
def reopen(
    r: Reopening, policy: Policy, scores: Table[PositionScore], position: int, logprob: float
) -> bool:
    """Whether to go back, given the log probability of what follows the last of `scores`."""
    last = len(scores) - 1
    r.earliest, r.wanted, row = max(r.earliest, last - REOPEN_SYMBOLS), NONE, scores[last]
    if logprob == -math.inf:  # a search with no survivor starts again
        return False
    usual = max(USUAL_LOSS, LOSS_FACTOR * -row.logprob / max(position, 1))
    before = scores[last - 1].surprise if last else 0.0
    row.surprise = max(before + row.logprob - logprob - usual, 0.0)
    gain, index = reopening_gain(row.surprise), last
    while index >= r.earliest and gain > REOPEN_FACTOR:
        more = gain / scores[index].gain
        if more > REOPEN_FACTOR and more * scores[index].risk > REOPEN_FACTOR * policy.threshold:
            r.wanted = index
        gain, index = gain * REOPEN_DECAY, index - 1
    if r.wanted == NONE:
        return False
    resize(r.gains, max(len(r.gains), last + 1))
    for index in range(r.wanted, last + 1):  # so that what is reopened lasts until the surprise
        gain = reopening_gain(row.surprise) * math.pow(REOPEN_DECAY, last - index)
        r.gains[index] = max(r.gains[index], gain)
    return True
