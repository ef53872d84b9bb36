"""A Hugging Face causal language model as a source."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fstlm.errors import Error, summary
from fstlm.sources.source import Context, Distribution, Source
from fstlm.sources.tokenizer import Tokenizer
from fstlm.sources.tree import TreeEvaluator
from fstlm.strings import Unit

MAX_WINDOW = 8192  # bounds the cache for models that declare far more
_UNDERFLOW = -80.0  # float32 holds probabilities down to exp(-87)


class TransformerSource(Source):
    """When the model's window is full, it restarts with BOS and the later half of the tokens."""

    batch_size = 256
    max_live = 4096

    def __init__(self, name: str, model: Any, tokenizer: Any, unit: Unit) -> None:
        self.model = model.eval()
        self.tokenizer = Tokenizer(name, tokenizer, model, unit)
        positions = min(getattr(model.config, "max_position_embeddings", MAX_WINDOW), MAX_WINDOW)
        super().__init__(name, self.tokenizer.vocabulary, positions - 1, positions // 2)
        self.dummy_prefix, self.eos_as_bos = self.tokenizer.dummy_prefix, self.tokenizer.eos_as_bos
        self._columns = np.array(self.tokenizer.ids + self.tokenizer.eos)
        try:
            _require_full_attention(model.config, positions)
            self.tree = TreeEvaluator(model, self.tokenizer.ids, self.tokenizer.bos, positions)
            self._compare_with_plain_pass()
        except Exception as error:  # an architecture that cannot take the mask fails in any way
            raise Error(
                f"the {model.config.model_type} model {name!r} cannot take a tree attention mask "
                f"({summary(error)}); use a model with full attention, such as GPT-2, Pythia or "
                "SmolLM2, or wrap this one with fstlm.from_function"
            ) from error

    def _compare_with_plain_pass(self) -> None:
        """Runs a branch whose cache slots are out of order, so that only the mask can be right."""
        a, b, c = (self.vocabulary.eos * k // 4 for k in (1, 2, 3))
        trunk = self.extend(self.start, a)
        decoy, branch = self.extend(trunk, b), self.extend(self.extend(trunk, c), b)
        list(self.tree.logits([self.extend(self.extend(decoy, a), a)]))
        found = dict(self.tree.logits([branch, decoy]))[branch]
        ids = [self.tokenizer.bos, *(self.tokenizer.ids[token] for token in (a, c, b))]
        with torch.inference_mode():
            plain = self.model(input_ids=torch.tensor([ids])).logits[0, -1].numpy()
        self.tree.forget()
        if not np.allclose(found, plain, rtol=1e-4, atol=2e-3 * float(plain.std())):
            raise ValueError("its results differ from a plain forward pass")

    def forget(self) -> None:
        super().forget()
        self.tree.forget()

    def tokenize_rest(self, data: bytes) -> list[int]:
        return self.tokenizer.tokenize(data)

    def _evaluate(self, contexts: list[Context]) -> Iterator[tuple[Context, Distribution]]:
        for context, logits in self.tree.logits(contexts):
            yield context, self._distribution(logits)

    def _distribution(self, logits: NDArray[np.float32]) -> Distribution:
        """A softmax over the ordinary tokens and the ends, which are added up."""
        scores: Distribution = logits.take(self._columns)
        top = scores.max()
        if not np.isfinite(top):
            raise Error(f"{self.name!r} gave the logit {top}; its weights may be damaged")
        scores -= top
        if scores.min() < _UNDERFLOW:
            scores = scores.astype(np.float64)
        np.exp(scores, out=scores)
        scores /= scores.sum()
        eos = self.vocabulary.eos
        return np.append(scores[:eos], scores[eos:].sum())


def _require_full_attention(config: Any, positions: int) -> None:
    """Refuses what a short comparison cannot show: attention that is limited only far back."""
    kinds = getattr(config, "layer_types", None) or getattr(config, "attention_layers", None)
    window = getattr(config, "sliding_window", None)
    if kinds:
        others = sorted(set(kinds) - {"full_attention"})
        if others:
            raise ValueError(f"it has layers of type {others[0]!r}")
    elif window and window < positions and getattr(config, "use_sliding_window", True):
        raise ValueError("it has a sliding window")
