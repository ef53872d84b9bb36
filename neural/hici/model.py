"""HiCI as a model to train, from scratch or on a pretrained backbone."""

import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from fstlm.errors import Error, whole_number
from fstlm.neural.hici import memory
from fstlm.neural.hici.backbone import (
    add_lora,
    loaded_settings,
    new_backbone,
    read_config,
    rebuild_backbone,
    set_positions,
    shape_of,
)
from fstlm.neural.hici.broadcast import run_rows
from fstlm.neural.hici.layers import Parts
from fstlm.neural.hici.settings import (
    Hierarchy,
    Settings,
    module_sizes,
    preset_settings,
    require_known,
)
from fstlm.neural.hici.source import HiCISource
from fstlm.neural.hici.summaries import Summariser
from fstlm.neural.model import IGNORE, Batch, Folder, Group, NeuralModel, mark_origin
from fstlm.neural.tokenizers import borrow_tokenizer, ends, table_rows
from fstlm.sources.huggingface.hub import open_pretrained, quiet
from fstlm.sources.huggingface.tokenizer import HuggingFaceTokenizer
from fstlm.sources.prompt import Prompt
from fstlm.sources.source import Source
from fstlm.strings import Unit

BASE_SEGMENT = 256
_GATE_RATE = 20.0  # at the usual rate the gates open too slowly for the slots to learn recall
_MODULE_RATE = 0.1  # from scratch; at the full rate G costs 0.06 nats a token on prose


