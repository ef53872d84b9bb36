"""A Hugging Face language model as a source."""

from collections.abc import Hashable, Iterator, Sequence
from copy import deepcopy
from typing import Any

from fstlm.errors import Error
from fstlm.sources.huggingface.architecture import require_unmasked
from fstlm.sources.huggingface.hub import quiet
from fstlm.sources.huggingface.network import Network
from fstlm.sources.huggingface.padded import PaddedEvaluator
from fstlm.sources.huggingface.prompt import Opening, Prompt, decoder_start, read_prompt
from fstlm.sources.huggingface.tokenizer import Tokenizer
from fstlm.sources.huggingface.tree import TreeEvaluator
from fstlm.sources.huggingface.trials import Abilities, try_out
from fstlm.sources.logprob_cache import Columns
from fstlm.sources.sizes import Sizes, sizes_for
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated, TorchSource
from fstlm.sources.vocabulary import Vocabulary
from fstlm.strings import Unit


class Pretrained:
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
        self.columns = Columns(name, read.ids, read.eos)


class DecoderSource(TorchSource):
    """Runs a model of transformers' in a tree as far as that is right, and in padded rows beyond.

    When the window is full, it restarts with BOS, the prompt and the later half of the text.

    Args:
        ids: The network's id for each token.
        window: The tokens that fit after `opening`.
    """

    def __init__(
        self,
        network: Network,
        abilities: Abilities,
        vocabulary: Vocabulary,
        columns: Columns,
        ids: Sequence[int],
        opening: Opening,
        window: int,
    ) -> None:
        self.network, self._abilities, self._ids, self._opening = network, abilities, ids, opening
        self._tree_depth = abilities.tree_length - len(opening.ids)
        self._device = network.device
        sizes = sizes_for(network.model, network.device)
        super().__init__(vocabulary, columns, sizes, window, (window + 1) // 2)
        self.dummy_prefix, self.eos_as_bos = opening.dummy_prefix, opening.eos_as_bos

    def resize(self, sizes: Sizes) -> None:
        super().resize(sizes)
        network, ids, opening, counts = self.network, self._ids, self._opening, self.counts
        steps = self._abilities.steps
        self.padded = PaddedEvaluator(network, ids, opening, sizes, counts, steps=steps)
        self.tree: TreeEvaluator | None = None
        if self._tree_depth >= 0:
            self.tree = TreeEvaluator(network, ids, opening.ids, sizes, counts)
            # A search through a grammar runs about a token for each symbol, and all must fit.
            self.shared_symbols = min(self.shared_symbols, self.tree.capacity)
        if self._tree_depth < (self.window or 0):
            self.spare_contexts = 0  # each would cost a whole padded row

    def forget(self) -> None:
        super().forget()
        self.padded.forget()
        if self.tree:
            self.tree.forget()
        if self.network.device != self._device:  # the user has moved the model
            self._device = self.network.device
            self.resize(sizes_for(self.network.model, self._device))

    def fingerprint(self) -> Hashable:
        return self.network.fingerprint()

    def _logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        long = [context for context in contexts if context.depth > self._tree_depth]
        if long:
            contexts = {x: text for x, text in contexts.items() if x.depth <= self._tree_depth}
        if self.tree:
            yield from self.tree.logits(contexts)
        yield from self.padded.logits(long)


class TransformerSource(DecoderSource):
    """A pretrained model after a prompt."""

    def __init__(self, pretrained: Pretrained, prompt: Prompt = None) -> None:
        network, tokenizer = pretrained.network, pretrained.tokenizer
        self.pretrained, self.tokenizer, self.model = pretrained, tokenizer, network.model
        opening = read_prompt(prompt, tokenizer, pretrained.decoder_start)
        positions = network.architecture.positions
        room = positions - len(opening.ids)
        if room < 1 or len(opening.encoder) > positions:
            raise Error(
                f"the prompt takes {len(opening.encoder or opening.ids):,} tokens, and "
                f"{pretrained.name!r} has room for {positions - (not opening.encoder):,}; "
                "shorten it"
            )
        super().__init__(
            network,
            pretrained.abilities,
            tokenizer.vocabulary,
            pretrained.columns,
            tokenizer.ids,
            opening,
            room,
        )
        self.name, self.revision = pretrained.name, pretrained.revision
        self.prompt = deepcopy(prompt)

    def with_prompt(self, prompt: Prompt) -> "TransformerSource":
        return TransformerSource(self.pretrained, prompt)

    def tokenize_rest(self, data: bytes) -> list[int]:
        return self.tokenizer.tokenize(data)
