"""What the networks with a tokenizer and a prompt share."""

from fstlm.sources.edits import Edit, edited, respacing
from fstlm.sources.prompt import Opening
from fstlm.sources.tokenizer import Tokenizer
from fstlm.sources.torch_source import TorchSource

QUADRATIC = (
    "so its time grows with the square of a text's length; the values are right, but keep texts "
    "short"
)


class PromptedSource(TorchSource):
    tokenizer: Tokenizer

    def _open(self, tokenizer: Tokenizer, opening: Opening) -> None:
        self.tokenizer, self.eos_as_bos = tokenizer, opening.eos_as_bos
        self.spacing = tokenizer.spacing._replace(prefix=opening.dummy_prefix)

    def tokenize_rest(self, data: bytes) -> list[int]:
        return self._from_tokenizer(self.tokenizer.tokenize(data))

    def _from_tokenizer(self, tokens: list[int]) -> list[int]:
        """For a source that has tokens of its own."""
        return tokens

    def tokenize_edited(self, raw: bytes, edits: list[Edit]) -> list[int]:
        # A tokenizer that adds a space would add another to the edited text.
        if edits:
            own = self._from_tokenizer(self.tokenizer.own_tokens(raw))
            if self.text(own) == edited(raw, edits):
                return own
        return super().tokenize_edited(raw, edits)

    def reading(self, data: bytes) -> bytes:
        # After a prompt, a text's first space stands where the tokenizer would put its own.
        lead = self.tokenizer.spacing.prefix and not self.dummy_prefix and data.startswith(b" ")
        return data[:lead] + self.tokenizer.reading(data[lead:])

    def edits(self, data: bytes) -> list[Edit]:
        """A tokenizer of words gives `a-b` and `a - b` the same tokens, which spell only one."""
        if not (self.tokenizer.spacing.prefix or self.spacing.suffix):
            return []
        return [] if (reading := self.reading(data)) == data else respacing(data, reading)
