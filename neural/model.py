"""What a model must have for the shared loop to train it, and for `fstlm.load` to open it."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import torch

from fstlm.errors import Error, LimitError, summary
from fstlm.neural.tokenizers import dump_tokenizer, restore_tokenizer
from fstlm.sources.huggingface.hub import quiet
from fstlm.sources.prompt import Prompt
from fstlm.sources.source import Source
from fstlm.storage import Contents, as_path, damaged, kind_of, read_folder, write_folder
from fstlm.strings import Unit

IGNORE = -100  # a target that is not scored, as in torch's cross entropy

Folder: TypeAlias = str | os.PathLike[str]


class Batch(NamedTuple):
    """Rows of token ids. They are padded on the right, where a causal model cannot see it."""

    ids: torch.Tensor  # (rows, positions)
    targets: torch.Tensor  # the id that follows each, or IGNORE

    def to(self, device: torch.device) -> "Batch":
        return Batch(self.ids.to(device), self.targets.to(device))


class Group(NamedTuple):
    """Parameters whose gradient is clipped together."""

    parameters: list[torch.nn.Parameter]
    rate: float = 1.0  # times the schedule's learning rate
    clip: float = 1.0


class NeuralModel(torch.nn.Module, ABC):
    """A `torch.nn.Module` with its tokenizer, which `train` can train. Do not subclass it.

    `fstlm.load` takes such a model's folder, or the model itself, which it copies.

    Attributes:
        tokenizer: The model's tokenizer, from transformers.
    """

    _kind: ClassVar[str]
    _format: ClassVar[int]  # the version of its folders
    _origin: str | None = None  # from `mark_origin`

    def __init__(self, tokenizer: Any) -> None:
        super().__init__()
        self.tokenizer = tokenizer

    @abstractmethod
    def loss(self, batch: Batch) -> torch.Tensor:
        """Returns the loss that training minimises."""

    @abstractmethod
    def token_losses(self, batch: Batch) -> torch.Tensor:
        """Returns each target's negative log probability in nats, and 0 for padding."""

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """Returns all that `_build` needs, as JSON values."""

    @classmethod
    @abstractmethod
    def _build(cls, settings: Mapping[str, Any], tokenizer: Any) -> Self:
        """Makes a model with these settings, whose weights will be overwritten."""

    @abstractmethod
    def _source(self, name: str, unit: Unit, prompt: Prompt) -> Source:
        """Makes a source from the model. It may keep the model, which nothing else will change."""

    def _prepare(self, counts: Any) -> None:
        """Is called before a new run, with the data's `counts`."""

    def _take_form(self, resumed: Mapping[str, Any], undo: ExitStack) -> None:
        """Takes the published form if the resumed run has it. `undo` runs if that is refused."""

    def _groups(self) -> list[Group]:
        return [Group([weight for weight in self.parameters() if weight.requires_grad])]

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Moves or casts the model as in PyTorch, but rotary frequencies keep their precision.

        `from_pretrained` treats them in the same way.
        """
        buffers = self.named_buffers(remove_duplicate=False)
        kept = {name: buffer for name, buffer in buffers if name.endswith("inv_freq")}
        super().to(*args, **kwargs)
        for name, buffer in kept.items():
            owner, _, attribute = name.rpartition(".")
            setattr(self.get_submodule(owner), attribute, buffer.to(self.get_buffer(name).device))
        return self

    def save(self, folder: Folder) -> None:
        """Writes the model and its tokenizer to a folder that `fstlm.load` and `open` can read.

        The model is written whole or not at all, and other files beside it are left alone. The
        optimiser's state, which `train` also stores, is left out. That state is twice the size of
        the trained weights, so to share a model, `open` it and `save` it elsewhere.

        Args:
            folder: A new or empty folder, or one with a model of the same kind, which is replaced.
        """
        path = os.path.expanduser(as_path(folder))
        write_folder(path, self._kind, self._format, self._contents())

    @classmethod
    def open(cls, folder: Folder) -> Self:
        """Reads the model in a folder, on the CPU, in float32 and in evaluation mode.

        It needs no file outside the folder, and runs no code from it. Folders from every earlier
        version of fstlm can be opened.

        Raises:
            Error: The folder is damaged, or holds no model of this kind.
            LimitError: The model does not fit in this machine's memory.
        """
        path = os.path.expanduser(as_path(folder))
        kind = kind_of(path)
        if kind != cls._kind:
            found = f"a model of the kind {kind!r:.60}" if kind else "no model"
            raise Error(f"{path!r} holds {found}; give a folder from fstlm train {cls._kind}")
        fields, arrays = read_folder(path, cls._kind, cls._format)
        try:
            tokenizer = restore_tokenizer(arrays["tokenizer"])
            with quiet(), torch.random.fork_rng(devices=[]):
                model = cls._build(fields["model"], tokenizer)
            restore_weights(model, arrays)
        except LimitError:  # too large for this machine, which is no damage
            raise
        except Exception as error:  # torch, transformers and tokenizers each have their own kinds
            raise damaged(path, f"{type(error).__name__}: {summary(error)}") from error
        return model.eval()

    def _contents(self) -> Contents:
        arrays = {f"weights/{name}": as_array(x) for name, x in _tensors(self).items()}
        arrays["tokenizer"] = dump_tokenizer(self.tokenizer)
        return Contents({"model": self._settings()}, arrays)


class Internals(NamedTuple):
    """The private parts of a model that the training loop needs."""

    kind: str
    version: int
    origin: str | None
    groups: Callable[[], list[Group]]
    settings: Callable[[], dict[str, Any]]
    contents: Callable[[], Contents]
    prepare: Callable[[Any], None]
    take_form: Callable[[Mapping[str, Any], ExitStack], None]


def internals_of(model: NeuralModel) -> Internals:
    hooks = model._groups, model._settings, model._contents, model._prepare, model._take_form  # noqa: SLF001
    return Internals(model._kind, model._format, model._origin, *hooks)  # noqa: SLF001


def mark_origin(model: NeuralModel) -> None:
    """Records a hash of the weights, so that a run that began from others cannot be resumed."""
    digest = hashlib.sha256()
    for _, tensor in sorted(_tensors(model).items()):
        digest.update(as_array(tensor))
    model._origin = digest.hexdigest()  # noqa: SLF001


def forget_origin(model: NeuralModel) -> None:
    model._origin = None  # noqa: SLF001


def restore_weights(model: NeuralModel, arrays: Mapping[str, Any]) -> None:
    own = {f"weights/{name}": tensor for name, tensor in _tensors(model).items()}
    if odd := own.keys() ^ {name for name in arrays if name.startswith("weights/")}:
        raise Error(f"its settings and its arrays disagree on {min(odd)}")
    for name, tensor in own.items():
        if tensor.shape != arrays[name].shape:
            raise Error(f"{name} has the shape {arrays[name].shape}, not {tuple(tensor.shape)}")
    with torch.no_grad():
        for name, tensor in own.items():
            tensor.copy_(torch.tensor(arrays[name]))


def _tensors(model: NeuralModel) -> dict[str, torch.Tensor]:
    """Returns the model's tensors by name. Tied weights come once, under their first name."""
    named = {id(x): (name, x) for name, x in reversed(model.state_dict(keep_vars=True).items())}
    return dict(named.values())


def as_array(tensor: torch.Tensor) -> Any:
    """Converts a tensor to a NumPy array. Every floating-point type becomes float32."""
    tensor = tensor.detach().cpu().contiguous()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()
