"""Weights as integer costs. With floats, a tie would depend on the order of the additions."""

from typing import Final

from fstlm.errors import Error

SCALE: Final = 1_000_000


def to_cost(weight: float) -> int:
    """Converts a weight to a whole number of millionths."""
    try:
        return round(weight * SCALE)
    except (OverflowError, ValueError):
        raise Error(f"the transducer has the weight {weight}; give it finite weights") from None


def to_weight(cost: int) -> float:
    return cost / SCALE
