"""A HiCI model as a source."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from fstlm.neural.hici.layers import Parts
from fstlm.neural.hici.plan import Lineage
from fstlm.neural.hici.tree import SegmentTree
from fstlm.sources.locks import lock_of
from fstlm.sources.logprob_cache import Columns
from fstlm.sources.placement import names_of
from fstlm.sources.prompt import Prompt, read_prompt
from fstlm.sources.prompted import PromptedSource
from fstlm.sources.sizes import Sizes, sizes_for
from fstlm.sources.source import Context
from fstlm.sources.tokenizer import Tokenizer
from fstlm.sources.torch_source import Evaluated


class HiCISource(PromptedSource):
    """A source with no window. Segments are counted from BOS, through the prompt."""

    def __init__(self, parts: Parts, tokenizer: Tokenizer, prompt: Prompt) -> None:
        self._parts, self.tokenizer = parts, tokenizer
        self._opening = opening = read_prompt(prompt, tokenizer, None)
        columns = Columns(tokenizer.name, tokenizer.ids, tokenizer.eos)
        sizes = sizes_for(parts.backbone, parts.backbone.lm_head.weight.device)
        super().__init__(tokenizer.vocabulary, columns, sizes)
        self.prompt = deepcopy(prompt)
        self._open(tokenizer, opening)
        self.locks = (lock_of(parts.backbone),)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"tree": None}

    def placement(self) -> tuple[str, str]:
        weight = self._parts.backbone.lm_head.weight
        return names_of(weight.device, weight.dtype)

    def resize(self, sizes: Sizes) -> None:
        super().resize(sizes)
        lineage = Lineage(self.start, self.tokenizer.ids, self._opening.ids)
        self.tree = SegmentTree(self._parts, lineage, sizes, self.counts)

    def with_prompt(self, prompt: Prompt) -> "HiCISource":
        return HiCISource(self._parts, self.tokenizer, prompt)

    def forget(self) -> None:
        super().forget()
        self.tree.forget()

    def _logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        return self.tree.logits(sorted(contexts, key=contexts.__getitem__))
