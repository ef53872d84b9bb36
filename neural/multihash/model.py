"""MultiHashFormer: Qwen3 between a hash encoder and a hash decoder."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from typing import Any, Self

import torch
from torch.nn import functional
from transformers import Qwen3Config, Qwen3ForCausalLM

from fstlm.automata.transducer import Transducer
from fstlm.errors import Error, whole_number
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.model import LanguageModel
from fstlm.neural.model import IGNORE, Batch, NeuralModel
from fstlm.neural.multihash import memory, transducers
from fstlm.neural.multihash.hash_ids import HashIdSource
from fstlm.neural.multihash.layers import UNCOUNTED, BucketTable, HashDecoder, HashEncoder
from fstlm.neural.multihash.shape import Shape
from fstlm.neural.multihash.signatures import (
    Signature,
    assign,
    padding_id,
    ranks_in,
    token_names,
    written_ids,
)
from fstlm.neural.multihash.source import ChainSource
from fstlm.neural.tokenizers import dump_tokenizer, ends, restore_tokenizer
from fstlm.sources.huggingface.source import Pretrained, TransformerSource
from fstlm.sources.huggingface.tokenizer import HuggingFaceTokenizer
from fstlm.sources.prompt import Prompt
from fstlm.storage import Contents
from fstlm.strings import Unit

_SCORES = 1 << 21  # held at once when renormalising


class MultiHashFormer(NeuralModel):
    """A causal language model whose parameters do not depend on its vocabulary.

    After Xue, Yamaguchi and Aletras, "MultiHashFormer" (arXiv 2606.28057). The default form has a
    decoder and signatures of our own.

    Args:
        tokenizer: A fast one of transformers'. The model keeps a copy.
        shape: The default is small enough to train on a CPU.
        texts: Their commonest tokens get a bucket of their own. By default the first ids do.
    """

    _kind, _format = "multihash", 2

    def __init__(
        self, tokenizer: Any, shape: Shape | None = None, *, texts: Iterable[str] | None = None
    ) -> None:
        super().__init__(None)
        self.shape = shape = Shape() if shape is None else shape
        if not isinstance(shape, Shape):
            raise Error(f"shape={shape!r:.60} must be a Shape, such as Shape.preset('100m-h4b16k')")
        if torch.get_default_device().type == "cpu":
            memory.require_room(shape)
        self.table = BucketTable(shape)
        # With both ends replaced it is still a causal model of transformers', and runs in trees.
        self._network = backbone(shape, 1)
        self._network.model.embed_tokens = HashEncoder(shape, self.table)
        self._network.lm_head = HashDecoder(shape, self.table)
        self._adopt(tokenizer, [], None if texts is None else ranks_in(texts, tokenizer))

    def _adopt(self, tokenizer: Any, known: list[list[int]], ranks: Sequence[int] | None) -> None:
        names = token_names(tokenizer)
        # As it will be once stored, and safe from the caller's `add_tokens`.
        tokenizer = restore_tokenizer(dump_tokenizer(tokenizer))
        shape, pad = self.shape, padding_id(tokenizer)
        ranks = (ranks or range(len(names))) if shape.form == "chain" else None
        table = assign(names, pad, shape.hashes, shape.buckets, known, ranks)
        self.table.register(table, names, written_ids(tokenizer))
        self.tokenizer, self._network.config.vocab_size = tokenizer, len(names)

    @property
    def signatures(self) -> dict[str, Signature]:
        """Each token's buckets, by its name in the tokenizer."""
        pairs = zip(token_names(self.tokenizer), self.table.signatures.tolist(), strict=False)
        return {name: tuple(row) for name, row in pairs if name is not None}

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """From ids (rows, positions) to the log probability that each token's signature is next.

        In the published form, their probabilities lack the mass on unassigned signatures.
        """
        scores: torch.Tensor = self._network.lm_head(self._states(ids))
        return scores

    def _states(self, ids: torch.Tensor) -> torch.Tensor:
        self._require_known(ids)
        states: torch.Tensor = self._network.model(input_ids=ids, use_cache=False).last_hidden_state
        return states

    def _require_known(self, ids: torch.Tensor) -> None:
        size = len(self.table.signatures)
        if len(strange := ids[(ids < 0) | (ids >= size)]):
            raise Error(
                f"the id {int(strange[0])} is not among the model's {size:,}; use its own "
                "tokenizer, and after adding tokens call expand"
            )

    def loss(self, batch: Batch) -> torch.Tensor:
        """The coordinates' cross entropies, summed. As published, it exceeds `token_losses`."""
        if torch.is_grad_enabled():
            memory.require_room_to_train(self.shape, batch.ids.numel(), batch.ids.device)
        return self._signature_losses(batch).mean()

    def _signature_losses(self, batch: Batch) -> torch.Tensor:
        """Of the targets that are scored. It follows only their own signatures."""
        scored = batch.targets != IGNORE
        self._require_known(targets := batch.targets[scored])
        if self.shape.form == "chain" and not torch.isin(targets, self.table.written).all():
            raise Error("a target is a special token, which no text holds; make it -100 to skip it")
        buckets = self.table.signatures[targets]
        coordinates = self._network.lm_head.coordinates(self._states(batch.ids)[scored], buckets)
        logs = [x.gather(1, buckets[:, k : k + 1]) for k, x in enumerate(coordinates)]
        return -torch.cat(logs, 1).sum(1)

    def token_losses(self, batch: Batch) -> torch.Tensor:
        if self.shape.form == "chain":
            own = self._signature_losses(batch)
            return own.new_zeros(batch.targets.shape).masked_scatter(batch.targets != IGNORE, own)
        self._require_known(batch.targets[batch.targets != IGNORE])
        size = max(_SCORES // len(self.table.signatures), 1)
        states, targets = self._states(batch.ids).flatten(0, 1), batch.targets.flatten()
        losses = [
            functional.cross_entropy(self._network.lm_head(part), wanted, reduction="none")
            for part, wanted in zip(
                torch.split(states, size), torch.split(targets, size), strict=True
            )
        ]
        return torch.cat(losses).view_as(batch.targets)

    def expand(self, tokenizer: Any) -> None:
        """Takes a tokenizer that has this one's tokens and then more. No parameter changes."""
        old, new = token_names(self.tokenizer), token_names(tokenizer)
        for i, name in enumerate(old):
            if new[i : i + 1] != [name]:
                found = repr(new[i]) if i < len(new) else "missing"
                raise Error(
                    f"the new tokenizer must keep every old id, but {i} was {name!r} and is "
                    f"{found:.60}; add tokens to the model's own tokenizer"
                )
        if ends(tokenizer) != ends(self.tokenizer):
            raise Error("the new tokenizer must keep the old one's bos_token and eos_token")
        self._adopt(tokenizer, self.table.signatures.tolist(), None)

    def freeze_middle(self, keep: int = 2) -> None:
        """Stops the training of all the backbone's layers but the first and the last `keep`."""
        keep, layers = whole_number("keep", keep, least=0), self._network.model.layers
        for i, layer in enumerate(layers):
            layer.requires_grad_(not keep <= i < len(layers) - keep)

    def to_signatures(self) -> Transducer:
        """From tokens to their hash ids, and then those of the end."""
        return transducers.to_signatures(*self._codes())

    def to_tokens(self) -> Transducer:
        """From any hash ids to tokens, with `UNASSIGNED` for a signature that is no token's."""
        return transducers.to_tokens(*self._codes(), self.shape.buckets)

    def hash_ids(self) -> LanguageModel:
        """A copy, as a model of hash ids. Its sums are exact."""
        read, table = self._read_tokenizer(), self.table.signatures
        network = deepcopy(self._network).eval()
        opening, end = table[read.opening].tolist(), tuple(table[read.eos[0]].tolist())
        source = HashIdSource(network, self.shape, opening, end)
        return LanguageModel(Pipeline(source), Settings().override(0, None, None))

    def _read_tokenizer(self) -> HuggingFaceTokenizer:
        return HuggingFaceTokenizer(type(self).__name__, self.tokenizer, self._network, "token")

    def _codes(self) -> tuple[dict[str, Signature], Signature]:
        """The signatures of the tokens that a text can hold, and that of its end."""
        read, table = self._read_tokenizer(), list(map(tuple, self.table.signatures.tolist()))
        pairs = zip(read.vocabulary.names, read.ids, strict=True)
        return {name: table[i] for name, i in pairs}, table[read.eos[0]]

    def _settings(self) -> dict[str, Any]:
        settings = asdict(self.shape)
        if self.shape.form == "published":  # as in version 1, which had no other
            del settings["form"]
        return settings

    def _prepare(self, counts: Any, resumed: Mapping[str, Any] | None) -> None:
        table = self.table
        if resumed is not None and "form" not in resumed:
            self.shape, table.counts = replace(self.shape, form="published"), None
        if table.counts is None or counts is None or not (new := table.counts == UNCOUNTED).any():
            return
        # Added tokens get the share that they have of their own corpus.
        scale = max(int(table.counts[~new].sum()) / counts.sum(), 1)
        found = torch.zeros_like(table.counts)
        found[: len(counts)] = torch.from_numpy(counts * scale)[: len(found)].round()
        table.counts[new] = found[new]

    def _contents(self) -> Contents:
        # A tokenizer that has outgrown the table would make a folder that cannot be opened.
        self._require_known(torch.tensor([len(token_names(self.tokenizer)) - 1]))
        return super()._contents()

    @classmethod
    def _build(cls, settings: Mapping[str, Any], tokenizer: Any) -> Self:
        return cls(tokenizer, Shape(**{"form": "published", **settings}))

    def _source(self, name: str, unit: Unit, prompt: Prompt) -> TransformerSource:
        network, inner = self._network, self._network.model
        # Casting to half precision has also rounded the rotary frequencies.
        inner.rotary_emb = type(inner.rotary_emb)(network.config).to(self.table.weight.device)
        pretrained = Pretrained(name, network, self.tokenizer, unit, borrowed=False, revision=None)
        kind = ChainSource if self.shape.form == "chain" else TransformerSource
        return kind(pretrained, prompt)


def backbone(shape: Shape, tokens: int) -> Any:
    """Qwen3 with ordinary embeddings. Defaults are spelled out, since folders depend on them."""
    options: dict[str, Any] = {
        "vocab_size": tokens,
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "intermediate_size": shape.feed_forward,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.width // shape.heads,
        "max_position_embeddings": shape.length,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "rope_theta": 10_000.0,
        "attention_bias": False,
        "tie_word_embeddings": False,
    }
    build: Any = Qwen3ForCausalLM
    return build(Qwen3Config(**options))


def require_readable_tokenizer(model: MultiHashFormer) -> None:
    model._read_tokenizer()  # noqa: SLF001
