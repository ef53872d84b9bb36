"""The Llama-family model under HiCI: making one, reading a pretrained one's shape, adding LoRA."""

from fractions import Fraction
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.errors import Error, summary
from fstlm.neural.hici.settings import FAMILIES, Settings
from fstlm.neural.tokenizers import ends
from fstlm.sources.huggingface.hub import quiet

# From our name for each setting to its name in transformers.
_NAMES = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_width": "head_dim",
    "feed_forward": "intermediate_size",
    "rows": "vocab_size",
    "window": "max_position_embeddings",
    "tied": "tie_word_embeddings",
    "attention_bias": "attention_bias",
    "mlp_bias": "mlp_bias",
    "norm_eps": "rms_norm_eps",
}


def new_backbone(settings: Settings, tokenizer: Any) -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    bos, eos = ends(tokenizer)
    with quiet():
        config = AutoConfig.for_model(
            settings.family,
            **{theirs: getattr(settings, ours) for ours, theirs in _NAMES.items()},
            initializer_range=settings.width**-0.5,  # at 0.02, narrow models barely learn recall
            bos_token_id=bos,
            eos_token_id=[eos, *settings.ends],
            pad_token_id=None,
            sliding_window=None,
        )
        kind: Any = AutoModelForCausalLM
        return kind.from_config(config, dtype=torch.float32)


def rebuild_backbone(pretrained: Any, settings: Settings, tokenizer: Any) -> Any:
    """Moves a pretrained model's weights into a backbone that is made from the settings alone.

    A saved model is opened in that way. The rest of a configuration, such as a BOS that training
    does not use, would change scores.
    """
    with torch.device("meta"):
        backbone = new_backbone(settings, tokenizer)
    backbone.load_state_dict(pretrained.state_dict(keep_vars=True), assign=True)
    backbone.model.rotary_emb = type(backbone.model.rotary_emb)(backbone.config)
    return backbone


def read_config(name: str) -> Any:
    """Reads and checks a model's configuration without its weights, which may not fit."""
    from transformers import AutoConfig

    try:
        with quiet():
            try:
                config = AutoConfig.from_pretrained(
                    name, local_files_only=True, trust_remote_code=False
                )
            except OSError:
                config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub and transformers each have their own exception classes
        raise Error(f"cannot read the configuration of {name!r}: {summary(error)}") from error
    if config.model_type not in FAMILIES:
        raise Error(
            f"{name!r} is a {config.model_type} model; HiCI can be added to those of the types "
            f"{', '.join(FAMILIES)}"
        )
    if config.hidden_act != "silu" or getattr(config, "quantization_config", None):
        raise Error(f"{name!r} is quantised, or its activation is not SiLU; use a plain checkpoint")
    return config


def shape_of(config: Any) -> dict[str, Any]:
    shape: dict[str, Any] = {ours: getattr(config, theirs, None) for ours, theirs in _NAMES.items()}
    shape["head_width"] = shape["head_width"] or shape["width"] // shape["heads"]
    return {"family": config.model_type} | {k: v for k, v in shape.items() if v is not None}


def loaded_settings(name: str, model: Any) -> dict[str, Any]:
    """Returns the settings that can be read only from the loaded model."""
    rotary = model.model.rotary_emb
    if rotary.rope_type in ("dynamic", "longrope"):
        raise Error(
            f"the positions of {name!r} change with the text's length ({rotary.rope_type} RoPE), "
            "so earlier outputs would too; use a model with fixed ones"
        )
    declared = (owner.eos_token_id for owner in (model.config, model.generation_config))
    return {
        "frequencies": rotary.inv_freq.tolist(),
        "rope_gain": rotary.attention_scaling,
        "ends": sorted({int(i) for ids in declared if ids is not None for i in np.ravel(ids)}),
    }


def frequencies(settings: Settings) -> NDArray[np.float64]:
    """Returns the rotary frequencies in radians a position, after interpolation."""
    own = settings.frequencies or settings.rope_base ** -(
        np.arange(0, settings.head_width, 2) / settings.head_width
    )
    return np.asarray(own, np.float64) / settings.interpolation


def set_positions(backbone: Any, settings: Settings) -> None:
    rotary = backbone.model.rotary_emb
    rotary.inv_freq = torch.tensor(frequencies(settings), dtype=torch.float32)
    rotary.attention_scaling = settings.rope_gain
    stretched = settings.window * Fraction(settings.interpolation)
    backbone.config.max_position_embeddings = round(stretched)


def add_lora(backbone: Any, settings: Settings) -> None:
    """Adds LoRA, and freezes all weights but LoRA's, the embeddings and the norms."""
    from peft import LoraConfig, inject_adapter_in_model

    lora = LoraConfig(
        r=settings.lora_rank,
        lora_alpha=2 * settings.lora_rank,
        target_modules=["q_proj", "k_proj", "v_proj", "o_proj"],
    )
    inject_adapter_in_model(lora, backbone)
    for name, weight in backbone.named_parameters():
        weight.requires_grad_(any(part in name for part in ("lora_", "embed_tokens", "norm")))
