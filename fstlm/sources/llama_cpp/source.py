"""A GGUF file as a source."""

import warnings
from collections.abc import Iterator
from copy import deepcopy
from functools import reduce
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from fstlm.errors import Error
from fstlm.sources.llama_cpp.sequences import Sequences
from fstlm.sources.llama_cpp.tokenizer import GgufTokenizer
from fstlm.sources.llama_cpp.weights import Weights
from fstlm.sources.locks import Lock
from fstlm.sources.logprob_cache import Columns
from fstlm.sources.prompt import Prompt, read_prompt, room_after
from fstlm.sources.prompted import QUADRATIC, PromptedSource
from fstlm.sources.sizes import CPU
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated
from fstlm.strings import Unit


class GgufFile:
    """The weights, tokenizer and cache of a GGUF file, which all its prompts share."""

    def __init__(self, path: str, device: Any, unit: Unit) -> None:
        self.weights, self.lock = Weights(path, device), Lock()
        self.tokenizer = GgufTokenizer(self.weights, unit)
        self.columns = Columns(path, self.tokenizer.ids, self.tokenizer.eos)
        self.sequences = Sequences(self.weights, self.tokenizer.rows)
        if self.weights.is_recurrent:
            cause = "has recurrent layers, whose state llama.cpp cannot take back"
            warnings.warn(f"{path!r} {cause}, {QUADRATIC}", RuntimeWarning, stacklevel=1)

    def __reduce__(self) -> NoReturn:
        raise Error(
            "a model in llama.cpp's memory cannot be pickled or copied; pass on its path, and call "
            f"fstlm.load({self.weights.path!r}) where it is needed"
        )


class GgufSource(PromptedSource):
    """A GGUF model after a prompt.

    When the window is full, it restarts with BOS, the prompt and the later half of the text.
    """

    def __init__(self, file: GgufFile, prompt: Prompt) -> None:
        self.file, tokenizer, weights = file, file.tokenizer, file.weights
        opening = read_prompt(prompt, tokenizer, None)
        room = room_after(opening, weights.positions, weights.path)
        super().__init__(tokenizer.vocabulary, file.columns, CPU, room, (room + 1) // 2)
        self._open(tokenizer, opening)
        self.prompt, self.locks, self.counts = deepcopy(prompt), (file.lock,), file.sequences.counts
        if weights.is_recurrent:
            self.spare_contexts = 0
        # Each context as the cache knows it: after the prompt, and in the model's own ids.
        first, *others = opening.ids
        self._nodes = WeakKeyDictionary({self.start: reduce(Context, others, Context(None, first))})

    def placement(self) -> tuple[str, str]:
        return self.file.weights.device, self.file.weights.dtype

    def with_prompt(self, prompt: Prompt) -> "GgufSource":
        return GgufSource(self.file, prompt)

    def forget(self) -> None:
        super().forget()
        self.file.sequences.forget()

    def _node(self, context: Context) -> Context:
        unknown = []
        while context.parent and context not in self._nodes:
            unknown.append(context)
            context = context.parent
        node = self._nodes[context]
        for context in reversed(unknown):
            node = self._nodes[context] = Context(node, self.tokenizer.ids[context.token])
        return node

    def _logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        asked = {self._node(context): context for context in contexts}
        for nodes, logits in self.file.sequences.logits({x: contexts[asked[x]] for x in asked}):
            yield Evaluated([asked[node] for node in nodes], logits)
