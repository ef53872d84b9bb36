"""Estimates of the memory that a MultiHashFormer takes."""

import torch

from fstlm.neural.memory import require_memory
from fstlm.neural.multihash.shape import Shape

_FLOAT = 4


def require_room(shape: Shape) -> None:
    """Raises `LimitError` if the weights alone would not fit."""
    require_memory(_FLOAT * shape.parameters, shape.parameters, "hold", "a smaller model")


def require_room_to_train(shape: Shape, tokens: int, device: torch.device) -> None:
    """Raises `LimitError` if a step would not fit. A GPU's memory is left to its allocator."""
    # Saving makes two more copies of the weights and of AdamW's two moments.
    require_memory(_FLOAT * 9 * shape.parameters, shape.parameters, "train", "a smaller model")
    if device.type == "cpu":
        layers = shape.layers * (14 * shape.width + 4 * shape.feed_forward)
        kept = layers + shape.hashes * (3 * shape.buckets + 4 * shape.width)  # for each token
        needed = _FLOAT * (4 * shape.parameters + tokens * kept)
        purpose = f"train on {tokens:,} tokens a step"
        require_memory(needed, shape.parameters, purpose, "fewer or shorter rows")
