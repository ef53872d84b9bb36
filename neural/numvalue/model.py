"""The model, and its loss (Dutulescu, Ruseti and Dascalu, arXiv 2601.09706)."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Literal, Self

import torch
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy

from fstlm.errors import Error, whole_number
from fstlm.neural.model import IGNORE, Batch, NeuralModel, forget_origin, mark_origin
from fstlm.neural.numvalue.backbone import (
    add_row,
    build_backbone,
    declare_ends,
    marker_hooks,
    require_decoder,
    stored_config,
)
from fstlm.neural.numvalue.closing import ClosingSource
from fstlm.neural.numvalue.encoders import Encoder, GRUEncoder, MLPEncoder
from fstlm.neural.numvalue.markers import MARKER
from fstlm.neural.numvalue.marking import ClosingMarking, Marked, Marking
from fstlm.neural.numvalue.projecting import ProjectingSource
from fstlm.neural.numvalue.source import MarkedPretrained, NumValueSource
from fstlm.neural.tokenizers import dump_tokenizer, encode_texts, ends, restore_tokenizer
from fstlm.sources.huggingface.architecture import Architecture
from fstlm.sources.huggingface.source import Pretrained
from fstlm.sources.prompt import Prompt
from fstlm.sources.tokenizer import Tokenizer
from fstlm.strings import Unit

_MAX_DIGITS = 1000


class NumValue(NeuralModel):
    """A decoder-only model that writes a marker, `<num>`, whose embedding is a number's value.

    The method is that of Dutulescu, Ruseti and Dascalu (arXiv 2601.09706). An encoder f turns a
    number x into the marker's embedding f(x). `insert_markers` defines a number. The model adds the
    markers itself, so `train` takes an ordinary `Corpus`. It keeps the tokenizer's own tokens, so
    GPT-2's ` 12` stays one token. The marker is one more token, and text that spells `<num>` is
    ordinary text. With its markers, a row may need twice as many positions.

    The default form, `"closing"`, is ours. The marker follows the token in which a number ends, and
    has the embedding f(x). That reveals nothing about later tokens, so the numbers of any text have
    their true values. If a token holds several numbers, only the last can be marked. The loss is
    the ordinary cross entropy.

    In the paper's form, `"published"`, the marker precedes the token in which a number starts. If
    several start there, only the first is marked. Since f(x) would reveal the digits that follow, a
    text is scored and generated with proj(h), a guess from the hidden state h before the marker.
    Only a prompt's numbers have f(x). So a question gets different answers as a prompt and as a
    prefix, and `Tasks` trains the first. The loss takes two passes, and is the sum of the cross
    entropy with f(x), that with proj(h), and λ (1 - cos(proj(h), f(x))).

    We found neither the authors' code nor their settings, so these choices are ours:

    - A value has no leading or trailing zeros. A fraction is divided out to eight places.
      Scientific notation gives its mantissa's digits, and its exponent as a feature beside the sign
      and the two digit counts.
    - The MLP reads one-hot digits, aligned at the point, through one hidden layer.
    - There is a GRU for each side of the point, both reading towards it, and then a linear layer.
    - proj is a linear layer on the normalised input of the output layer.
    - The cosine term does not train f. The second pass projects from the first pass's hidden
      states. A prompt's numbers have f(x) in both passes.

    `fstlm.load` gives a normalised model of plain text, which cannot be pickled. The marker spells
    nothing and is summed out; with `unit="token"` it shows as `"<num>"`. In the closing form it can
    follow any token with a digit, and carries the last number written so far. So a number at the
    end of a prompt may continue in the text. In the published form it can stand anywhere but after
    another marker, and each number of a text adds a pass. Where a marker cannot stand, the other
    tokens are renormalised. `one_tokenization` follows the markers that training would add, and
    allows a marker before any boundary.

    The held-out loss is per ordinary token, and includes the markers' losses. A run resumes only
    with the weights that the backbone began with, or with the model that `open` gives. So use
    `open` if those weights were random.

    Args:
        backbone: Any decoder-only model that `AutoModelForCausalLM` makes without remote code. It
            gains one token, and is trained in place in float32.
        tokenizer: The backbone's tokenizer. The model keeps a copy.
        encoder: The network f. `"gru"` takes numbers of any length, and `"mlp"` has a fixed grid of
            digits.
        max_digits: The most digits that the MLP takes in each part of a number, up to 1,000. A
            longer number gets no marker in the closing form. In the published form, one in a corpus
            or a prompt is an error.
        alignment: λ in the loss. Only the published form has that term, so any value but 1 selects
            it, and is an error with `form="closing"`.
        window: The most tokens that the model sees as a source, including markers. The default is
            all the backbone's positions.
        form: `"closing"` or `"published"`. If it is not given, a new run is in the closing form,
            and a published run resumes in its own form.
    """

    _kind, _format = "numvalue", 2
    scale: torch.Tensor

    def __init__(
        self,
        backbone: Any,
        tokenizer: Any,
        *,
        encoder: Literal["gru", "mlp"] = "gru",
        max_digits: int = 16,
        alignment: float = 1.0,
        window: int | None = None,
        form: Literal["closing", "published"] | None = None,
    ) -> None:
        if form not in ("closing", "published", None):
            raise Error(f"form={form!r:.60} must be 'closing' or 'published'")
        if encoder not in ("gru", "mlp"):
            raise Error(f"encoder={encoder!r:.60} must be 'gru' or 'mlp'")
        if (max_digits := whole_number("max_digits", max_digits, least=1)) > _MAX_DIGITS:
            raise Error(f"max_digits={max_digits} is over {_MAX_DIGITS:,}; use the GRU encoder")
        if not isinstance(alignment, int | float) or not 0 <= alignment < math.inf:
            raise Error(f"alignment={alignment!r:.60} must be a number, at least 0")
        if form == "closing" and alignment != 1:
            raise Error("the alignment has no use in the closing form; drop one of the two")
        window = None if window is None else whole_number("window", window, least=2)
        require_decoder(backbone)
        bos, _ = ends(tokenizer)
        super().__init__(restore_tokenizer(dump_tokenizer(tokenizer)))
        self._alignment, self._window = float(alignment), window
        self._options = {"encoder": encoder, "max_digits": max_digits, "window": window}
        embeddings = backbone.get_input_embeddings()
        ordinary = self.tokenizer.get_vocab().items() - self.tokenizer.get_added_vocab().items()
        if max(i for _, i in ordinary) >= embeddings.num_embeddings:
            raise Error(
                f"the tokenizer's {len(ordinary):,} tokens do not fit the model's "
                f"{embeddings.num_embeddings:,} embeddings; use the model with its own tokenizer"
            )
        known = MARKER in self.tokenizer.get_vocab()  # as it is after an earlier NumValue
        if known and encode_texts(self.tokenizer, [MARKER])[0] == [tokenizer.vocab[MARKER]]:
            raise Error(f"the tokenizer has {MARKER} as an ordinary token; rename that token")
        self.tokenizer.add_tokens([MARKER], special_tokens=True)
        self._marker: int = self.tokenizer.convert_tokens_to_ids(MARKER)
        if list(self.tokenizer.get_vocab().values()).count(self._marker) > 1:
            raise Error(
                f"the tokenizer's ids have gaps, so {MARKER} would share one with another token; "
                "number its tokens from 0"
            )
        self.backbone = backbone.float()
        mark_origin(self)  # before there are any random weights
        declare_ends(backbone, bos)
        if not known or self._marker >= embeddings.num_embeddings:
            add_row(backbone, self._marker)

        width = embeddings.embedding_dim
        self.encoder: Encoder = (
            MLPEncoder(width, max_digits) if encoder == "mlp" else GRUEncoder(width)
        )
        self._form, self._is_form_given = "closing", form is not None
        if form == "published" or alignment != 1:
            self._use_published_form()
        # f and proj give vectors of order one, far larger than the backbone's embeddings.
        ids = torch.arange(max(self._marker, len(ordinary)), device=backbone.device)
        self.register_buffer("scale", backbone.get_input_embeddings()(ids).detach().std())
        self.to(backbone.device)

    def _use_published_form(self) -> None:
        hidden = self.backbone.get_output_embeddings().in_features
        self._form = "published"
        self.projection = nn.Sequential(
            nn.LayerNorm(hidden, elementwise_affine=False),
            nn.Linear(hidden, self.encoder.output.out_features),
        ).to(self.backbone.device)
        vars(self).pop("_marking", None)

    def loss(self, batch: Batch) -> torch.Tensor:
        """Returns the loss of the model's form, which `NumValue` describes."""
        marked = self._mark(batch)
        rows, columns = (marked.ids == self._marker).nonzero().T
        scored = marked.targets[rows, columns] != IGNORE
        values = self._encode(marked.numbers)
        logits, hidden = self._run(marked.ids, values)
        with_values = cross_entropy(logits.flatten(0, 1), marked.targets.flatten())
        if self._form == "closing":
            return with_values
        if not scored.any():
            return 2 * with_values
        guesses = self._project(hidden[rows, columns - 1])
        logits, _ = self._run(marked.ids, torch.where(scored[:, None], guesses, values))
        with_guesses = cross_entropy(logits.flatten(0, 1), marked.targets.flatten())
        # If this term trained f too, a constant f would minimise it.
        distance = 1 - cosine_similarity(guesses, values.detach())[scored].mean()
        return with_values + with_guesses + self._alignment * distance

    def token_losses(self, batch: Batch) -> torch.Tensor:
        """Returns each target's loss in nats, including that of a marker just before it."""
        marked = self._mark(batch)
        markers = marked.ids == self._marker
        # Before a scored number, f(x) would reveal its digits.
        waiting = markers & (marked.targets != IGNORE) & (self._form == "published")
        table = self.scale.new_zeros(*markers.shape, self.encoder.output.out_features)
        given = zip(marked.numbers, waiting[markers].tolist(), strict=True)
        table[markers & ~waiting] = self._encode([number for number, later in given if not later])
        while waiting.any():  # each projection depends on those before it
            rows = waiting.any(1).nonzero()[:, 0]
            columns = waiting[rows].int().argmax(1)
            ids = marked.ids[rows, : int(columns.max())]
            vectors = table[rows, : ids.shape[1]][ids == self._marker]
            table[rows, columns] = self._project(self._run_at(ids, vectors, columns - 1)[1])
            waiting[rows, columns] = False
        logits, _ = self._run(marked.ids, table[markers])
        losses = cross_entropy(logits.flatten(0, 1), marked.targets.flatten(), reduction="none")
        plain = losses.new_zeros(batch.targets.shape)
        return plain.scatter_add(1, marked.columns, losses.view_as(marked.columns))

    def _encode(self, numbers: Sequence[str]) -> torch.Tensor:
        if not numbers:
            return self.scale.new_zeros(0, self.encoder.output.out_features)
        vectors: torch.Tensor = self.encoder(numbers) * self.scale
        return vectors

    def _project(self, hidden: torch.Tensor) -> torch.Tensor:
        vectors: torch.Tensor = self.projection(hidden.to(self.scale)) * self.scale
        return vectors

    def _run(self, ids: torch.Tensor, vectors: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the logits and the hidden states, given an embedding for each marker."""
        with marker_hooks(self.backbone, ids == self._marker, vectors) as hidden:
            mask = torch.ones_like(ids)
            output = self.backbone(input_ids=ids, attention_mask=mask, use_cache=False)
        return output[0], hidden[0]

    def _run_at(
        self, ids: torch.Tensor, vectors: torch.Tensor, columns: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Does `_run`, but applies the output layer to only one position of each row."""

        def pick(_: Any, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
            return inputs[0].take_along_dim(columns[:, None, None], 1)

        with self.backbone.get_output_embeddings().register_forward_pre_hook(pick):
            logits, hidden = self._run(ids, vectors)
        return logits[:, 0], hidden[:, 0]

    def _mark(self, batch: Batch) -> Marked:
        marked = self._marking.batch(batch)
        if marked.ids.shape[1] > self._positions:
            raise Error(
                f"with its markers a row has {marked.ids.shape[1]:,} tokens, and the model has "
                f"{self._positions:,} positions; rows of {self._positions // 2:,} always fit"
            )
        return marked

    @cached_property
    def _positions(self) -> int:
        return Architecture(self.backbone, self.backbone).positions

    @cached_property
    def _marking(self) -> Marking:
        """The marking for training. Making it also checks that the backbone is causal."""
        name = self.backbone.name_or_path or type(self.backbone).__name__
        read = Pretrained(name, self.backbone, self.tokenizer, "byte", borrowed=True, revision=None)
        return self._marking_for(read.tokenizer)

    def _marking_for(self, tokenizer: Tokenizer) -> Marking:
        if self._form == "published":
            return Marking(tokenizer, self._marker)
        return ClosingMarking(tokenizer, self._marker, self.encoder.too_long)

    def _settings(self) -> dict[str, Any]:
        config = stored_config(self.backbone)
        form = {"form": "closing"} if self._form == "closing" else {}  # version 1 names none
        return {**self._options, **form, "alignment": self._alignment, "backbone": config}

    def _take_form(self, resumed: Mapping[str, Any], undo: ExitStack) -> None:
        if "form" not in resumed and self._form == "closing" and not self._is_form_given:
            self._use_published_form()
            undo.callback(setattr, self, "_form", "closing")
            undo.callback(delattr, self, "projection")

    @classmethod
    def _build(cls, settings: Mapping[str, Any], tokenizer: Any) -> Self:
        options = {"form": "published", **settings}
        model = cls(build_backbone(options.pop("backbone")), tokenizer, **options)
        forget_origin(model)  # the backbone's first weights here are random
        return model

    def _source(self, name: str, unit: Unit, prompt: Prompt) -> NumValueSource:
        plain = Pretrained(name, self.backbone, self.tokenizer, unit, borrowed=False, revision=None)
        positions = min(self._positions, self._window or self._positions)
        is_closing = self._form == "closing"
        pretrained = MarkedPretrained(
            plain,
            self._marker,
            self._marking_for(plain.tokenizer),
            positions,
            self._encode,
            None if is_closing else self._project,
        )
        return (ClosingSource if is_closing else ProjectingSource)(pretrained, prompt)


def positions_of(model: NumValue) -> int:
    """Returns the most tokens that a row can have, including markers."""
    return model._positions  # noqa: SLF001
