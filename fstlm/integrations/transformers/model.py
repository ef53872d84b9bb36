"""A Hugging Face causal language model whose logits are a model's next-symbol log probabilities."""

import math
from collections.abc import Iterable
from copy import copy
from typing import Any

import torch
from transformers import AutoModelForCausalLM, GenerationMixin, PretrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput

from fstlm.errors import Error
from fstlm.generation.state import State, prepare_next
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.integrations.transformers.stopping import StopStrings
from fstlm.integrations.transformers.tokenizer import SymbolTokenizer
from fstlm.results import by_label
from fstlm.sources.locks import holding
from fstlm.strings import END, Label, String, pack, quote


class FstlmConfig(PretrainedConfig):  # type: ignore[no-untyped-call]
    model_type = "fstlm"


class FstlmForCausalLM(PreTrainedModel, GenerationMixin):  # type: ignore[no-untyped-call]
    """The adapter. It takes no cache from `generate`, and finds each row's state by its symbols."""

    config_class = FstlmConfig

    def __init__(self, pipeline: Pipeline, settings: Settings, tokenizer: SymbolTokenizer) -> None:
        labels = tokenizer.labels
        eos, config = len(labels), FstlmConfig()
        config.update(
            {
                "vocab_size": eos + 3,
                "eos_token_id": eos,
                "bos_token_id": eos + 1,
                "pad_token_id": eos + 2,
            }
        )
        super().__init__(config)
        self._pipeline, self._settings = pipeline, settings
        self._labels, self._spellings = [*labels, END], tokenizer.spellings()
        self._ids = {label: index for index, label in enumerate(self._labels)}
        self._states: dict[String, State | None] = {}  # of `generate`'s last step
        # transformers reads a model's device from its parameters.
        self.anchor = torch.nn.Parameter(torch.zeros(1), requires_grad=False)

    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        raise Error("this adapter has no weights of its own; save the source and the transducers")

    def generate(self, inputs: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Generates as transformers does, but raises `Error` if a prompt is impossible."""
        with holding(self._pipeline.source.locks):
            return self._generate(inputs, *args, **kwargs)

    def _generate(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        ids = kwargs.get("input_ids") if inputs is None else inputs
        try:
            rows = [] if ids is None else self._rows(ids, kwargs.get("attention_mask"))
            prompts = [self._output(row) for row in rows]
            self._states = self._reach(prompts, {})
            for prompt in prompts:
                if self._states[prompt] is None and END not in prompt:
                    raise Error(
                        f"the prompt {quote(prompt[-40:], self._pipeline.unit)} has probability "
                        "zero; a prompt is output, which lm.transform makes from raw text"
                    )
            return super().generate(inputs, *args, **kwargs)
        finally:
            self._states = {}

    def _get_stopping_criteria(self, generation_config: Any, *args: Any, **kwargs: Any) -> Any:
        stops, others = generation_config.stop_strings, copy(generation_config)
        others.stop_strings = None
        criteria = super()._get_stopping_criteria(others, *args, **kwargs)  # type: ignore[misc]
        if stops is not None:
            criteria.append(StopStrings(stops, self._spellings))
        return criteria

    def prepare_inputs_for_generation(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        return {"input_ids": input_ids, "attention_mask": attention_mask, "logits_to_keep": 1}

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,
        logits_to_keep: int = 0,
        return_dict: bool | None = None,
        use_cache: bool | None = None,
    ) -> CausalLMOutput:
        """Returns log probabilities after each of the last `logits_to_keep` ids; 0 means all.

        Only EOS can follow EOS or an impossible symbol. A beam search may hold such a symbol if it
        has nothing better.
        """
        with holding(self._pipeline.source.locks):
            return self._forward(input_ids, attention_mask, logits_to_keep)

    def _forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor | None, logits_to_keep: int
    ) -> CausalLMOutput:
        rows = self._rows(input_ids, attention_mask)
        length = input_ids.shape[1]
        ends = range(length + 1 - min(logits_to_keep or length, length), length + 1)
        logits = torch.full((len(rows), len(ends), len(self._labels) + 2), -math.inf)
        states = self._states
        for column, end in enumerate(ends):
            outputs = [self._output(row[:end]) for row in rows]
            states = self._reach(outputs, states)
            for index, output in enumerate(outputs):
                state = states[output]
                logprobs = by_label(state.next_logprobs()) if state else {END: 0.0}
                ids = list(map(self._id, logprobs))
                logits[index, column, ids] = torch.tensor(list(logprobs.values()))
        if logits_to_keep == 1 and self._states:
            self._states = states
        output_logits: Any = logits.to(input_ids.device)
        return CausalLMOutput(logits=output_logits)

    def _rows(self, ids: torch.Tensor, mask: torch.Tensor | None) -> list[list[int]]:
        size = len(self._labels) + 2
        if ids.ndim != 2 or bool(((ids < 0) | (ids >= size)).any()):
            raise Error(
                f"input_ids must be rows of ids below {size}; use the tokenizer that came with "
                "this model"
            )
        return (ids if mask is None else ids.masked_fill(mask == 0, size - 1)).tolist()

    def _output(self, row: list[int]) -> String:
        """Returns a row's symbols, without BOS and padding."""
        return tuple([self._labels[index] for index in row if index < len(self._labels)])

    def _id(self, label: Label) -> int:
        if label not in self._ids:
            raise Error(f"the model can write {label!r:.60}; add it to symbols=")
        return self._ids[label]

    def _reach(
        self, outputs: list[String], before: dict[String, State | None]
    ) -> dict[String, State | None]:
        """Returns each output's state with its distribution, or None if ended or impossible."""
        states = {output: self._state(output, before) for output in dict.fromkeys(outputs)}
        prepare_next([state for state in states.values() if state])
        return states

    def _state(self, output: String, before: dict[String, State | None]) -> State | None:
        if END in output:
            return None
        if output in before:
            return before[output]
        if output[:-1] in before:
            parent = before[output[:-1]]
            possible = parent and output[-1] in parent.next_logprobs()
            return parent.advance(output[-1]) if parent and possible else None
        state = State(self._pipeline, self._settings, pack(output, self._pipeline.unit))
        return state if state.prefix_logprob > -math.inf else None


# Otherwise a pipeline logs that it does not support the model.
AutoModelForCausalLM.register(FstlmConfig, FstlmForCausalLM, exist_ok=True)


def adapt(
    pipeline: Pipeline, settings: Settings, symbols: Iterable[str] | None
) -> tuple[FstlmForCausalLM, SymbolTokenizer]:
    tokenizer = SymbolTokenizer(pipeline, symbols)
    return FstlmForCausalLM(pipeline, settings, tokenizer).train(False), tokenizer
