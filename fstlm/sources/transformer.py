"""A Hugging Face language model as a source."""

from collections.abc import Hashable, Iterator
from copy import deepcopy
from typing import Any

from fstlm.errors import Error
from fstlm.sources.architecture import require_unmasked
from fstlm.sources.batches import BatchEvaluator
from fstlm.sources.hub import quiet
from fstlm.sources.network import Network
from fstlm.sources.prompt import Prompt, decoder_start, read_prompt
from fstlm.sources.softmax import Softmax
from fstlm.sources.source import Context, Distribution, Source
from fstlm.sources.tokenizer import Tokenizer
from fstlm.sources.tree import TreeEvaluator
from fstlm.sources.trials import try_out
from fstlm.strings import Unit


class Checkpoint:
    """A model and its tokenizer, read and tried out once for every prompt to share."""

    def __init__(
        self,
        name: str,
        model: Any,
        tokenizer: Any,
        unit: Unit,
        *,
        borrowed: bool,
        revision: str | None,
    ) -> None:
        require_unmasked(name, model.config)
        self.name, self.revision = name, revision
        with quiet():
            self.network = network = Network(model, borrowed=borrowed)
            self.tokenizer = read = Tokenizer(name, tokenizer, network.base, unit)
            self.decoder_start = decoder_start(read, network.base) if network.has_encoder else None
            self.abilities = try_out(network, read, self.decoder_start or read.opening)
        self.softmax = Softmax(name, read.ids, read.eos)


class TransformerSource(Source):
    """When the window is full, it restarts with BOS, the prompt and the later half of the text."""

    batch_size = 256
    spare_contexts = 12
    max_live = 4096

    def __init__(self, checkpoint: Checkpoint, prompt: Prompt = None) -> None:
        self._checkpoint = checkpoint
        network, self.tokenizer = checkpoint.network, checkpoint.tokenizer
        self.model = network.model
        opening = read_prompt(prompt, self.tokenizer, checkpoint.decoder_start)
        positions = network.architecture.positions
        room = positions - len(opening.ids)
        if room < 1 or len(opening.encoder) > positions:
            raise Error(
                f"the prompt takes {len(opening.encoder or opening.ids):,} tokens, and "
                f"{checkpoint.name!r} has room for {positions - (not opening.encoder):,}; "
                "shorten it"
            )
        super().__init__(checkpoint.name, self.tokenizer.vocabulary, room, (room + 1) // 2)
        self.prompt, self.revision = deepcopy(prompt), checkpoint.revision
        self.dummy_prefix, self.eos_as_bos = opening.dummy_prefix, opening.eos_as_bos

        ids, abilities = self.tokenizer.ids, checkpoint.abilities
        self._tree_depth = abilities.tree_length - len(opening.ids)
        self.tree = TreeEvaluator(network, ids, opening.ids) if self._tree_depth >= 0 else None
        self.batches = BatchEvaluator(network, ids, opening, steps=abilities.steps)

    def with_prompt(self, prompt: Prompt) -> "TransformerSource":
        return TransformerSource(self._checkpoint, prompt)

    def forget(self) -> None:
        super().forget()
        self.batches.forget()
        if self.tree:
            self.tree.forget()

    def tokenize_rest(self, data: bytes) -> list[int]:
        return self.tokenizer.tokenize(data)

    def fingerprint(self) -> Hashable:
        return self._checkpoint.network.fingerprint()

    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]:
        contexts = list(dict.fromkeys(contexts))
        short = [context for context in contexts if context.depth <= self._tree_depth]
        long = [context for context in contexts if context.depth > self._tree_depth]
        for found in (self.tree.logits(short) if self.tree else (), self.batches.logits(long)):
            for context, logits in found:
                yield context, self._checkpoint.softmax(logits)
