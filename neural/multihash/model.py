"""MultiHashFormer: Qwen3 between a hash encoder and a hash decoder."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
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

    The method is that of Xue, Yamaguchi and Aletras (arXiv 2606.28057). Each token has a
    *signature*: one of B buckets from each of H hash functions. The encoder takes the mean of a
    token's H bucket embeddings, weighted by a gate that sees each one alone, and applies a linear
    layer. The backbone is transformers' Qwen3. The decoder predicts the H coordinates of the next
    signature in turn, and updates its state after each. It has two forms with the same parameters,
    which `Shape.form` selects.

    The default, `"chain"`, is ours:

    - A coordinate's softmax is over the buckets with which some token's signature continues. The
      log of those tokens' counts is added to each logit, as a unigram prior.
    - The state is updated with the chosen bucket's embedding, normalised.
    - A token's probability is the product of its coordinates' probabilities.
    - The counts are those in the first `Corpus` that the model is trained on, plus one. They never
      change.

    The paper's form is `"published"`:

    - A coordinate's softmax is over all buckets, and the state is updated with the expected
      embedding.
    - A token's probability is the product of its coordinates', renormalised over the vocabulary.
    - The coordinates are independent given the context, so each counts the same evidence again. The
      model is overconfident about likely tokens, and most of its mass is on signatures that no
      token has.

    A folder that names no form opens in the published form, and a published run resumes in that
    form whatever the `Shape` says.

    As a source it behaves like a Hugging Face model, with prompts and a sliding window. The chain
    form sums a range of tokens from their signatures where that is cheaper than scoring the whole
    vocabulary. With a temperature or an unknown token it always scores the whole vocabulary.

    Args:
        tokenizer: The result of `learn_tokenizer`, or any fast tokenizer from transformers.
        shape: The sizes and the form. The default is small enough to train on a CPU.
        texts: In the chain form, the most common tokens of these texts each get a bucket of their
            own. By default the lowest ids do.

    Attributes:
        tokenizer: The model's own copy of the tokenizer.
        shape: The model's `Shape`.

    Raises:
        Error: There are more than (B - 1)^H + 1 tokens, so some would share a signature.
        LimitError: The model is estimated to need more than the machine's or the container's
            memory. A training step is checked in the same way; training takes about 36 bytes a
            parameter while it saves. Memory that other programs use is not counted.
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
        # With these two layers replaced it is still a transformers model, so tree masks work.
        self._network = backbone(shape, 1)
        self._network.model.embed_tokens = HashEncoder(shape, self.table)
        self._network.lm_head = HashDecoder(shape, self.table)
        self._set_tokenizer(tokenizer, [], None if texts is None else ranks_in(texts, tokenizer))

    def _set_tokenizer(
        self, tokenizer: Any, known: list[list[int]], ranks: Sequence[int] | None
    ) -> None:
        names = token_names(tokenizer)
        # The copy equals the one that is stored, and the caller's `add_tokens` cannot change it.
        tokenizer = restore_tokenizer(dump_tokenizer(tokenizer))
        shape, pad = self.shape, padding_id(tokenizer)
        ranks = (ranks or range(len(names))) if shape.form == "chain" else None
        table = assign(names, pad, shape.hashes, shape.buckets, known, ranks)
        self.table.register(table, names, written_ids(tokenizer))
        self.tokenizer, self._network.config.vocab_size = tokenizer, len(names)

    @property
    def signatures(self) -> dict[str, Signature]:
        """A dict from each token's name to its signature, which is a tuple of H buckets.

        In the published form, coordinate k is 1 + MurmurHash3(the name, seed k) mod (B - 1). In the
        chain form, half of the buckets each belong to one common token. The others are shared: by
        leading space, case and ending in the first hash, by the first letters in the middle ones,
        and at random in the last.

        No two tokens share a signature. Tokens are taken in order of id, and on a collision the
        last coordinate is hashed again, with the seeds H, H + 1 and so on. If all its buckets are
        taken, the coordinate before it is hashed again too; that rule is ours. PAD has bucket 0 in
        every hash, and EOS is used in place of a missing PAD.
        """
        pairs = zip(token_names(self.tokenizer), self.table.signatures.tolist(), strict=False)
        return {name: tuple(row) for name, row in pairs if name is not None}

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """Returns the log probability that each token's signature is next. Call it as `model(ids)`.

        In the chain form the probabilities sum to 1, and special tokens other than EOS and the
        unknown token have none. In the published form the sum lacks the mass of unassigned
        signatures.

        Args:
            ids: A tensor of token ids, of the shape (rows, positions).

        Returns:
            A tensor of the shape (rows, positions, vocabulary).
        """
        scores: torch.Tensor = self._network.lm_head(self._states(ids))
        return scores

    def _states(self, ids: torch.Tensor) -> torch.Tensor:
        self._require_known(ids)
        states: torch.Tensor = self._network.model(input_ids=ids, use_cache=False).last_hidden_state
        return states

    def _require_known(self, ids: torch.Tensor) -> None:
        size = len(self.table.signatures)
        if len(outside := ids[(ids < 0) | (ids >= size)]):
            raise Error(
                f"the id {int(outside[0])} is not among the model's {size:,}; use its own "
                "tokenizer, and after adding tokens call expand"
            )

    def loss(self, batch: Batch) -> torch.Tensor:
        """Returns the sum of the coordinates' cross entropies, averaged over the targets.

        In the chain form that is the mean of `token_losses`. In the published form it is greater,
        since it is not renormalised over the vocabulary.
        """
        if torch.is_grad_enabled():
            memory.require_room_to_train(self.shape, batch.ids.numel(), batch.ids.device)
        return self._signature_losses(batch).mean()

    def _signature_losses(self, batch: Batch) -> torch.Tensor:
        """Returns the loss of each scored target's signature, without scoring other tokens."""
        scored = batch.targets != IGNORE
        self._require_known(targets := batch.targets[scored])
        if self.shape.form == "chain" and not torch.isin(targets, self.table.written).all():
            raise Error(
                "a target is a special token, which no text holds; set it to -100 to skip it"
            )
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
        """Switches the model to a larger tokenizer, in place, without adding a parameter.

        New tokens get free signatures, and old signatures and counts stay as they are. In the chain
        form, the next `Corpus` that the model is trained on gives the new tokens their counts,
        scaled up to the size of the first corpus.

        Args:
            tokenizer: A tokenizer that keeps every old id, BOS and EOS. Make one with
                `extend_tokenizer`, or with its own `add_tokens` if it is not BPE.
        """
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
        self._set_tokenizer(tokenizer, self.table.signatures.tolist(), None)

    def freeze_middle(self, keep: int = 2) -> None:
        """Freezes all the backbone's layers but the first `keep` and the last `keep`.

        The paper does this after adding tokens. The encoder, the decoder and the final norm still
        train. A folder does not record which layers are frozen, so call it again after `open`.
        """
        keep, layers = whole_number("keep", keep, least=0), self._network.model.layers
        for i, layer in enumerate(layers):
            layer.requires_grad_(not keep <= i < len(layers) - keep)

    def to_signatures(self) -> Transducer:
        """Returns a transducer from tokens to their hash ids, followed by those of EOS.

        A *hash id* is a bucket's number as a named symbol, such as `"17"`.
        """
        return transducers.to_signatures(*self._codes())

    def to_tokens(self) -> Transducer:
        """Returns a total transducer from hash ids to tokens.

        The signature of EOS writes nothing. A signature that is incomplete, belongs to no token or
        belongs to another special token writes `UNASSIGNED`.
        """
        return transducers.to_tokens(*self._codes(), self.shape.buckets)

    def hash_ids(self) -> LanguageModel:
        """Returns a copy of the network as a `LanguageModel` of hash ids, with `threshold=0`.

        Its strings end after the signature of EOS. In the chain form,
        `model.hash_ids() >> model.to_tokens()` gives exactly the scores of `fstlm.load`. In the
        published form `UNASSIGNED` gets much of the mass, and `fstlm.load` divides by the rest. The
        same happens in either form to the mass of the tokenizer's unknown token, if it has one.

        Scoring given tokens follows only their signatures. In the published form, a sum that
        includes `UNASSIGNED`, as in `next_logprobs`, tries every bucket after every prefix of a
        signature. That is slow, and raises `LimitError` past four million tries. For a large model,
        subtract the probabilities that `forward` gives from 1 instead.
        """
        read, table = self._read_tokenizer(), self.table.signatures
        network = deepcopy(self._network).eval()
        opening, end = table[read.opening].tolist(), tuple(table[read.eos[0]].tolist())
        source = HashIdSource(network, self.shape, opening, end)
        return LanguageModel(Pipeline(source), Settings().override(0, None, None))

    def _read_tokenizer(self) -> HuggingFaceTokenizer:
        return HuggingFaceTokenizer(type(self).__name__, self.tokenizer, self._network, "token")

    def _codes(self) -> tuple[dict[str, Signature], Signature]:
        """Returns the signatures of the tokens that a text can hold, and that of EOS."""
        read, table = self._read_tokenizer(), list(map(tuple, self.table.signatures.tolist()))
        pairs = zip(read.vocabulary.names, read.ids, strict=True)
        return {name: table[i] for name, i in pairs}, table[read.eos[0]]

    def _settings(self) -> dict[str, Any]:
        settings = asdict(self.shape)
        if self.shape.form == "published":  # as in version 1, which had no other
            del settings["form"]
        return settings

    def _take_form(self, resumed: Mapping[str, Any], undo: ExitStack) -> None:
        if "form" not in resumed:
            undo.callback(setattr, self, "shape", self.shape)
            undo.callback(setattr, self.table, "counts", self.table.counts)
            self.shape, self.table.counts = replace(self.shape, form="published"), None

    def _prepare(self, counts: Any) -> None:
        table = self.table
        if table.counts is None or counts is None or not (new := table.counts == UNCOUNTED).any():
            return
        # Scaled so that an added token has the same relative frequency as in its own corpus.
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
    """Makes Qwen3 with ordinary embeddings. Defaults are explicit, since folders depend on them."""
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
