"""What a Hugging Face tokenizer says about its tokens: their bytes, the start and the ends."""

import json
from itertools import takewhile
from typing import Any

from fstlm.errors import Error
from fstlm.sources.huggingface.spelling import spell_tokens
from fstlm.sources.tokenizer import Tokenizer
from fstlm.strings import Unit


class HuggingFaceTokenizer(Tokenizer):
    """A Hugging Face tokenizer of any family. `original` is only read, never changed."""

    def __init__(self, name: str, tokenizer: Any, model: Any, unit: Unit) -> None:
        self.name, self.original = name, tokenizer
        self._backend, pipeline = _private_backend(tokenizer)
        numbers = tokenizer.get_vocab()
        self.names = {i: token for token, i in numbers.items()}
        added = dict(tokenizer.added_tokens_decoder)
        encoder = pipeline["model"] if pipeline else {}
        unknown = (
            tokenizer.unk_token_id,
            encoder.get("unk_id"),
            numbers.get(encoder.get("unk_token")),
        )
        self.unknown = {i for i in unknown if i is not None}
        self.special = {i for i, token in added.items() if token.special}
        self.special |= {*tokenizer.all_special_ids, *self.unknown}

        self.rows = _rows(model)
        ordinary = self.names.keys() - self.special
        ids = [i for i in ordinary if i < self.rows or i not in added]
        if not ids or max(ids) >= self.rows:
            raise Error(
                f"the tokenizer of {name!r} has {len(ids):,} ordinary tokens, which do not fit "
                f"the model's {self.rows:,} embeddings; use the model with its own tokenizer"
            )
        ids.sort()
        names = [self.names[i] for i in ids]
        data = spell_tokens(name, pipeline, names, self._split, set(map(str, added.values())))
        self._read(dict(zip(ids, data, strict=True)), [i for i in ids if i in added], unit)
        self._find_start_and_ends(model)

    @property
    def chat_template(self) -> str | None:
        template = getattr(self.original, "chat_template", None)
        return template.get("default") if isinstance(template, dict) else template

    def _find_start_and_ends(self, model: Any) -> None:
        """Finds BOS and EOS among the special tokens. Some configurations name an ordinary one."""
        markers = {i for i in self.special - self.unknown if i < self.rows}
        owners = self.original, model.config, getattr(model, "generation_config", None)

        def declared(attribute: str) -> list[int]:
            found: list[Any] = []
            for owner in owners:
                value = getattr(owner, attribute, None)
                found += value if isinstance(value, list | tuple) else [value]
            return [i for i in dict.fromkeys(found) if i in self.special and i < self.rows]

        framed = self.encode(self.word, framed=True) if self.word else []
        first = list(dict.fromkeys(takewhile(markers.__contains__, framed)))
        self.eos = declared("eos_token_id") or declared("sep_token_id")
        self.opening = first or (declared("bos_token_id") + declared("cls_token_id") + self.eos)[:1]
        if not self.opening:
            raise Error(
                f"{self.name!r} declares no special token that starts or ends a text; set the "
                "tokenizer's bos_token or eos_token"
            )
        self.eos_as_bos = (
            not first and self.bos in self.eos and self.bos != self.original.bos_token_id
        )

    def encode(self, text: str, *, framed: bool = False, markup: bool = False) -> list[int]:
        if self._backend is not None:
            self._backend.encode_special_tokens = not markup
            return list(self._backend.encode(text, add_special_tokens=framed).ids)
        # Asked for only when needed: it also turns off added tokens, which some use for k-mers.
        split = not markup and any(self.names[i] in text for i in self.special if i in self.names)
        options = {"split_special_tokens": True} if split else {}
        return list(self.original.encode(text, add_special_tokens=framed, verbose=False, **options))

    def decode(self, ids: list[int]) -> str:
        return str(self.original.decode(ids))

    def render(self, messages: list[Any], *, unfinished: bool) -> str:
        text: str = self.original.apply_chat_template(
            messages,
            tokenize=False,
            add_generation_prompt=not unfinished,
            continue_final_message=unfinished,
        )
        return text

    def normalize(self, text: str) -> str:
        normalizer = getattr(self._backend, "normalizer", None)
        return str(normalizer.normalize_str(text)) if normalizer else text

    def _split(self, text: str) -> list[str]:
        return [self.names.get(i, "") for i in self._attempt(text)]


def _private_backend(tokenizer: Any) -> tuple[Any, dict[str, Any] | None]:
    """Returns a copy that neither truncates nor pads, and its pipeline; None for one in Python."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        return None, None
    try:
        serialised = backend.to_str()
    except Exception:  # one of its stages is written in Python
        return None, None
    backend = type(backend).from_str(serialised)
    backend.no_truncation()
    backend.no_padding()
    if getattr(backend.model, "dropout", None):
        backend.model.dropout = None
    return backend, json.loads(serialised)


def _rows(model: Any) -> int:
    """How many ids the model can both read and write."""
    sizes = (
        getattr(model.get_input_embeddings(), "num_embeddings", None),
        getattr(model.get_output_embeddings(), "out_features", None),
    )
    return int(min(filter(None, sizes), default=0) or model.config.get_text_config().vocab_size)
