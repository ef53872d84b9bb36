"""A Hugging Face tokenizer whose tokens are a model's output symbols."""

from collections.abc import Iterable
from typing import Any

from transformers import PreTrainedTokenizer

from fstlm.errors import Error
from fstlm.inference.pipeline import Pipeline
from fstlm.sources.locks import holding
from fstlm.strings import Label, as_string, encode


class SymbolTokenizer(PreTrainedTokenizer):
    """Numbers the symbols from 0, so a byte is its own id. Then come EOS, BOS and padding.

    A source's own tokens are written as the text that they spell, and other named symbols each
    after a space.
    """

    model_input_names = ["input_ids", "attention_mask"]  # noqa: RUF012

    def __init__(self, pipeline: Pipeline, symbols: Iterable[str] | None) -> None:
        self._pipeline = pipeline
        self._spelled = pipeline.unit == "token" and pipeline.transducer is None
        self.labels = _labels(pipeline, symbols)
        self._names = [_name(label) for label in self.labels]
        self._data = dict(zip(self._names, map(self._spell(), self.labels), strict=True))
        for special in ("<|end|>", "<|begin|>", "<|pad|>"):
            while special in self._data:
                special = f"<{special}>"
            self._names.append(special)
        self._ids = {name: index for index, name in enumerate(self._names)}
        super().__init__(  # type: ignore[no-untyped-call]
            eos_token=self._names[-3],
            bos_token=self._names[-2],
            pad_token=self._names[-1],
            padding_side="left",
            split_special_tokens=True,  # text that spells one is text
            clean_up_tokenization_spaces=False,
        )

    def _spell(self) -> Any:
        if self._spelled:
            vocabulary = self._pipeline.source.vocabulary
            return dict(zip(vocabulary.names, vocabulary.data, strict=True)).__getitem__
        return lambda label: encode(f" {label}") if isinstance(label, str) else bytes([label])

    def spellings(self) -> list[bytes]:
        """Returns the bytes that each id writes."""
        return [self._data.get(name, b"") for name in self._names]

    @property
    def vocab_size(self) -> int:
        return len(self._names)

    def get_vocab(self) -> dict[str, int]:
        return dict(self._ids)

    def _tokenize(self, text: str, **kwargs: Any) -> list[str]:
        if self._pipeline.unit == "byte":
            return [self._names[byte] for byte in encode(text)]
        if not self._spelled:
            return text.split()
        with holding(self._pipeline.source.locks):
            return list(map(str, self._pipeline.source_string(text)))

    def _convert_token_to_id(self, token: str) -> int:
        if token not in self._ids:
            raise Error(f"{token!r:.60} is not one of the model's symbols; see get_vocab()")
        return self._ids[token]

    def _convert_id_to_token(self, index: int) -> str:
        return self._names[index]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return b"".join(map(self._bytes, tokens)).decode("utf-8", "replace")

    def _bytes(self, token: str) -> bytes:
        return self._data[token] if token in self._data else encode(token)

    def _decode(
        self, token_ids: int | list[int], skip_special_tokens: bool = False, *args: Any, **_: Any
    ) -> str:
        """Decodes ids with no space beside a special token, unlike the method of transformers 4.

        The dummy prefix is deleted only after BOS, so a continuation alone keeps its space.
        """
        ids = [token_ids] if isinstance(token_ids, int) else token_ids
        shown = len(self.labels) if skip_special_tokens else len(self._names)
        pieces = []
        dummy, previous = self._spelled and self._pipeline.source.dummy_prefix, None
        for index in ids:
            if index < shown:
                data = self._bytes(self._names[index])
                first = dummy and previous == len(self.labels) + 1
                pieces.append(data.removeprefix(b" ") if first else data)
            previous = index
        return b"".join(pieces).decode("utf-8", "replace")

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [len(self.labels) + 1, *token_ids_0, *(token_ids_1 or ())]

    def get_special_tokens_mask(
        self,
        token_ids_0: list[int],
        token_ids_1: list[int] | None = None,
        already_has_special_tokens: bool = False,
    ) -> list[int]:
        if not already_has_special_tokens:
            token_ids_0 = self.build_inputs_with_special_tokens(token_ids_0, token_ids_1)
        return [int(index >= len(self.labels)) for index in token_ids_0]


def _labels(pipeline: Pipeline, symbols: Iterable[str] | None) -> list[Label]:
    known = pipeline.machine.output_labels() if pipeline.unit == "token" else None
    if pipeline.unit == "token" and symbols is not None and not pipeline.machine.is_finite:
        listed = list(symbols) if isinstance(symbols, Iterable) else symbols
        return list(dict.fromkeys(as_string(listed, "token")))
    if symbols is not None:
        raise Error("symbols= is only for a step function that writes named symbols; leave it out")
    if pipeline.unit == "token":
        if known is None:
            raise Error("a step function's output symbols are not known; list them in symbols=")
        return sorted(known)
    return list(range(256))


def _name(label: Label) -> str:
    if isinstance(label, str):
        return label
    return chr(label) if label < 0x80 else f"<0x{label:02X}>"