class HiCI(NeuralModel):
    """A Llama-family model that attends to nearby tokens, and to summaries of earlier ones.

    The method is that of Zeng, Xu, Wang and Xu (arXiv 2603.20843), and the equations follow their
    code. A text is cut into segments of S tokens, so time is linear in its length. Each attention
    layer has a module that makes the summaries, or *slots*:

    - **Local construction.** M learned queries attend to the tokens of segment i, through a
      bottleneck, and give the vectors L(i).
    - **Global integration.** The mean, maximum, minimum, standard deviation and normalised mean of
      the local vectors pass through one compressor. K learned queries attend to those five, and
      give G.
    - **Broadcast.** A segment attends to a *prefix* [G; L], which has no positions, through the
      layer's own key and value projections. It also attends causally to itself.

    The setting `form` decides what segment i sees:

    - `"gated"`, the default, is ours. It has the prefix of `"shifted"`, but reads it with a
      separate softmax, through a gate for each head that starts at zero. A token also sees the
      previous segment and the text's first token. The first token is placed just before the
      previous segment, so no distance grows with the text.
    - `"shifted"` is the authors' `causal_shift`. The prefix is G of the segments before i, and
      L(i - 1). The first segment has none.
    - `"cumulative"` is their `causal_gi`, their default for Qwen3. The prefix is G of the segments
      up to i, and L(i), so a token sees summaries of the rest of its segment.
    - `"whole"` is their `none`, their default for LLaMA. The prefix is G of all segments, and L(i),
      so a token sees summaries of the whole row.

    The last two forms can be trained, but their outputs are not next-token probabilities, so
    `fstlm.load` refuses them unless there is no prefix. If `form` is not given, a run in the
    shifted form resumes in that form.

    The other settings of the module, with their values in the `"tiny"` preset, are:

    - `segment=32` is S. The paper makes it a quarter of the row. Here it is fixed, since otherwise
      earlier outputs would change as a text grows.
    - `prefix="both"`. With `"global"` there is no L, with `"local"` no G, and with `"none"` no
      module.
    - `positions="segment"` restarts the positions in each segment, which is our addition. With
      `"text"` they count through the text, as published. The gated form ignores this setting.
    - `interpolation=1` divides the positions, and is at least 1.
    - `local_slots=8` and `global_slots=4` are M and K.
    - `bottleneck=64`, `compressed=32` and `slot_heads=8` are the module's widths and heads. They
      default to the paper's 512, 128 and 8 at a width of 4,096, and are in proportion at other
      widths, but never below these values.
    - `lora_rank=0`. With 0 the whole backbone trains; `from_base` describes training with LoRA.

    The backbone's settings are `layers=2`, `width=64`, `heads=4`, `kv_heads` (as many as `heads`),
    `feed_forward` (three times `width`), `rope_base=10000`, `tied=True` and `family="llama"`.

    Training from scratch follows choices of ours. The backbone's weights start with the standard
    deviation 1/√width, and G starts at full strength. With the usual 0.02 and the published G,
    which starts near zero, small models barely learned to use G. In the gated form the module
    learns at a tenth of the schedule's rate, and the gates at 20 times that rate. If a step's
    activations would pass 2 GiB, layers are computed again for the gradient.

    As a source, the model has no limit on the length of a text or a prompt. Segments are counted
    from BOS, through the prompt. Tokens and summaries each have a cache, which on a CPU holds up to
    256 MiB, or what one pass needs if that is more. What leaves a cache is computed again when it
    is needed. Beyond that, a text takes a few hundred bytes a token. One pass runs up to 256 tokens
    on a CPU, from any texts and segments. Rotary angles are computed in float64 whatever the
    `dtype`, so they stay accurate late in a long text.

    Args:
        tokenizer: The result of `learn_tokenizer`, or any fast tokenizer from transformers.
        preset: `"tiny"`, `"llama2-7b"` or `"llama2-13b"`. The weights are always random. The last
            two have LLaMA-2's shapes, with 7.1 and 13.8 billion parameters, `segment=2048` and
            `positions="text"`. They have been built only on PyTorch's meta device. For the paper's
            models, give LLaMA-2 to `from_base`.
        **settings: Changes to the preset, such as `segment=64` or `layers=4`.

    Attributes:
        backbone: The transformers model inside. The authors report perplexity with HiCI switched
            off, and `fstlm.load(model.backbone, model.tokenizer)` does that for any form. It uses
            full attention over the base's window, or 8,192 tokens from scratch, times the
            interpolation.

    Raises:
        LimitError: The model is estimated to need more than the machine's or the container's
            memory. A training step is checked in the same way. Memory that other programs use is
            not counted.
    """

    _kind, _format = "hici", 2
    # If no form was given, the settings with which a run in the shifted form resumes.
    _shifted_defaults: dict[str, Any] | None = None

    def __init__(self, tokenizer: Any, preset: str = "tiny", **settings: Any) -> None:
        super().__init__(tokenizer)
        ends(tokenizer)  # raises if it is not a tokenizer
        chosen = preset_settings(preset, table_rows(tokenizer), settings)
        _require_rows(tokenizer, chosen)
        memory.require_room(chosen)
        self._assemble(new_backbone(chosen, tokenizer), chosen, pretrained=False)
        if "form" not in settings:
            self._shifted_defaults = {"form": "shifted"}

    @classmethod
    def from_base(cls, name: Folder, *, length: int | None = None, **settings: Any) -> Self:
        """Adds HiCI and LoRA to a pretrained Llama, Mistral, Qwen2 or Qwen3 model.

        In the gated form the untrained model equals its base on a text's first two segments. There
        is a warning if two segments do not fit the base's window. In the published forms G starts
        near zero, as in the paper.

        Training follows the authors' recipe. LoRA is on all four attention projections, with alpha
        twice the rank. It trains with the embeddings and the norms, and the rest of the base is
        frozen. The module learns ten times as fast, with its gradient clipped to norm 0.3. The
        gates, which are ours, learn 20 times as fast. The recipe's `Schedule` has
        `learning_rate=2e-5`, `decay="constant"` and `weight_decay=0`, and its authors used 64 or
        128 rows in a step.

        A saved model holds the base's weights too. The base's sliding window and dropout are not
        kept.

        Args:
            name: The base's name on the Hugging Face hub, or its folder.
            length: The tokens in a training row. In a published form, the default `interpolation`
                is this over the base's window, rounded up; with `positions="segment"`, at most one
                segment counts. The gated form ignores it, and by default does not interpolate.
            **settings: Any setting of `HiCI` but the backbone's. Here the defaults are
                `segment=256`, `positions="text"` and `lora_rank=8`.

        Raises:
            Error: The base is of another type, is quantised, has an activation other than SiLU, or
                has dynamic RoPE or LongRoPE, which would change earlier outputs as a text grows.
        """
        if not isinstance(name, str | os.PathLike):
            raise Error(f"expected a model's name or folder, not the {type(name).__name__} given")
        name = os.path.expanduser(name)
        tokenizer = borrow_tokenizer(name)
        chosen = base_settings(name, length, settings)
        _require_rows(tokenizer, chosen)
        memory.require_room(chosen)
        backbone, _ = open_pretrained(
            name, tokenizer, device="cpu", dtype="float32", revision=None, trust_remote_code=False
        )
        # A checkpoint can hold two tables though its configuration ties them.
        tied = backbone.lm_head.weight is backbone.model.embed_tokens.weight
        model = cls.__new__(cls)
        NeuralModel.__init__(model, tokenizer)
        chosen = replace(chosen, tied=tied, **loaded_settings(name, backbone))
        model.backbone = rebuild_backbone(backbone, chosen, tokenizer)
        mark_origin(model)  # before the random weights, which differ from call to call
        model._assemble(model.backbone, chosen, pretrained=True)  # noqa: SLF001
        if "form" not in settings:
            stretch = base_settings(name, length, settings | {"form": "shifted"}).interpolation
            model._shifted_defaults = {"form": "shifted", "interpolation": stretch}  # noqa: SLF001
        if chosen.form == "gated" and 2 * chosen.segment > chosen.window * chosen.interpolation:
            warnings.warn(
                f"a token sees two segments of {chosen.segment:,} tokens, and {name!r} was made "
                f"for {chosen.window:,} in all; use a shorter segment, or interpolation",
                stacklevel=2,
            )
        return model

    def _assemble(self, backbone: Any, settings: Settings, *, pretrained: bool) -> None:
        self._chosen, self.backbone = settings, backbone
        set_positions(backbone, settings)
        if settings.lora_rank:
            add_lora(backbone, settings)
        table = backbone.model.embed_tokens.weight.detach()
        largest = table[table.norm(dim=1).topk(min(settings.global_slots, len(table))).indices]
        self._summarisers = torch.nn.ModuleList(
            Summariser(settings, largest, near_zero=pretrained and settings.form != "gated")
            for _ in range(settings.layers if settings.slots else 0)
        )

    @property
    def _parts(self) -> Parts:
        return Parts(self.backbone, self._summarisers, self._chosen)

    def forward(self, ids: Any) -> Tensor:
        """Returns the logits after each token. Call it as `model(ids)`.

        Args:
            ids: Token ids of the shape (rows, positions), as a tensor or as nested lists.

        Returns:
            A tensor of the shape (rows, positions, vocabulary).
        """
        weight = self.backbone.lm_head.weight
        wanted = f"rows of equal length, of whole numbers from 0 to {len(weight) - 1:,}"
        try:
            given = torch.as_tensor(ids, device=weight.device)
        except (TypeError, ValueError, RuntimeError):
            given = torch.empty(0)
        whole = not given.is_floating_point() and given.ndim == 2 and given.numel()
        if not whole or given.min() < 0 or given.max() >= len(weight):
            raise Error(f"ids={ids!r:.60} must be {wanted}")
        lengths = torch.full((len(given),), given.shape[1], device=weight.device)
        logits: Tensor = self.backbone.lm_head(self._states(given.long(), lengths))
        return logits

    def _states(self, ids: Tensor, lengths: Tensor) -> Tensor:
        recompute = torch.is_grad_enabled() and memory.recomputes(self._chosen, ids.numel())
        return run_rows(self._parts, ids, lengths, recompute=recompute)

    def token_losses(self, batch: Batch) -> Tensor:
        scored = batch.targets != IGNORE
        if (largest := int(max(batch.ids.max(), batch.targets.max()))) >= self._chosen.rows:
            raise Error(
                f"the id {largest} is not among the model's {self._chosen.rows:,}; make the "
                "corpus with the model's own tokenizer, and add no tokens to that"
            )
        places = torch.arange(1, scored.shape[1] + 1, device=scored.device)
        states = self._states(batch.ids, (scored * places).amax(1))  # the rest is padding
        logits = self.backbone.lm_head(states[scored]).float()
        losses = functional.cross_entropy(logits, batch.targets[scored], reduction="none")
        return losses.new_zeros(scored.shape).masked_scatter(scored, losses)

    def loss(self, batch: Batch) -> Tensor:
        if torch.is_grad_enabled():
            rows, length = batch.ids.shape
            memory.require_room_to_train(self._chosen, rows, length, batch.ids.device)
        return self.token_losses(batch).sum() / (batch.targets != IGNORE).sum()

    def _groups(self) -> list[Group]:
        """With LoRA the module learns ten times as fast and has a lower clip, as published."""
        parts = self.backbone, self._summarisers
        backbone, module = ([x for x in part.parameters() if x.requires_grad] for part in parts)
        named = self._summarisers.named_parameters()
        gates = [x for name, x in named if name.endswith("head_gates") and x.requires_grad]
        module = [weight for weight in module if all(weight is not gate for gate in gates)]
        gate_group = Group(gates, rate=_GATE_RATE)
        if self._chosen.lora_rank:
            return [Group(backbone), Group(module, rate=10.0, clip=0.3), gate_group]
        if self._chosen.form == "gated":
            return [Group(backbone), Group(module, rate=_MODULE_RATE), gate_group]
        return super()._groups()

    def _settings(self) -> dict[str, Any]:
        return asdict(self._chosen)

    def _take_form(self, resumed: Mapping[str, Any], undo: ExitStack) -> None:
        if self._shifted_defaults and resumed.get("form") == "shifted":
            undo.callback(setattr, self, "_chosen", self._chosen)
            undo.callback(set_positions, self.backbone, self._chosen)
            self._chosen = replace(self._chosen, **self._shifted_defaults)
            set_positions(self.backbone, self._chosen)
            for summariser in self._summarisers:
                undo.callback(setattr, summariser, "head_gates", summariser.head_gates)
                summariser.register_parameter("head_gates", None)

    @classmethod
    def _build(cls, settings: Mapping[str, Any], tokenizer: Any) -> Self:
        # A default in place of a missing setting would silently give wrong numbers.
        if lost := asdict(Settings()).keys() - settings.keys():
            raise Error(f"it lacks the setting {min(lost)}")
        return cls(tokenizer, **settings)

    def _source(self, name: str, unit: Unit, prompt: Prompt) -> Source:
        if self._chosen.leaks:
            raise Error(
                f"{name!r} has the published form {self._chosen.form!r}, in which a token sees "
                "summaries of the tokens after it, so its outputs are not next-token "
                "probabilities; train one in the form 'gated', which is the default, or 'shifted'"
            )
        return HiCISource(self._parts, self._read_tokenizer(name, unit), prompt)

    def _read_tokenizer(self, name: str = "HiCI", unit: Unit = "token") -> HuggingFaceTokenizer:
        with quiet():
            return HuggingFaceTokenizer(name, self.tokenizer, self.backbone, unit)


