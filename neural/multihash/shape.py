"""The sizes of a model, and the paper's sizes as presets."""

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
    """The sizes and the form of a `MultiHashFormer`. They do not include the vocabulary.

    An attention head is `width / heads` wide, and the rotary base is 10,000. Both choices are ours.

    Attributes:
        hashes: H, the number of hash functions, which is at most 64.
        buckets: B, the number of buckets of each hash function.
        layers: The number of layers in the backbone.
        width: The width of the embeddings and hidden states. It is a multiple of twice `heads`.
        feed_forward: The width inside a feed-forward layer.
        heads: The number of attention heads in a layer. It is a multiple of `kv_heads`.
        kv_heads: The number of key and value heads in a layer.
        bottleneck: The hidden width of the encoder's gate, and of the mixers that update the
            decoder's state.
        length: The tokens in a training row and in the source's window, including BOS.
        tied: Whether the decoder's heads share their weights with the bucket embeddings.
        form: `"chain"`, which is ours, or `"published"`. `MultiHashFormer` describes both.
    """

    hashes: int = 3
    buckets: int = 256
    layers: int = 2
    width: int = 96
    feed_forward: int = 256
    heads: int = 4
    kv_heads: int = 2
    bottleneck: int = 64
    length: int = 128
    tied: bool = True
    form: Literal["chain", "published"] = "chain"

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
        """Returns the sizes of one of the paper's models, such as `"100m-h4b16k"`.

        A name joins a backbone and a hash table with a hyphen:

        - The backbone `100m` has 12 layers of width 768, `1b` has 20 of width 2,048, and `3b` has
          36 of width 2,048.
        - The table `h4b16k` has 4 hashes of 16,384 buckets, and `h3b10k` has 3 of 10,624.

        The `length` of 2,048 and the chain form are our choices. Use `dataclasses.replace` to
        change a field.
        """
        if not isinstance(name, str) or name.lower() not in _PRESETS:
            raise Error(f"there is no preset {name!r:.60}; choose from {', '.join(_PRESETS)}")
        return cls(**_PRESETS[name.lower()], tied=True, form="chain")

    @property
    def parameters(self) -> int:
        """The number of parameters of a model of this shape, counted without building it."""
        d, r, head = self.width, self.bottleneck, self.width // self.heads
        layer = 2 * d * (d + self.kv_heads * head) + 3 * d * self.feed_forward + 2 * (d + head)
        tables = self.hashes * self.buckets * d * (1 if self.tied else 2)
        gate, adapter, mixer = r * d + 2 * r + 1, d * d + d, 3 * r * d + r + d
        return self.layers * layer + d + tables + gate + adapter + (self.hashes - 1) * mixer
