"""What a Hugging Face tokenizer says about its tokens: their bytes, the start and the ends."""

import json
import re
from itertools import islice, takewhile
from typing import Any

from fstlm.errors import Error
from fstlm.sources.huggingface.spelling import BYTE_TOKEN, spell_tokens
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import Unit, decode, encode

# Valid text in pieces that end before a space, since the tokenizer's memory grows with its input.
_PIECE = re.compile(r"[^\udc80-\udcff]{1,8192}[^\udc80-\udcff ]{0,1024}|[\udc80-\udcff]+")
_WORD = re.compile(r" *[^ ]+| +")


class Tokenizer:
    """A Hugging Face tokenizer of any family. `original` is only read, never changed.

    Attributes:
        ids: The model's id for each token of `vocabulary`.
        opening: The ids that start a text: BOS, and whatever else the tokenizer puts first.
        eos: The ids that end one.
        eos_as_bos: The tokenizer has no BOS, so `opening` is an EOS.
        dummy_prefix: The tokenizer puts a space before a text.
    """

    def __init__(self, name: str, tokenizer: Any, model: Any, unit: Unit) -> None:
        self.name, self.original = name, tokenizer
        self._backend, pipeline = _private_backend(tokenizer)
        numbers = tokenizer.get_vocab()
        self._names = {i: token for token, i in numbers.items()}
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
        ordinary = self._names.keys() - self.special
        ids = [i for i in ordinary if i < self.rows or i not in added]
        if not ids or max(ids) >= self.rows:
            raise Error(
                f"the tokenizer of {name!r} has {len(ids):,} ordinary tokens, which do not fit "
                f"the model's {self.rows:,} embeddings; use the model with its own tokenizer"
            )
        # Of tokens with one spelling the first is drafted, and `A` is far likelier than `<0x41>`.
        ids.sort(key=lambda i: (BYTE_TOKEN.fullmatch(self._names[i]) is not None, i))
        names = [self._names[i] for i in ids]
        data = spell_tokens(name, pipeline, names, self._split, set(map(str, added.values())))
        self.vocabulary = Vocabulary(names, data, unit)
        self.ids = [ids[index] for index in self.vocabulary.order]
        self._tokens = {i: token for token, i in enumerate(self.ids)}

        words = (decode(x.strip()) for x in data if x.strip().isalnum())
        spelled = ((word, self.vocabulary.spell(self._own(word))) for word in islice(words, 200))
        word, spelling = next((pair for pair in spelled if pair[1].strip()), ("", b""))
        self.dummy_prefix = spelling.startswith(b" ")
        self._find_start_and_ends(model, word)

    @property
    def bos(self) -> int:
        return self.opening[0]

    def _find_start_and_ends(self, model: Any, word: str) -> None:
        """Only special tokens count: some configurations name an ordinary word piece."""
        markers = {i for i in self.special - self.unknown if i < self.rows}
        owners = self.original, model.config, getattr(model, "generation_config", None)

        def declared(attribute: str) -> list[int]:
            found: list[Any] = []
            for owner in owners:
                value = getattr(owner, attribute, None)
                found += value if isinstance(value, list | tuple) else [value]
            return [i for i in dict.fromkeys(found) if i in self.special and i < self.rows]

        framed = self.encode(word, framed=True) if word else []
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
        """The tokenizer's own ids, normaliser and all.

        Args:
            framed: With the special tokens that it puts around a text.
            markup: The name of a special token means that token, and is not text.
        """
        if self._backend is not None:
            self._backend.encode_special_tokens = not markup
            return list(self._backend.encode(text, add_special_tokens=framed).ids)
        # Asked for only when needed: it also turns off added tokens, which some use for k-mers.
        split = not markup and any(self._names[i] in text for i in self.special if i in self._names)
        options = {"split_special_tokens": True} if split else {}
        return list(self.original.encode(text, add_special_tokens=framed, verbose=False, **options))

    def skips(self, character: str) -> bool:
        """Whether it has no token for a character, and passes over it without a sign."""
        normalizer = getattr(self._backend, "normalizer", None)
        kept = normalizer.normalize_str(character) if normalizer else character
        return bool(kept.strip()) and not self._attempt(character) and not self._spells(character)

    def _spells(self, character: str) -> bool:
        return any(encode(character) in data for data in self.vocabulary.data)

    def _attempt(self, text: str) -> list[int]:
        try:
            return self.encode(text)
        except Exception:  # one with no unknown token raises what it likes at a strange character
            return []

    def _split(self, text: str) -> list[str]:
        return [self._names.get(i, "") for i in self._attempt(text)]

    def _own(self, text: str) -> list[int]:
        return [self._tokens[i] for i in self._attempt(text) if i in self._tokens]

    def tokenize(self, data: bytes) -> list[int]:
        """Tokens that spell just these bytes: the tokenizer's own where they do, or any others."""
        tokens: list[int] = []
        for piece in _PIECE.findall(decode(data)):
            found = self._exactly(piece)
            if found is None:
                words = _WORD.findall(piece)
                parts = (self._exactly(w) or self.vocabulary.segment(encode(w)) for w in words)
                found = [token for part in parts for token in part]
            tokens += found
        # A token may have to cross the cuts made here, or the text may have no spelling.
        return tokens if self.vocabulary.spell(tokens) == data else self.vocabulary.segment(data)

    def _exactly(self, text: str) -> list[int] | None:
        # Given a space, some tokenizers add their dummy prefix and some take the space for it.
        for given in (text[1:], text) if self.dummy_prefix and text[0] == " " else (text,):
            tokens = self._own(given)
            if self.vocabulary.spell(tokens) == encode(text):
                return tokens
        return None


def _private_backend(tokenizer: Any) -> tuple[Any, dict[str, Any] | None]:
    """A copy that neither cuts nor pads, and its pipeline. A tokenizer in Python has neither."""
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
