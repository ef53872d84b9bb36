"""Refusing a model that cannot fit in memory, before Linux kills the process for using too much."""

from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from fstlm.errors import LimitError

_LIBRARIES = 1 << 29
_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def require_memory(needed: int, parameters: int, purpose: str, way_out: str) -> None:
    """Raises `LimitError` unless `needed` bytes, all that the model holds at once, will fit."""
    needed += _LIBRARIES
    if needed > (total := total_memory()):
        raise LimitError(
            f"a model of {parameters:,} parameters takes about {needed // 10**9 + 1:,} GB of "
            f"memory to {purpose}, and there are {total / 1e9:.1f} GB; use {way_out}"
        )


@cache
def total_memory() -> int:
    """Returns the machine's memory in bytes, or the lower limit of a container or cluster job."""
    limits = [int(psutil.virtual_memory().total)]
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            for part in group, *group.parents:
                for path in part / "memory.max", "memory" / part / "memory.limit_in_bytes":
                    with suppress(OSError, ValueError):  # no such file, or "max"
                        limits.append(int((_GROUPS / path).read_text()))
    return min(limits)
