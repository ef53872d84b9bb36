"""HiCI as a model to train, from scratch or on a pretrained backbone."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from fstlm.errors import Error, whole_number
from fstlm.neural.hici import memory
from fstlm.neural.hici.backbone import (
    add_lora,
    habits_of,
    new_backbone,
    read_config,
    rebuilt,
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

    Args:
        tokenizer: A fast one of transformers'.
        preset: "tiny", "llama2-7b" or "llama2-13b". The weights are random.
        settings: Changes to the preset, such as `segment=64` or `layers=4`.

    Attributes:
        backbone: The model of transformers' under it. Called alone, it uses full attention.
    """

    _kind, _format = "hici", 2
    _released: dict[str, Any] | None = None  # if no form was asked for, the settings of version 1

    def __init__(self, tokenizer: Any, preset: str = "tiny", **settings: Any) -> None:
        super().__init__(tokenizer)
        ends(tokenizer)  # refuses what is no tokenizer
        chosen = preset_settings(preset, table_rows(tokenizer), settings)
        _require_rows(tokenizer, chosen)
        memory.require_room(chosen)
        self._assemble(new_backbone(chosen, tokenizer), chosen, pretrained=False)
        if "form" not in settings:
            self._released = {"form": "shifted"}

    @classmethod
    def from_base(cls, name: Folder, *, length: int | None = None, **settings: Any) -> Self:
        """HiCI and LoRA added to a pretrained model, by its name on the hub or its folder.

        Args:
            length: Of the rows to train on. In the published forms, if the model was made for
                shorter ones, its positions are interpolated by the ratio, rounded up.
            settings: Any but the backbone's shape.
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
        chosen = replace(chosen, tied=tied, **habits_of(name, backbone))
        model.backbone = rebuilt(backbone, chosen, tokenizer)
        mark_origin(model)  # before the random weights, which differ from call to call
        model._assemble(model.backbone, chosen, pretrained=True)  # noqa: SLF001
        if "form" not in settings:
            released = base_settings(name, length, settings | {"form": "shifted"})
            model._released = {"form": "shifted", "interpolation": released.interpolation}  # noqa: SLF001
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
            Summariser(settings, largest, faint=pretrained and settings.form != "gated")
            for _ in range(settings.layers if settings.slots else 0)
        )

    @property
    def _parts(self) -> Parts:
        return Parts(self.backbone, self._summarisers, self._chosen)

    def forward(self, ids: Any) -> Tensor:
        """The logits after each id: from (rows, positions) to (rows, positions, ids)."""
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
        """Beside LoRA the module learns ten times as fast, under a tighter clip, as published."""
        parts = self.backbone, self._summarisers
        backbone, module = ([x for x in part.parameters() if x.requires_grad] for part in parts)
        named = self._summarisers.named_parameters()
        gates = [x for name, x in named if name.endswith("head_gates") and x.requires_grad]
        module = [weight for weight in module if all(weight is not gate for gate in gates)]
        opening = Group(gates, rate=_GATE_RATE)
        if self._chosen.lora_rank:
            return [Group(backbone), Group(module, rate=10.0, clip=0.3), opening]
        if self._chosen.form == "gated":
            return [Group(backbone), Group(module, rate=_MODULE_RATE), opening]
        return super()._groups()

    def _settings(self) -> dict[str, Any]:
        return asdict(self._chosen)

    def _prepare(self, counts: Any, resumed: Mapping[str, Any] | None) -> None:
        if self._released and resumed is not None and resumed.get("form") == "shifted":
            self._chosen = replace(self._chosen, **self._released)
            set_positions(self.backbone, self._chosen)
            for summariser in self._summarisers:
                summariser.register_parameter("head_gates", None)

    @classmethod
    def _build(cls, settings: Mapping[str, Any], tokenizer: Any) -> Self:
        # A default in place of a lost setting would give wrong numbers without a sign.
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
    """An added token can do without one: many a checkpoint's padding has none."""
    ordinary = set(tokenizer.get_vocab().values()) - tokenizer.added_tokens_decoder.keys()
    if (needed := max(*ordinary, *ends(tokenizer)) + 1) > settings.rows:
        raise Error(
            f"the embedding table (rows={settings.rows}) is too small for the tokenizer's "
            f"{needed:,} tokens; use the model with its own tokenizer"
        )


def base_settings(name: str, length: int | None, changes: Mapping[str, Any]) -> Settings:
    """All that can be known of HiCI on a pretrained model before its weights are loaded."""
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
