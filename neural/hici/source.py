"""A HiCI model as a source."""

from collections.abc import Iterator
from copy import deepcopy

from fstlm.neural.hici.layers import Parts
from fstlm.neural.hici.plan import Lineage
from fstlm.neural.hici.tree import SegmentTree
from fstlm.sources.prompt import Prompt, read_prompt
from fstlm.sources.softmax import Softmax
from fstlm.sources.source import Context, Distribution, Source
from fstlm.sources.tokenizer import Tokenizer


class HiCISource(Source):
    """It has no window. Segments are counted from BOS, through the prompt."""

    batch_size = 256
    max_live = 4096

    def __init__(self, parts: Parts, tokenizer: Tokenizer, prompt: Prompt) -> None:
        super().__init__(tokenizer.name, tokenizer.vocabulary)
        self._parts, self._tokenizer = parts, tokenizer
        opening = read_prompt(prompt, tokenizer, None)
        self.prompt = deepcopy(prompt)
        self.dummy_prefix, self.eos_as_bos = opening.dummy_prefix, opening.eos_as_bos
        self._softmax = Softmax(tokenizer.name, tokenizer.ids, tokenizer.eos)
        self.tree = SegmentTree(parts, Lineage(self.start, tokenizer.ids, opening.ids))

    def with_prompt(self, prompt: Prompt) -> "HiCISource":
        return HiCISource(self._parts, self._tokenizer, prompt)

    def forget(self) -> None:
        super().forget()
        self.tree.forget()

    def tokenize_rest(self, data: bytes) -> list[int]:
        return self._tokenizer.tokenize(data)

    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]:
        for context, logits in self.tree.logits(contexts):
            yield context, self._softmax(logits)
