"""The vocabulary of a GGUF file, as llama.cpp reads it."""

import ctypes
from typing import Any

import llama_cpp as llama

from fstlm.errors import Error
from fstlm.sources.llama_cpp.weights import Weights
from fstlm.sources.tokenizer import Tokenizer
from fstlm.strings import Unit, decode

_SPECIAL = (
    llama.LLAMA_TOKEN_ATTR_UNKNOWN | llama.LLAMA_TOKEN_ATTR_UNUSED | llama.LLAMA_TOKEN_ATTR_CONTROL
)


class GgufTokenizer(Tokenizer):
    def __init__(self, weights: Weights, unit: Unit) -> None:
        self.name, self._weights = weights.path, weights
        self._vocab = vocab = llama.llama_model_get_vocab(weights.handle)
        if llama.llama_vocab_type(vocab) == llama.LLAMA_VOCAB_TYPE_NONE:
            raise Error(f"{self.name!r} has no vocabulary; convert the model with its tokenizer")
        self.rows = llama.llama_vocab_n_tokens(vocab)
        kinds = {i: llama.llama_vocab_get_attr(vocab, i) for i in range(self.rows)}
        self.names = {i: decode(llama.llama_vocab_get_text(vocab, i)) for i in kinds}
        self.eos = [i for i in kinds if llama.llama_vocab_is_eog(vocab, i)]
        self.unknown = {i for i in kinds if kinds[i] & llama.LLAMA_TOKEN_ATTR_UNKNOWN}
        self.special = {i for i in kinds if kinds[i] & _SPECIAL} | {*self.eos}
        ids = sorted(kinds.keys() - self.special)
        spellings = {i: self._piece(i) for i in ids}
        self._letters: set[bytes] | None = None
        if llama.llama_vocab_type(vocab) == llama.LLAMA_VOCAB_TYPE_SPM:
            self._letters = set(spellings.values())
        self._read(
            spellings, [i for i in ids if kinds[i] & llama.LLAMA_TOKEN_ATTR_USER_DEFINED], unit
        )

        # A file that names no BOS gets a default, which may be an ordinary token.
        starts = llama.llama_vocab_bos(vocab), llama.llama_vocab_eos(vocab), *self.eos
        self.opening = [i for i in starts if i in self.special][:1]
        if not self.opening:
            raise Error(f"{self.name!r} has no token that starts or ends a text; convert it again")
        self.eos_as_bos = self.bos in self.eos and not llama.llama_vocab_get_add_bos(vocab)

    def _piece(self, i: int) -> bytes:
        size = -llama.llama_token_to_piece(self._vocab, i, None, 0, 0, False)
        piece = ctypes.create_string_buffer(size)
        llama.llama_token_to_piece(self._vocab, i, piece, size, 0, False)
        return piece.raw

    def encode(self, text: str, *, framed: bool = False, markup: bool = False) -> list[int]:
        data = text.encode()
        if self._letters is not None:  # llama.cpp would end the process at a byte that it lacks
            for letter in {x.encode() for x in {" ", *text}} - self._letters:
                if not self._letters >= {bytes([byte]) for byte in letter}:
                    raise ValueError(f"no token spells {letter!r}")
        room = 3 * len(data) + 8  # a space may become the three bytes of its mark
        ids = (llama.llama_token * room)()
        count = llama.llama_tokenize(self._vocab, data, len(data), ids, room, framed, markup)
        if count < 0:
            raise ValueError("the text has too many tokens")
        return list(ids[:count])

    def decode(self, ids: list[int]) -> str:
        given = (llama.llama_token * len(ids))(*ids)
        room = sum(len(self.names[i].encode()) + 1 for i in ids)
        text = ctypes.create_string_buffer(room)
        size = llama.llama_detokenize(self._vocab, given, len(ids), text, room, False, False)
        return decode(text.raw[: max(size, 0)])

    @property
    def chat_template(self) -> str | None:
        return self._weights.metadata("tokenizer.chat_template")

    def render(self, messages: list[Any], *, unfinished: bool) -> str:
        """Runs the template with transformers, since llama.cpp only guesses a template's family."""
        from transformers.utils.chat_template_utils import render_jinja_template

        rendered: Any = render_jinja_template(
            [messages],
            chat_template=self.chat_template,
            continue_final_message=unfinished,
            add_generation_prompt=not unfinished,
            bos_token=self.names[self.bos],
            eos_token=self.names.get(llama.llama_vocab_eos(self._vocab), ""),
        )
        return str(rendered[0][0])
