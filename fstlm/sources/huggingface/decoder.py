"""One way to call a causal model, or a decoder after its encoder."""

from typing import Any

import torch

from fstlm.sources.device import Counts
from fstlm.sources.huggingface.network import Network


class Decoder:
    """Calls the model and counts its passes. `given` is the encoder's input, encoded only once."""

    def __init__(self, network: Network, given: list[int], counts: Counts) -> None:
        self._network, self._given, self._counts = network, given, counts
        self._encoded: Any = None

    def __call__(
        self,
        ids: torch.Tensor,
        mask: torch.Tensor | None = None,
        positions: torch.Tensor | None = None,
        **inputs: Any,
    ) -> Any:
        network = self._network
        self._counts.add_pass(ids.numel())
        own = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        prefix = "decoder_" if network.has_encoder else ""
        inputs |= {prefix + name: value for name, value in own.items() if value is not None}
        if not network.has_encoder:
            return network(**inputs)
        given = network.tensor([self._given])
        if network.architecture.virtual:  # the adapter adds to the encoder's input
            inputs["input_ids"] = given.expand(len(ids), -1)
        else:
            if self._encoded is None:
                with network.running():
                    self._encoded = network.base.get_encoder()(input_ids=given, return_dict=True)
            states = self._encoded.last_hidden_state.expand(len(ids), -1, -1)
            inputs["encoder_outputs"] = type(self._encoded)(last_hidden_state=states)
        return network(attention_mask=torch.ones_like(given).expand(len(ids), -1), **inputs)
