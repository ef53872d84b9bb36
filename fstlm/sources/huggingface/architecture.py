"""What a model's configuration says that no short trial can show: how it treats long texts."""

from collections.abc import Hashable, Mapping
from typing import Any

from fstlm.errors import Error

MAX_WINDOW = 8192  # bounds the cache for models that declare far more

_POSITIONS = (
    "max_position_embeddings",
    "max_decoder_position_embeddings",
    "max_target_positions",
    "max_seq_len",
    "seq_length",
)
# Each is a number of keys up to which attention is still full.
_SPANS = ("sliding_window", "sliding_window_size", "attention_window_size", "attention_chunk_size")
# Each counts keys by their place in the cache, where a tree puts other branches between them.
_BY_SLOT = ("alibi", "keep_window_size", "index_topk", "attn_temperature_tuning")
_TREE_LAYERS = {"full_attention", "sliding_attention", "global"}


def require_unmasked(name: str, config: Any) -> None:
    """transformers will load a masked model as a causal one, and let it see the future."""
    masked = any(kind.endswith("ForMaskedLM") for kind in config.architectures or ())
    if masked and not getattr(config, "is_decoder", False):
        raise not_causal(name)


def not_causal(name: str) -> Error:
    return Error(
        f"{name!r} looks at later tokens, as a masked language model does, and so gives no "
        "probability to a text; use a causal or an encoder-decoder model"
    )


class Architecture:
    """Lengths count the ids given to the decoder, from BOS on.

    Attributes:
        positions: The greatest length that the model takes.
        tree_length: The greatest at which a tree mask can be right; 0 if there is none.
        shortest_step: The least from which the model's own cache can go on.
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
        # Such an adapter comes on at a phrase, which it looks for in the whole input.
        triggered = any(getattr(x, "alora_invocation_tokens", None) for x in adapters)
        # Past its window Doge keeps the best keys, and breaks ties by the input's length.
        self._shared_length = 0 if triggered else getattr(config, "keep_window_size", MAX_WINDOW)
        self.layers: int | None = getattr(config, "num_hidden_layers", None)
        # In transformers 4, Mamba's cache misplaces tokens until its convolution is full.
        self.shortest_step = max(_numbers(config, ("conv_kernel",)), default=1)

        declared = next(iter(_numbers(config, _POSITIONS)), MAX_WINDOW) - _position_offset(base)
        self.positions = min(declared, MAX_WINDOW) - self.virtual
        self._switches = [length - self.virtual for length in _rotary_switches(config)]

        kinds = getattr(config, "layer_types", None) or getattr(config, "attention_layers", ())
        spans = _numbers(config, _SPANS) if getattr(config, "use_sliding_window", True) else []
        fits = (
            not (base.config.is_encoder_decoder or self.virtual or triggered)
            and not getattr(base, "_is_stateful", False)
            and not any(getattr(config, name, None) for name in _BY_SLOT)
            and set(kinds or ()) <= _TREE_LAYERS
            and (spans or "sliding_attention" not in (kinds or ()))
            and getattr(config, "_attn_implementation", None) in (None, "eager", "sdpa")
        )
        self.tree_length = min([self.positions, *spans, *self._switches]) if fits else 0

    def regime(self, length: int) -> Hashable:
        """Inputs agree on their common prefix only if their lengths have the same regime."""
        switched = sum(length > switch for switch in self._switches)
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
    """LongRoPE turns every position differently once the input passes a length.

    Dynamic scaling does too, but only past `max_position_embeddings`, which no input reaches.
    """
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    name = "original_max_position_embeddings"
    switches = []
    for part in (rope, *rope.values()):  # some have a set for each type of layer
        if isinstance(part, Mapping) and "long_factor" in part:
            switches += [int(x) for x in (part.get(name), getattr(config, name, None)) if x]
    return switches
