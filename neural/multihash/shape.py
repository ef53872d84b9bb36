"""The sizes of a model, and the paper's by name."""

from dataclasses import dataclass, fields
from typing import Literal

from fstlm.errors import Error, whole_number

_BACKBONES = {
    "100m": {"layers": 12, "width": 768, "feed_forward": 2560, "heads": 12, "kv_heads": 2},
    "1b": {"layers": 20, "width": 2048, "feed_forward": 6144, "heads": 16, "kv_heads": 8},
    "3b": {"layers": 36, "width": 2048, "feed_forward": 11008, "heads": 16, "kv_heads": 2},
}
_TABLES = {"h4b16k": {"hashes": 4, "buckets": 16384}, "h3b10k": {"hashes": 3, "buckets": 10624}}
_PRESETS = {
    f"{size}-{name}": {**backbone, **table, "length": 2048}
    for size, backbone in _BACKBONES.items()
    for name, table in _TABLES.items()
}
_MAX_HASHES = 64


@dataclass(frozen=True, kw_only=True)
class Shape:
    """All that decides a model's parameters. The vocabulary is no part of it."""

    hashes: int = 3
    buckets: int = 256  # for each hash
    layers: int = 2
    width: int = 96
    feed_forward: int = 256
    heads: int = 4
    kv_heads: int = 2
    bottleneck: int = 64  # of the gate and the mixers
    length: int = 128  # the tokens that the model sees at once, BOS included
    tied: bool = True  # whether the output heads are the input table
    form: Literal["chain", "published"] = "chain"  # ours, or the paper's

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.type is int):
            least = 2 if name in ("buckets", "length") else 1
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least=least))
        if not isinstance(self.tied, bool):
            raise Error(f"tied={self.tied!r:.60} must be True or False")
        if self.form not in ("chain", "published"):
            raise Error(f"form={self.form!r:.60} must be 'chain' or 'published'")
        if self.hashes > _MAX_HASHES:
            raise Error(f"hashes={self.hashes} is too many; give at most {_MAX_HASHES}")
        if self.width % (2 * self.heads):  # rotary positions turn a head's features in pairs
            raise Error(f"width={self.width} must be a multiple of twice heads={self.heads}")
        if self.heads % self.kv_heads:
            raise Error(f"heads={self.heads} must be a multiple of kv_heads={self.kv_heads}")

    @classmethod
    def preset(cls, name: str) -> "Shape":
        """The sizes of one of the paper's, such as "100m-h4b16k"."""
        if not isinstance(name, str) or name.lower() not in _PRESETS:
            raise Error(f"there is no preset {name!r:.60}; choose from {', '.join(_PRESETS)}")
        return cls(**_PRESETS[name.lower()], tied=True, form="chain")

    @property
    def parameters(self) -> int:
        """How many a model of this shape has."""
        d, r, head = self.width, self.bottleneck, self.width // self.heads
        layer = 2 * d * (d + self.kv_heads * head) + 3 * d * self.feed_forward + 2 * (d + head)
        tables = self.hashes * self.buckets * d * (1 if self.tied else 2)
        gate, adapter, mixer = r * d + 2 * r + 1, d * d + d, 3 * r * d + r + d
        return self.layers * layer + d + tables + gate + adapter + (self.hashes - 1) * mixer
