"""A HiCI model as a source."""

from collections.abc import Iterator
from copy import deepcopy

from fstlm.neural.hici.layers import Parts
from fstlm.neural.hici.plan import Lineage
from fstlm.neural.hici.tree import SegmentTree
from fstlm.sources.huggingface.prompt import Prompt, read_prompt
from fstlm.sources.huggingface.tokenizer import Tokenizer
from fstlm.sources.logprob_cache import Columns
from fstlm.sources.sizes import Sizes, sizes_for
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated, TorchSource


class HiCISource(TorchSource):
    """It has no window. Segments are counted from BOS, through the prompt."""

    def __init__(self, parts: Parts, tokenizer: Tokenizer, prompt: Prompt) -> None:
        self._parts, self.tokenizer = parts, tokenizer
        self._opening = opening = read_prompt(prompt, tokenizer, None)
        columns = Columns(tokenizer.name, tokenizer.ids, tokenizer.eos)
        sizes = sizes_for(parts.backbone, parts.backbone.lm_head.weight.device)
        super().__init__(tokenizer.vocabulary, columns, sizes)
        self.prompt = deepcopy(prompt)
        self.dummy_prefix, self.eos_as_bos = opening.dummy_prefix, opening.eos_as_bos

    def resize(self, sizes: Sizes) -> None:
        super().resize(sizes)
        lineage = Lineage(self.start, self.tokenizer.ids, self._opening.ids)
        self.tree = SegmentTree(self._parts, lineage, sizes, self.counts)

    def with_prompt(self, prompt: Prompt) -> "HiCISource":
        return HiCISource(self._parts, self.tokenizer, prompt)

    def forget(self) -> None:
        super().forget()
        self.tree.forget()

    def tokenize_rest(self, data: bytes) -> list[int]:
        return self.tokenizer.tokenize(data)

    def _logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        return self.tree.logits(sorted(contexts, key=contexts.__getitem__))