def require_readable_tokenizer(model: HiCI) -> None:
    model._read_tokenizer()  # noqa: SLF001


def _require_rows(tokenizer: Any, settings: Settings) -> None:
    """Checks that the tokens have embeddings. An added one, such as padding, often has none."""
    ordinary = set(tokenizer.get_vocab().values()) - tokenizer.added_tokens_decoder.keys()
    if (needed := max(*ordinary, *ends(tokenizer)) + 1) > settings.rows:
        raise Error(
            f"the embedding table (rows={settings.rows}) is too small for the tokenizer's "
            f"{needed:,} tokens; use the model with its own tokenizer"
        )


def base_settings(name: str, length: int | None, changes: Mapping[str, Any]) -> Settings:
    """Returns the settings for a pretrained model that are known before its weights are loaded."""
    require_known(changes, Hierarchy, "on a pretrained model you cannot set")
    config = read_config(name)
    length = 1 if length is None else whole_number("length", length, least=1)
    recipe: dict[str, Any] = {"segment": BASE_SEGMENT, "lora_rank": 8}
    chosen = Settings(
        **shape_of(config) | module_sizes(config.hidden_size) | recipe | dict(changes)
    )
    if "interpolation" in changes or chosen.form == "gated":
        return chosen
    reach = min(length, chosen.segment) if chosen.positions == "segment" else length
    return replace(chosen, interpolation=-(-reach // chosen.window))
