"""Whether a model and its training fit, worked out first: Linux kills a process that does not."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from fstlm.errors import LimitError
from fstlm.neural.hici.settings import Settings

RECOMPUTE_BYTES = 2 << 30  # past this, activations are computed again for the gradient


def count_parameters(settings: Settings) -> tuple[int, int]:
    """All of them, and those that train, but for biases and norms."""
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


def require_room_for_weights(settings: Settings) -> None:
    total, _ = count_parameters(settings)
    device = torch.get_default_device()
    _require(4 * total, device, f"a model of {total:,} parameters", "choose a smaller one")


def require_room_to_save(settings: Settings) -> None:
    """A run's folder holds Adam's two moments too, and writing it makes two copies of all."""
    total, trained = count_parameters(settings)
    what = f"training a model of {total:,} parameters"
    _require(3 * (4 * total + 8 * trained), torch.device("cpu"), what, "choose a smaller one")


def require_room_for_step(settings: Settings, rows: int, length: int, device: torch.device) -> None:
    """Besides the weights."""
    state = 12 * count_parameters(settings)[1]  # the gradient and Adam's two moments
    _require(state, device, "the optimiser", "choose a smaller model")
    size = min(settings.segment, length)
    tokens = rows * -(-length // size) * size
    layer = _layer_bytes(settings, tokens)
    kept = 4 * tokens * settings.width if recomputes(settings, tokens) else layer
    masks = 6 * tokens * (size + settings.slots) if settings.slots else 0
    needed = state + settings.layers * kept + 2 * layer + masks + 16 * tokens * settings.rows
    what = f"a step on {rows:,} rows of {length:,} tokens"
    _require(needed, device, what, "use fewer or shorter rows")


def _layer_bytes(settings: Settings, tokens: int) -> int:
    """Roughly what one layer keeps for the gradient."""
    inner = 2 * settings.bottleneck
    slot = 6 * settings.width + 3 * inner
    slots = (settings.local_slots + settings.global_slots + 10) * slot // settings.segment
    return 4 * tokens * (14 * settings.width + 4 * settings.feed_forward + inner + slots)


def _require(needed: int, device: torch.device, what: str, advice: str) -> None:
    free = free_bytes(device)
    if free is not None and needed > free:
        raise LimitError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {device} has "
            f"{free / 1e9:,.1f} GB free; {advice}, or use a larger machine"
        )


def free_bytes(device: torch.device) -> int | None:
    """None for a device that says so itself when it is full."""
    if device.type != "cpu":
        return None
    free = int(psutil.virtual_memory().available)
    for limit in "memory.max", "memory/memory.limit_in_bytes":  # of a container
        with suppress(OSError, ValueError):
            most = int(Path("/sys/fs/cgroup", limit).read_text())
            free = min(free, max(most - psutil.Process().memory_info().rss, 0))
    return free
