"""Reading from a model's configuration how it treats long texts, which no short trial can show."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fstlm.errors import Error
from fstlm.sources.source import MAX_WINDOW

_POSITIONS = (
    "max_position_embeddings",
    "max_decoder_position_embeddings",
    "max_target_positions",
    "max_seq_len",
    "seq_length",
)
# Attention is full up to this many keys, and beyond that limited in a way that a tree cannot copy.
_SPANS = ("sliding_window_size", "attention_window_size", "attention_chunk_size")
# Each counts keys by their place in the cache, where other branches or padding would be.
_BY_SLOT = ("keep_window_size", "index_topk", "attn_temperature_tuning")
_TREE_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "global", "local"}
_TRIAL_WINDOW = 3


def require_unmasked(name: str, config: Any) -> None:
    """Refuses a masked model. transformers would load it as causal, and let it see the future."""
    masked = any(kind.endswith("ForMaskedLM") for kind in config.architectures or ())
    if masked and not getattr(config, "is_decoder", False):
        raise not_causal(name)


def not_causal(name: str) -> Error:
    return Error(
        f"{name!r} looks at later tokens, as a masked language model does, and so gives no "
        "probability to a text; use a causal or an encoder-decoder model"
    )


class Architecture:
    """What a model's configuration allows. Lengths count the decoder's ids, from BOS on.

    Attributes:
        positions: The greatest length that the model takes.
        fits_tree: Whether a tree mask can be right at every length.
        fits_states: Whether branching from the model's own cache can be right at every length.
        counts_keys: Whether padding before a text would change its result.
        may_ignore_window: Whether no layer has its own copy of the sliding window's size, which a
            trial could not shrink.
        switches: The lengths past which every position is treated differently.
        shortest_step: The least length from which the model's own cache can continue.
        virtual: How many tokens of its own a prompt-learning adapter puts first.
    """

    def __init__(self, model: Any, base: Any) -> None:
        config = getattr(base.config, "text_config", None) or base.config
        if base.config.is_encoder_decoder:
            config = getattr(config, "decoder", None) or config
        adapters = getattr(model, "peft_config", {}).values()
        self.virtual: int = max(
            (getattr(x, "num_virtual_tokens", 0) or 0 for x in adapters), default=0
        )
        # Such an adapter is activated by a phrase, which it looks for in the whole input.
        triggered = any(getattr(x, "alora_invocation_tokens", None) for x in adapters)
        # Past its window Doge keeps the best keys, and breaks ties by the input's length.
        self._shared_length = 0 if triggered else getattr(config, "keep_window_size", MAX_WINDOW)
        self.layers: int | None = getattr(config, "num_hidden_layers", None)
        # In transformers 4, Mamba's cache misplaces tokens until its convolution is full.
        self.shortest_step = max(_numbers(config, ("conv_kernel",)), default=1)

        declared = next(iter(_numbers(config, _POSITIONS)), MAX_WINDOW) - _position_offset(base)
        self.positions = min(declared, MAX_WINDOW) - self.virtual
        switches = {length - self.virtual for length in _rotary_switches(config)}
        self.switches = sorted(length for length in switches if length < self.positions)

        self._config, self.family = config, getattr(config, "model_type", "")
        if getattr(config, "alibi", False):
            self.family += " with ALiBi"
        self.needs_one_row = self.family == "mpt"  # its biases are the same for every row
        kinds = set(getattr(config, "layer_types", None) or getattr(config, "attention_layers", ()))
        self.mixes_windows = "sliding_attention" in kinds and len(kinds) > 1
        self.may_ignore_window = not any(
            "window" in name and isinstance(value, int) and value == self.window
            for module in (base.modules() if self.window else ())
            for name, value in vars(module).items()
        )
        self.counts_keys = any(getattr(config, name, None) for name in _BY_SLOT)
        is_steady = not self.virtual and self._shared_length >= self.positions
        self.fits_states = is_steady and not self.switches
        self.fits_tree = (
            is_steady
            and not (base.config.is_encoder_decoder or getattr(base, "_is_stateful", False))
            and not self.counts_keys
            and kinds <= _TREE_LAYERS
            and bool(_numbers(config, ("sliding_window",)) or "sliding_attention" not in kinds)
            and min(_numbers(config, _SPANS), default=MAX_WINDOW) >= self.positions
            and getattr(config, "_attn_implementation", None) in (None, "eager", "sdpa")
        )

    @property
    def window(self) -> int | None:
        """How many keys a sliding layer sees, if that can be fewer than all."""
        window = next(iter(_numbers(self._config, ("sliding_window",))), MAX_WINDOW)
        return window if window < self.positions else None

    @contextmanager
    def narrowed(self) -> Iterator[None]:
        """Shrinks the window, so that a short trial shows which layers slide, and how far."""
        window = self.window
        try:
            if window:
                self._config.sliding_window = min(window, _TRIAL_WINDOW)
            yield
        finally:
            if window:
                self._config.sliding_window = window

    def regime(self, length: int) -> Hashable:
        """Classifies a length. Inputs agree on their common prefix only within one class."""
        switched = sum(length > switch for switch in self.switches)
        return switched, max(length, self._shared_length)


def _numbers(config: Any, names: tuple[str, ...]) -> list[int]:
    values = (getattr(config, name, None) for name in names)
    return [value for value in values if isinstance(value, int) and value > 0]


def _position_offset(model: Any) -> int:
    """RoBERTa's family numbers its positions from after the padding token's id."""
    tables = (x for name, x in model.named_modules() if name.endswith("position_embeddings"))
    padding = next((getattr(table, "padding_idx", None) for table in tables), None)
    return 0 if padding is None else int(padding) + 1


def _rotary_switches(config: Any) -> list[int]:
    """Returns the lengths of input past which LongRoPE rotates every position differently.

    Dynamic scaling does too, but only past `max_position_embeddings`, which no input reaches.
    """
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    name = "original_max_position_embeddings"
    switches = []
    for part in (rope, *rope.values()):  # some have a set for each type of layer
        if isinstance(part, Mapping) and "long_factor" in part:
            switches += [int(x) for x in (part.get(name), getattr(config, name, None)) if x]
    return switches
