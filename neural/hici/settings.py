"""The settings of a HiCI model, and its presets. `HiCI` describes them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

from fstlm.errors import Error, whole_number

FAMILIES = ("llama", "mistral", "qwen2", "qwen3")

_MOST_POSITIONS = 1 << 31

_CHOICES: dict[str, tuple[Any, ...]] = {
    "form": ("gated", "shifted", "cumulative", "whole"),
    "prefix": ("both", "local", "global", "none"),
    "positions": ("text", "segment"),
    "family": FAMILIES,
    "tied": (True, False),
    "attention_bias": (True, False),
    "mlp_bias": (True, False),
}


@dataclass(frozen=True, kw_only=True)
class Hierarchy:
    """The settings of the module, which can be chosen for any backbone."""

    segment: int = 32  # S
    form: str = "gated"
    prefix: str = "both"
    positions: str = "text"
    interpolation: float = 1.0
    local_slots: int = 8  # M
    global_slots: int = 4  # K
    bottleneck: int = 64  # d_b
    compressed: int = 32  # d_s
    slot_heads: int = 8
    lora_rank: int = 0


@dataclass(frozen=True, kw_only=True)
class Settings(Hierarchy):
    """All the settings. The backbone's have our own names, since transformers changes its names."""

    family: str = "llama"
    layers: int = 2
    width: int = 64
    heads: int = 4
    kv_heads: int = 4
    head_width: int = 16
    feed_forward: int = 192
    rows: int = 1  # of the embedding table
    window: int = 8192  # of the backbone alone, before interpolation
    tied: bool = True
    attention_bias: bool = False
    mlp_bias: bool = False
    norm_eps: float = 1e-5
    rope_base: float = 10_000.0
    rope_gain: float = 1.0
    frequencies: tuple[float, ...] = ()  # a pretrained model's own, in place of `rope_base`
    ends: tuple[int, ...] = ()  # ids that end a text, besides the tokenizer's

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if name in _CHOICES:
                if type(value) is not field.type or value not in _CHOICES[name]:
                    choices = ", ".join(map(repr, _CHOICES[name]))
                    raise Error(f"{name}={value!r:.60} must be one of {choices}")
            elif field.type is int:
                value = whole_number(name, value, least=int(name != "lora_rank"))
            elif field.type is float:
                value = _positive(name, value)
            elif not isinstance(value, list | tuple):
                raise Error(f"{name}={value!r:.60} must be a list of numbers")
            elif name == "ends":
                value = tuple(whole_number(name, x, least=0) for x in value)
            else:
                value = tuple(_positive(name, x) for x in value)
            object.__setattr__(self, name, value)
        for whole, part in ("bottleneck", "slot_heads"), ("heads", "kv_heads"):
            if getattr(self, whole) % getattr(self, part):
                raise Error(
                    f"{whole}={getattr(self, whole)} must be a multiple of "
                    f"{part}={getattr(self, part)}"
                )
        if self.width % self.heads:
            raise Error(f"width={self.width} must be a multiple of heads={self.heads}")
        if self.head_width % 2 or len(self.frequencies) not in (0, self.head_width // 2):
            raise Error(f"head_width={self.head_width} must be even: a pair for each frequency")
        if self.segment > _MOST_POSITIONS:
            raise Error(f"segment={self.segment!r:.60} must be at most {_MOST_POSITIONS:,}")
        if self.interpolation < 1:
            raise Error(f"interpolation={self.interpolation} must be at least 1")

    @property
    def slots(self) -> int:
        """The number of slots in a segment's prefix."""
        local, overall = self.local_slots, self.global_slots
        return {"both": local + overall, "local": local, "global": overall, "none": 0}[self.prefix]

    @property
    def earlier_tokens(self) -> int:
        """The number of earlier tokens that a segment sees: the first, and the previous segment."""
        return 1 + self.segment if self.form == "gated" else 0

    @property
    def leaks(self) -> bool:
        """Whether a token sees summaries of later tokens."""
        return self.form in ("cumulative", "whole") and self.prefix != "none"


def _llama2(layers: int, width: int, feed_forward: int) -> dict[str, Any]:
    heads = width // 128
    return {
        **{"layers": layers, "width": width, "feed_forward": feed_forward, "tied": False},
        **{"heads": heads, "kv_heads": heads, "segment": 2048},
    }


def module_sizes(width: int) -> dict[str, Any]:
    """Returns the module's sizes: the paper's at a width of 4,096, and in proportion at others."""
    heads = max(width // 512, 8)
    return {
        "bottleneck": max(width // 8 // heads, 8) * heads,
        "compressed": max(width // 32, 32),
        "slot_heads": heads,
    }


PRESETS: dict[str, dict[str, Any]] = {
    "tiny": {"positions": "segment"},  # so that the shifted form works on long texts
    "llama2-7b": _llama2(32, 4096, 11008),
    "llama2-13b": _llama2(40, 5120, 13824),
}


def preset_settings(preset: str, rows: int, changes: Mapping[str, Any]) -> Settings:
    if not isinstance(preset, str) or preset not in PRESETS:
        raise Error(f"preset={preset!r:.60} must be one of {', '.join(map(repr, PRESETS))}")
    require_known(changes, Settings, "HiCI has no setting")
    chosen = {"rows": rows, **PRESETS[preset], **changes}
    if "heads" in changes:
        chosen["kv_heads"] = changes.get("kv_heads", changes["heads"])
    width, heads = (
        whole_number(name, chosen.get(name, getattr(Settings, name)), least=1)
        for name in ("width", "heads")
    )
    following: dict[str, Any] = {
        "head_width": 2 * -(-width // (2 * heads)),
        "feed_forward": 3 * width,
    }
    return Settings(**following | module_sizes(width) | chosen)


def require_known(changes: Mapping[str, Any], kind: type[Hierarchy], message: str) -> None:
    names = [field.name for field in fields(kind)]
    if unknown := changes.keys() - names:
        raise Error(f"{message} {min(unknown)!r:.60}; choose from {', '.join(names)}")


def _positive(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise Error(f"{name}={value!r:.60} must be a positive number")
    return float(value)
