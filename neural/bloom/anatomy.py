"""Finding the attention layers of any architecture, in a copy that leaves the model unchanged."""

from collections import Counter
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Any, NamedTuple

import torch
from transformers import PretrainedConfig

from fstlm.errors import Error, summary
from fstlm.sources.huggingface.hub import quiet
from fstlm.sources.huggingface.network import Network

# BitNet normalises the heads together before its projection, so there they are already mixed.
_PROJECTIONS = ("attn_sub_norm", "o_proj", "c_proj", "out_proj", "dense", "wo", "out", "proj")


class Layer(NamedTuple):
    attention: str  # the name of the module that returns the weights
    place: int  # where they are among what it returns
    heads: int
    projection: str | None
    width: int  # of the projection's input


def twin(network: Network) -> Any:
    """Copies the model's modules but shares its tensors, so that the copy can be given hooks."""
    model = getattr(network.model, "_orig_mod", network.model)  # compiled code ignores new hooks
    loose = (x for module in model.modules() for x in vars(module).values() if torch.is_tensor(x))
    shared = {id(x): x for x in (*model.parameters(), *model.buffers(), *loose)}
    try:
        return deepcopy(model, shared).eval()
    except Exception as error:  # whatever a user has attached to it may refuse in any way
        raise Error(
            f"cannot copy the model's modules ({summary(error)}); remove what was added to it, or "
            "load it by its name or folder"
        ) from error


def eager_twin(network: Network) -> Network:
    """Returns a `twin` with eager attention, the only implementation that returns its weights."""
    model = twin(network)
    for module in model.modules():
        if isinstance(config := vars(module).get("config"), PretrainedConfig):
            config._attn_implementation = "eager"  # noqa: SLF001
    return Network(model, borrowed=True)


def attend(network: Network, ids: torch.Tensor) -> Any:
    with network.running(), quiet():
        return network.model(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            use_cache=False,
            output_attentions=True,
            return_dict=True,
        )


def find_layers(name: str, network: Network, ids: list[int]) -> dict[int, Layer]:
    """Returns the layers that have attention, by number. One pass shows which modules they are."""
    returned: list[tuple[str, int, object]] = []  # inner modules come first
    calls: Counter[str] = Counter()
    widths: dict[str, int] = {}

    def note(path: str, _module: Any, inputs: Any, output: Any) -> None:
        calls[path] += 1
        if inputs and torch.is_tensor(inputs[0]) and inputs[0].ndim:
            widths[path] = inputs[0].shape[-1]
        if isinstance(output, tuple | list):
            returned.extend((path, place, value) for place, value in enumerate(output))

    with ExitStack() as stack:
        for path, module in network.model.named_modules():
            stack.callback(module.register_forward_hook(partial(note, path)).remove)
        try:
            output = attend(network, network.tensor([ids]))
        except Error:
            raise
        except Exception as error:  # a model without attention may fail in any way
            raise _unreadable(name, f"asking for its weights failed: {summary(error)}") from error

    layers: dict[int, Layer] = {}
    for weights in getattr(output, "attentions", None) or ():
        if not torch.is_tensor(weights) or weights.shape[2:] != (len(ids), len(ids)):
            continue  # a recurrent layer's placeholder
        path, place = next(((p, at) for p, at, value in returned if value is weights), ("", 0))
        number = next((int(part) for part in path.split(".") if part.isdecimal()), None)
        if number is None or number in layers or calls[path] != 1:
            raise _unreadable(name, "its layers do not each have one attention module of their own")
        if weights.triu(1).any():
            raise _unreadable(name, "its weights fall on later tokens")
        heads = weights.shape[1]
        # BERT's family keeps the projection beside the attention module, not in it.
        near = [*(f"{path}.{x}" for x in _PROJECTIONS), f"{path.rpartition('.')[0]}.output.dense"]
        fit = (x for x in near if calls[x] == 1 and x in widths and widths[x] % heads == 0)
        # Differential attention subtracts heads from one another before the projection.
        mixed = hasattr(network.model.get_submodule(path), "lambda_q1")
        projection = None if mixed else next(fit, None)
        layers[number] = Layer(path, place, heads, projection, widths.get(projection or "", 0))
    if not layers:
        raise _unreadable(name, "it returns no weights from each token to each earlier one")
    return dict(sorted(layers.items()))


def _unreadable(name: str, why: str) -> Error:
    return Error(
        f"found no attention heads to read in {name!r}: {why}; use a causal transformer, such as "
        "openai-community/gpt2"
    )
