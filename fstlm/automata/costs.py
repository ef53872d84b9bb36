"""Weights as integers. Sums of floats would tie, or fail to, by the order of their terms."""

from typing import Final

from fstlm.errors import Error

SCALE: Final = 1_000_000


def to_cost(weight: float) -> int:
    """In millionths."""
    try:
        return round(weight * SCALE)
    except (OverflowError, ValueError):
        raise Error(f"the transducer has the weight {weight}; give it finite weights") from None


def to_weight(cost: int) -> float:
    return cost / SCALE
