"""Refusing a model that cannot fit: Linux grants any memory, and kills the process that uses it."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from fstlm.errors import LimitError
from fstlm.neural.multihash.shape import Shape

_FLOAT = 4
_LIBRARIES = 1 << 29


def require_room(shape: Shape) -> None:
    """For the weights alone."""
    _require(shape, _FLOAT * shape.parameters, "hold", "a smaller model")


def require_room_to_train(shape: Shape, tokens: int, device: torch.device) -> None:
    """With `tokens` in a step. A GPU's allocator reports its own lack of room."""
    # Saving makes two more copies of the weights and of AdamW's two moments.
    _require(shape, _FLOAT * 9 * shape.parameters, "train", "a smaller model")
    if device.type == "cpu":
        layers = shape.layers * (14 * shape.width + 4 * shape.feed_forward)
        kept = layers + shape.hashes * (3 * shape.buckets + 4 * shape.width)  # for each token
        needed = _FLOAT * (4 * shape.parameters + tokens * kept)
        _require(shape, needed, f"train on {tokens:,} tokens a step", "fewer or shorter rows")


def _require(shape: Shape, needed: int, purpose: str, way_out: str) -> None:
    needed += _LIBRARIES
    if (total := total_memory()) is not None and needed > total:
        raise LimitError(
            f"a model of {shape.parameters:,} parameters takes about {needed // 10**9 + 1:,} GB "
            f"of memory to {purpose}, and there are {total / 1e9:.1f} GB; use {way_out}"
        )


@cache
def total_memory() -> int | None:
    """The machine's bytes, or the lower limit of a container or a cluster's job."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            for part in group, *group.parents:
                for path in part / "memory.max", "memory" / part / "memory.limit_in_bytes":
                    with suppress(OSError, ValueError):  # no such file, or "max"
                        limits.append(int(Path("/sys/fs/cgroup", path).read_text()))
    return min(limits, default=None)
