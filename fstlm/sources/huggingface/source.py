"""A Hugging Face language model as a source."""

import warnings
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from copy import deepcopy
from typing import Any

from fstlm.sources.huggingface.architecture import require_unmasked
from fstlm.sources.huggingface.hub import quiet
from fstlm.sources.huggingface.network import Network
from fstlm.sources.huggingface.padded import PaddedEvaluator
from fstlm.sources.huggingface.states import StateEvaluator
from fstlm.sources.huggingface.tokenizer import HuggingFaceTokenizer
from fstlm.sources.huggingface.tree import TreeEvaluator
from fstlm.sources.huggingface.trials import Abilities, try_out
from fstlm.sources.locks import holding
from fstlm.sources.logprob_cache import Columns
from fstlm.sources.placement import names_of
from fstlm.sources.prompt import Opening, Prompt, decoder_start, read_prompt, room_after
from fstlm.sources.prompted import QUADRATIC, PromptedSource
from fstlm.sources.sizes import Sizes, sizes_for
from fstlm.sources.source import Context
from fstlm.sources.torch_source import Evaluated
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
        self.network = network = Network(model, borrowed=borrowed)
        with holding([network.lock]), quiet():
            self.tokenizer = read = HuggingFaceTokenizer(name, tokenizer, network.base, unit)
            self.decoder_start = decoder_start(read, network.base) if network.has_encoder else None
            self.abilities = try_out(network, read, self.decoder_start or read.opening)
        self.columns = Columns(name, read.ids, read.eos)
        if self.abilities.way == "padded":
            cause = "can neither take a tree mask nor branch from a saved state"
            warnings.warn(f"{name!r} {cause}, {QUADRATIC}", RuntimeWarning, stacklevel=1)


class DecoderSource(PromptedSource):
    """Runs a transformers model in the fastest way that passed its trials.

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
        self._device = network.device
        sizes = sizes_for(network.model, network.device)
        with holding([network.lock]):
            super().__init__(vocabulary, columns, sizes, window, (window + 1) // 2)
        self.locks = (network.lock,)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"evaluators": None}

    def placement(self) -> tuple[str, str]:
        return names_of(self.network.device, self.network.dtype)

    def resize(self, sizes: Sizes) -> None:
        super().resize(sizes)
        network, ids, opening, counts = self.network, self._ids, self._opening, self.counts
        way, slides, pads, steps = self._abilities
        self.evaluators: list[TreeEvaluator | StateEvaluator | PaddedEvaluator]
        if way == "tree":
            # No key from before a switch is of use after it, so each has a tree of its own.
            lengths = [0, *(switch + 1 for switch in network.architecture.switches)]
            trees = [
                TreeEvaluator(network, ids, opening.ids, sizes, counts, x, slides=slides)
                for x in lengths
            ]
            # A search through a grammar runs about a token for each symbol, and all must fit.
            self.shared_symbols = min(self.shared_symbols, trees[0].capacity)
            self.evaluators = [*trees]
        elif way == "states":
            saved = StateEvaluator(network, ids, opening, sizes, counts, pads=pads)
            # The states along a draft must last until the search has branched off them.
            self.batch_size = min(self.batch_size, saved.states // 4)
            self.shared_symbols = min(self.shared_symbols, saved.capacity, saved.states)
            self.evaluators, self.spare_contexts = [saved], 0
        else:
            self.evaluators = [PaddedEvaluator(network, ids, opening, sizes, counts, steps=steps)]
            self.spare_contexts = 0  # each would cost a whole row

    def forget(self) -> None:
        super().forget()
        for evaluator in self.evaluators:
            evaluator.forget()
        if self.network.device != self._device:  # the user has moved the model
            self._device = self.network.device
            self.resize(sizes_for(self.network.model, self._device))

    def fingerprint(self) -> Hashable:
        return self.network.fingerprint()

    def _logits(self, contexts: dict[Context, int]) -> Iterator[Evaluated]:
        if len(self.evaluators) == 1:
            yield from self.evaluators[0].logits(contexts)
            return
        switches, opened = self.network.architecture.switches, len(self._opening.ids)
        for number, tree in enumerate(self.evaluators):
            own = (x for x in contexts if bisect_left(switches, opened + x.depth) == number)
            yield from tree.logits({context: contexts[context] for context in own})


class TransformerSource(DecoderSource):
    """A pretrained model after a prompt."""

    tokenizer: HuggingFaceTokenizer

    def __init__(self, pretrained: Pretrained, prompt: Prompt = None) -> None:
        network, tokenizer = pretrained.network, pretrained.tokenizer
        self.pretrained, self.model = pretrained, network.model
        opening = read_prompt(prompt, tokenizer, pretrained.decoder_start)
        room = room_after(opening, network.architecture.positions, pretrained.name)
        super().__init__(
            network,
            pretrained.abilities,
            tokenizer.vocabulary,
            pretrained.columns,
            tokenizer.ids,
            opening,
            room,
        )
        self._open(tokenizer, opening)
        self.name, self.revision = pretrained.name, pretrained.revision
        self.prompt = deepcopy(prompt)

    def with_prompt(self, prompt: Prompt) -> "TransformerSource":
        return TransformerSource(self.pretrained, prompt)
