"""What a Hugging Face tokenizer says about its tokens: their bytes, the start and the ends."""

import json
import re
from typing import Any

from fstlm.errors import Error
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import Unit, decode, encode

# Valid text in pieces that end before a space, since the tokenizer's memory grows with its input.
_PIECE = re.compile(r"[^\udc80-\udcff]{1,8192}[^\udc80-\udcff ]{0,1024}|[\udc80-\udcff]+")


def _byte_characters() -> dict[str, int]:
    """Byte-level BPE shows printable Latin-1 bytes as themselves, and the rest from U+0100 on."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != 0x20]
    others = sorted(set(range(256)) - set(printable))
    return {chr(byte): byte for byte in printable} | {chr(256 + i): b for i, b in enumerate(others)}


def _stages(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """One stage of a tokenizer's pipeline, with sequences flattened."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    parts = next(value for value in stage.values() if isinstance(value, list))
    return [leaf for part in parts for leaf in _stages(part)]


class ByteLevelTokenizer:
    """A byte-level BPE tokenizer, read from its own pipeline."""

    def __init__(self, name: str, tokenizer: Any, model: Any, unit: Unit) -> None:
        backend: Any = getattr(tokenizer, "backend_tokenizer", None)
        pipeline = json.loads(backend.to_str()) if backend is not None else {}
        decoders = [stage["type"] for stage in _stages(pipeline.get("decoder"))]
        if decoders != ["ByteLevel"]:
            raise Error(
                f"the tokenizer of {name!r} is not byte-level BPE (its decoder is "
                f"{' and '.join(decoders) or 'missing'}); use a model with a tokenizer like "
                "GPT-2's, or wrap this one with fstlm.from_function"
            )
        added = {token["id"]: token for token in pipeline["added_tokens"]}
        special = {i for i, token in added.items() if token["special"]}
        special.update(tokenizer.all_special_ids)
        rows = model.get_input_embeddings().num_embeddings
        self.bos, self.eos = _start_and_ends(name, tokenizer, model, special & set(range(rows)))

        characters = _byte_characters()
        tokens = {i: token for token, i in tokenizer.get_vocab().items() if i not in special}
        if not tokens or max(tokens) >= rows:
            raise Error(
                f"the tokenizer of {name!r} has {len(tokens):,} ordinary tokens, which do not fit "
                f"the model's {rows:,} embeddings; save the model with its own tokenizer"
            )
        ids = sorted(tokens)
        data = [
            encode(tokens[i])
            if i in added or not characters.keys() >= set(tokens[i])
            else bytes(map(characters.__getitem__, tokens[i]))
            for i in ids
        ]
        self.vocabulary = Vocabulary([tokens[i] for i in ids], data, unit)
        self.ids = [ids[index] for index in self.vocabulary.order]  # our token -> the model's id
        self._tokens = {i: token for token, i in enumerate(self.ids)}

        # A draft must spell the text as it is, so nothing may be normalised, added or cut.
        pipeline.update(normalizer=None, post_processor=None, truncation=None, padding=None)
        for stage in _stages(pipeline["pre_tokenizer"]):
            if "add_prefix_space" in stage:
                stage["add_prefix_space"] = False
        self._backend = type(backend).from_str(json.dumps(pipeline))
        self._backend.encode_special_tokens = True

    def tokenize(self, data: bytes) -> list[int]:
        """The tokenizer's own tokens where they spell the text, and any that do elsewhere."""
        tokens: list[int] = []
        for match in _PIECE.finditer(decode(data)):
            piece = encode(match[0])
            valid = not "\udc80" <= match[0][0] <= "\udcff"
            ids = self._backend.encode(match[0], add_special_tokens=False).ids if valid else []
            found = [self._tokens[i] for i in ids if i in self._tokens]
            if self._spell(found) != piece:
                found = self.vocabulary.segment(piece)
            tokens += found
            if self._spell(found) != piece:
                break
        return tokens

    def _spell(self, tokens: list[int]) -> bytes:
        return b"".join(self.vocabulary.data[token] for token in tokens)


def _start_and_ends(
    name: str, tokenizer: Any, model: Any, special: set[int]
) -> tuple[int, list[int]]:
    """Only special tokens count: some configurations name an ordinary word piece."""

    def declared(attribute: str) -> list[int]:
        found: list[int | None] = []
        for owner in (tokenizer, model.config, getattr(model, "generation_config", None)):
            value = getattr(owner, attribute, None)
            found += value if isinstance(value, list | tuple) else [value]
        return [i for i in dict.fromkeys(found) if i is not None and i in special]

    starts, ends = declared("bos_token_id"), declared("eos_token_id")
    if not ends:
        raise Error(
            f"{name!r} declares no special token that ends a text; set the tokenizer's eos_token"
        )
    return (starts or ends)[0], ends
