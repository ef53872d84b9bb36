"""The base class of networks that have a tokenizer and a prompt."""

from fstlm.sources.edits import Edit, edited, respacing
from fstlm.sources.prompt import Opening
from fstlm.sources.tokenizer import Tokenizer
from fstlm.sources.torch_source import TorchSource
from fstlm.strings import encode

QUADRATIC = (
    "so its time grows with the square of a text's length; the values are right, but keep texts "
    "short"
)


class PromptedSource(TorchSource):
    tokenizer: Tokenizer

    def _open(self, tokenizer: Tokenizer, opening: Opening) -> None:
        self.tokenizer, self.eos_as_bos = tokenizer, opening.eos_as_bos
        spacing, last = tokenizer.spacing, tokenizer.spell(opening.ids[-1:])
        after_chinese = spacing.unspaced and spacing.text(b" %s " % last) == last.lstrip()
        self.spacing = spacing._replace(prefix=opening.dummy_prefix or after_chinese)
        # A tokenizer of words reads text differently after a prompt, so one word stands in for it.
        self._before = b""
        if opening.ids[-1] not in tokenizer.special and (spacing.prefix or spacing.suffix):
            word = last.strip() if after_chinese else encode(tokenizer.word)
            self._before = word + b" " * last.endswith(b" ")

    def tokenize_rest(self, data: bytes) -> list[int]:
        return self._from_tokenizer(self.tokenizer.tokenize(data))

    def _from_tokenizer(self, tokens: list[int]) -> list[int]:
        """Maps the tokenizer's tokens to the source's, for a subclass in which they differ."""
        return tokens

    def tokenize_edited(self, raw: bytes, edits: list[Edit]) -> list[int]:
        # A tokenizer that adds a space would add another to the edited text.
        if edits:
            own = self._from_tokenizer(self.tokenizer.own_tokens(raw))
            if self.text(own) == edited(raw, edits):
                return own
        return super().tokenize_edited(raw, edits)

    def reading(self, data: bytes) -> bytes:
        before = self._before
        reading = self.tokenizer.reading(before + data)
        return reading[len(before) :] if reading.startswith(before) else data

    def edits(self, data: bytes) -> list[Edit]:
        """Respaces a text as the tokenizer reads it.

        A tokenizer of words gives `a-b` and `a - b` the same tokens, which spell only one of them.
        """
        has_words = self.tokenizer.spacing.prefix or self.spacing.suffix
        if not (has_words or self.tokenizer.adds_spaces) or (reading := self.reading(data)) == data:
            return []
        # Any other lost space is not edited, so that the user gets a warning about it.
        first = -1 if self._before else 0
        return [
            edit
            for edit in respacing(data, reading)
            if edit.start == edit.end or (has_words and first < edit.start and edit.end < len(data))
        ]
