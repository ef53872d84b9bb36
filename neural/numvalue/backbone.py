"""The transformers model inside NumValue: making one, adding the marker, and hooks on a pass."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig, AutoModelForCausalLM

from fstlm.errors import Error, LimitError, summary, whole_number
from fstlm.neural.tokenizers import ends, table_rows
from fstlm.sources.huggingface.architecture import require_unmasked
from fstlm.sources.huggingface.hub import quiet

_HEAD_WIDTH = 16
_MAX_WIDTH, _MAX_LAYERS = 8192, 128
_INCIDENTAL = ("_name_or_path", "architectures", "dtype", "torch_dtype", "transformers_version")


def new_backbone(tokenizer: Any, width: int, layers: int, positions: int) -> Any:
    """Makes a Llama with random weights. That architecture learns the tasks sooner than GPT-2's."""
    if whole_number("width", width, least=_HEAD_WIDTH) % _HEAD_WIDTH:
        raise Error(f"width={width} must be a multiple of {_HEAD_WIDTH}, the width of a head")
    if width > _MAX_WIDTH or whole_number("layers", layers, least=1) > _MAX_LAYERS:
        raise Error(f"a new model has a width of at most {_MAX_WIDTH:,}, and {_MAX_LAYERS} layers")
    bos, eos = ends(tokenizer)
    return build_backbone(
        {
            "model_type": "llama",
            "vocab_size": table_rows(tokenizer),
            "hidden_size": width,
            "intermediate_size": 2 * width,
            "num_attention_heads": width // _HEAD_WIDTH,
            "num_hidden_layers": layers,
            "max_position_embeddings": positions,
            "initializer_range": 0.5 / width**0.5,  # the usual 0.02 is for far wider models
            "bos_token_id": bos,
            "eos_token_id": eos,
        }
    )


def build_backbone(config: Mapping[str, Any]) -> Any:
    kind: Any = AutoModelForCausalLM
    try:
        with quiet():
            return kind.from_config(AutoConfig.for_model(**config), trust_remote_code=False)
    except RuntimeError as error:  # the CPU's allocator has no exception class of its own
        raise LimitError(f"cannot make a model so large ({summary(error)}); shrink it") from error


def stored_config(backbone: Any) -> dict[str, Any]:
    """Returns what config.json would hold, since later versions of transformers can read that."""
    config = json.loads(backbone.config.to_json_string())
    return {name: value for name, value in config.items() if name not in _INCIDENTAL}


def require_decoder(backbone: Any) -> None:
    """Refuses a model that is not causal, or that its configuration alone could not rebuild."""
    config = getattr(backbone, "config", None)
    classes: Any = MODEL_FOR_CAUSAL_LM_MAPPING
    if type(config) not in classes or type(backbone) is not classes[type(config)]:
        raise Error(
            f"NumValue cannot wrap a {type(backbone).__name__}; give a decoder-only model as "
            "AutoModelForCausalLM makes it, with any adapter merged in"
        )
    require_unmasked(backbone.name_or_path or type(backbone).__name__, config)


def declare_ends(backbone: Any, bos: int) -> None:
    """Writes the ids that start and end a text into the configuration, which is stored."""
    config = backbone.config
    config.bos_token_id = bos  # that of the rows, which know only the tokenizer
    own, generating = (
        ids if isinstance(ids := getattr(owner, "eos_token_id", None), list) else [ids]
        for owner in (config, getattr(backbone, "generation_config", None))
    )
    if set(generating) - {*own, None}:
        config.eos_token_id = sorted({*own, *generating} - {None})


def add_row(backbone: Any, marker: int) -> None:
    """Adds the marker's embedding as the mean of the others, so it starts as an unlikely token."""
    if marker >= backbone.get_input_embeddings().num_embeddings:
        try:
            with quiet():
                backbone.resize_token_embeddings(marker + 1, mean_resizing=False)
        except Exception as error:  # each architecture fails in its own way
            raise Error(
                f"cannot add a token to a {type(backbone).__name__} ({summary(error)}); use "
                "another model"
            ) from error
    with torch.no_grad():
        for layer in backbone.get_input_embeddings(), backbone.get_output_embeddings():
            for weight in layer.parameters():
                weight[marker] = weight[:marker].mean(0)


@contextmanager
def marker_hooks(
    backbone: Any, markers: torch.Tensor, vectors: torch.Tensor
) -> Iterator[list[torch.Tensor]]:
    """Replaces the embeddings by `vectors` where `markers` is true, within the block.

    The list receives the hidden states that the output layer reads. Hooks work alike in every
    architecture, whereas `inputs_embeds` and `hidden_states` differ in scaling and normalisation.
    """
    hidden: list[torch.Tensor] = []

    def replace(_: Any, __: Any, embeddings: torch.Tensor) -> torch.Tensor:
        return embeddings.masked_scatter(markers[..., None], vectors.to(embeddings))

    def keep(_: Any, inputs: tuple[torch.Tensor, ...], __: Any) -> None:
        hidden.append(inputs[0])

    with (
        backbone.get_input_embeddings().register_forward_hook(replace),
        backbone.get_output_embeddings().register_forward_hook(keep),
    ):
        yield hidden
