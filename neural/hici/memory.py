"""Estimates of the memory that a HiCI model takes."""

import torch

from fstlm.neural.hici.settings import Settings
from fstlm.neural.memory import require_memory

RECOMPUTE_BYTES = 2 << 30  # past this, activations are computed again for the gradient


def count_parameters(settings: Settings) -> tuple[int, int]:
    """Counts all the parameters, and those that train. Biases and norms are left out."""
    d, inner, narrow = settings.width, settings.bottleneck, settings.compressed
    projected = 2 * (settings.heads + settings.kv_heads) * settings.head_width
    local = d * (4 * inner + settings.local_slots)
    overall = (d + inner) * narrow + inner * (4 * inner + settings.global_slots + d)
    module = {"none": 0, "local": local}.get(settings.prefix, local + overall)
    added = settings.layers * (module + settings.lora_rank * (projected + 4 * d))
    table = settings.rows * d
    blocks = settings.layers * d * (projected + 3 * settings.feed_forward)
    total = blocks + table * (2 - settings.tied) + added
    return total, table + added if settings.lora_rank else total


def recomputes(settings: Settings, tokens: int) -> bool:
    return settings.layers * _layer_bytes(settings, tokens) > RECOMPUTE_BYTES


def require_room(settings: Settings) -> None:
    """Raises `LimitError` if the weights alone would not fit."""
    total, _ = count_parameters(settings)
    if torch.get_default_device().type == "cpu":
        require_memory(4 * total, total, "hold", "a smaller model")


def require_room_to_train(settings: Settings, rows: int, length: int, device: torch.device) -> None:
    """Raises `LimitError` if a step would not fit. A GPU's memory is left to its allocator."""
    total, trained = count_parameters(settings)
    # Saving makes two more copies of the weights and of AdamW's two moments.
    require_memory(3 * (4 * total + 8 * trained), total, "train", "a smaller model")
    if device.type != "cpu":
        return
    state = 4 * total + 12 * trained  # with the gradient and the moments
    size = min(settings.segment, length)
    tokens = rows * -(-length // size) * size
    layer = _layer_bytes(settings, tokens)
    kept = 4 * tokens * settings.width if recomputes(settings, tokens) else layer
    before = 1 + size if settings.form == "gated" else settings.slots
    masks = 6 * tokens * (size + before) if before else 0
    needed = state + settings.layers * kept + 2 * layer + masks + 16 * tokens * settings.rows
    purpose = f"train on {rows:,} rows of {length:,} tokens"
    require_memory(needed, total, purpose, "fewer or shorter rows")


def _layer_bytes(settings: Settings, tokens: int) -> int:
    """Estimates the memory that one layer keeps for the gradient."""
    inner = 2 * settings.bottleneck
    slot = 6 * settings.width + 3 * inner
    slots = (settings.local_slots + settings.global_slots + 10) * slot // settings.segment
    widths = 20 if settings.form == "gated" else 14  # the earlier tokens' entries are copies
    return 4 * tokens * (widths * settings.width + 4 * settings.feed_forward + inner + slots)
