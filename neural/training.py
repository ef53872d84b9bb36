"""The one training loop: AdamW, seeded, resumable, with progress and held-out loss."""

import hashlib
import json
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from fstlm.errors import Error, LimitError, whole_number
from fstlm.neural.data import Data
from fstlm.neural.model import IGNORE, Folder, NeuralModel, as_array, internals_of, restore_weights
from fstlm.neural.tokenizers import restore_tokenizer
from fstlm.sources.placement import chosen_device
from fstlm.storage import (
    MANIFEST,
    Contents,
    as_path,
    check_folder,
    damaged,
    kind_of,
    read_folder,
    write_folder,
)

_REPORTS = 10
_SAVE_SECONDS = 60.0


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How long and how fast `train` trains.

    Attributes:
        steps: The number of updates in all, counting those before a run was resumed.
        batch_size: The number of rows in a step.
        learning_rate: The peak learning rate, from 0 to 1.
        warmup: The number of steps over which the rate rises linearly to its peak.
        decay: After the warm-up, `"cosine"` lowers the rate to a tenth at the last step, and
            `"constant"` keeps it.
        weight_decay: AdamW's weight decay, from 0 to 1. It applies to matrices only.
        seed: The seed for each step's rows and dropout.
    """

    steps: int
    batch_size: int = 8
    learning_rate: float = 3e-3
    warmup: int = 20
    decay: Literal["cosine", "constant"] = "cosine"
    weight_decay: float = 0.1
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in ("steps", 1), ("batch_size", 1), ("warmup", 0), ("seed", 0):
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least=least))
        for name in "learning_rate", "weight_decay":
            value = getattr(self, name)
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise Error(f"{name}={value!r:.60} must be a number from 0 to 1")
            object.__setattr__(self, name, float(value))
        if self.decay not in ("cosine", "constant"):
            raise Error(f"decay={self.decay!r:.60} must be 'cosine' or 'constant'")

    def rate(self, step: int) -> float:
        """Returns the learning rate for a step. Steps are counted from 1."""
        if step <= self.warmup:
            return self.learning_rate * step / self.warmup
        if self.decay == "constant":
            return self.learning_rate
        done = (step - self.warmup) / (self.steps - self.warmup)
        return self.learning_rate * (0.55 + 0.45 * math.cos(math.pi * done))


class Report(NamedTuple):
    """The losses at one step of training.

    Attributes:
        step: The number of updates so far.
        loss: The mean of the model's own training loss since the last report.
        held_out: The loss on the held-out data, in nats a token.
    """

    step: int
    loss: float
    held_out: float


def train(
    model: NeuralModel,
    data: Data,
    schedule: Schedule,
    folder: Folder | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    device: Any = None,
    progress: bool = False,
) -> list[Report]:
    """Trains a model in place, and leaves it in evaluation mode.

    The optimiser is AdamW, with betas 0.9 and 0.95. Gradients are clipped to norm 1 unless the
    model says otherwise. Training is in float32 on one device, and has not been run on a GPU.

    A step's rows and dropout depend only on the seed and the step's number, so on one CPU a resumed
    run equals an unbroken one bit for bit. Ctrl-C waits for an update, a report or a save that is
    under way; a second Ctrl-C does not.

    Args:
        model: A `MultiHashFormer`, `HiCI` or `NumValue`.
        data: A `Corpus`, or NumValue's `Tasks`.
        schedule: The number of steps, the learning rate and the seed.
        folder: Receives the model and the optimiser's state every minute, at the end and on Ctrl-C.
            One that already holds a model needs `resume` or `overwrite`. One whose `fstlm.json`
            cannot be read is never overwritten, so delete it first. Other files beside a model are
            left alone.
        resume: Whether to continue the run in `folder`. If there is none, a new one starts. The
            data, tokenizer, settings and starting model must be the same. Only the schedule's
            `steps` may change, and the rate then follows the new schedule.
        overwrite: Whether to replace the model in `folder`. Ctrl-C in the first minute keeps the
            old model.
        device: A device, as in PyTorch. The default is a GPU if there is one.
        progress: Whether to show a progress bar and the reports on standard error.

    Returns:
        About ten reports, as named tuples. `step` is the number of updates so far, `loss` is the
            mean training loss since the last report, and `held_out` is the held-out loss in nats a
            token.

    Raises:
        Error: The folder cannot be used or resumed, or a loss is not finite. Such a step is never
            saved.
        LimitError: Training ran out of memory.
    """
    if not isinstance(model, NeuralModel) or not isinstance(data, Data):
        raise Error("train takes a model of fstlm.neural's, then data such as a Corpus")
    if not isinstance(schedule, Schedule):
        raise Error(f"schedule={schedule!r:.60} must be a Schedule, such as Schedule(steps=100)")
    if folder is None and resume:
        raise Error("resume needs the folder of the run")
    path = None if folder is None else os.path.expanduser(as_path(folder))
    is_resumed = path is not None and check_output(
        path, internals_of(model).kind, resume, overwrite
    )
    place = chosen_device(device)
    if path is not None and is_resumed:
        run = _resumed(model, data, schedule, place, path)
    else:
        run = _Run(model, data, schedule, place)
        internals_of(model).prepare(data.counts)
    # An overwrite that is stopped at once was probably a mistake, so the old model is kept.
    keeps_old = path is not None and overwrite and os.path.exists(os.path.join(path, MANIFEST))
    saved, saved_step = time.monotonic(), run.step
    every = math.ceil(schedule.steps / _REPORTS)
    with (
        _memory_errors(),
        tqdm(
            total=schedule.steps,
            initial=run.step,
            unit="step",
            disable=not (progress and sys.stderr.isatty()),
        ) as bar,
    ):
        try:
            while run.step < schedule.steps:
                run.find_gradient()
                with _uninterrupted():
                    run.update()
                    bar.update()
                    if run.step % every == 0 or run.step == schedule.steps:
                        step, loss, held = run.report()
                        if progress:
                            line = f"step {step}: loss {loss:.4f}, held-out {held:.4f} nats a token"
                            bar.write(line, sys.stderr)
                    due = run.step == schedule.steps or time.monotonic() - saved >= _SAVE_SECONDS
                    if path is not None and due:
                        run.save(path)
                        saved, saved_step, keeps_old = time.monotonic(), run.step, False
        except KeyboardInterrupt:
            if path is not None and run.whole and run.step > saved_step and not keeps_old:
                run.save(path)
            raise
        if not run.reports or run.reports[-1].step < run.step:  # resumed with no step left
            run.report()
    model.eval()
    return run.reports


def check_output(folder: str, kind: str, resume: bool, overwrite: bool) -> bool:
    """Refuses a folder where something would be lost. Returns whether it has a run to resume."""
    if resume and overwrite:
        raise Error("resume and overwrite contradict each other; give one")
    taken = os.path.exists(os.path.join(folder, MANIFEST))
    if taken:
        try:
            kind_of(folder)
        except Error as error:  # nothing shows that it is ours to replace
            cause = str(error).rpartition(";")[0] or error
            raise Error(f"{cause}; copy it again, delete it, or choose another folder") from None
    check_folder(folder, kind)
    if taken and not (resume or overwrite):
        raise Error(
            f"{folder!r} already holds a model; go on with it (resume), replace it (overwrite), "
            "or choose another folder"
        )
    return taken and resume


@contextmanager
def seeded(*seeds: int) -> Iterator[np.random.Generator]:
    """Seeds torch, and leaves the caller's random state as it was."""
    random = np.random.default_rng([whole_number("seed", seed, least=0) for seed in seeds])
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(int(random.integers(1 << 63)))
        yield random


def held_out_loss(model: NeuralModel, batches: Iterator[Any]) -> float:
    """Returns the mean loss over the batches, in nats a token."""
    device = next(model.parameters()).device
    total, count = 0.0, 0
    model.eval()
    with torch.no_grad():
        for batch in batches:
            total += float(model.token_losses(batch.to(device)).sum())
            count += int((batch.targets != IGNORE).sum())
    return total / count


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Delays one Ctrl-C until the block ends. A second one interrupts at once."""
    usual = signal.getsignal(signal.SIGINT)
    if not callable(usual) or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[Any] = []

    def hold(*arguments: Any) -> None:
        held.append(arguments)
        signal.signal(signal.SIGINT, usual)

    try:
        signal.signal(signal.SIGINT, hold)
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        usual(*held[0])


@contextmanager
def _memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # the CPU's allocator has no exception class of its own
        if not isinstance(error, torch.OutOfMemoryError) and "allocate memory" not in str(error):
            raise
        raise LimitError("training ran out of memory; use fewer or shorter rows") from error


class _Run:
    """The state of a run. It holds no random state, since each step is seeded by its number."""

    def __init__(
        self, model: NeuralModel, data: Data, schedule: Schedule, device: torch.device
    ) -> None:
        self._model, self._data, self._schedule = model.to(device), data, schedule
        self._device, self._internals = device, internals_of(model)
        self._groups = [group for group in self._internals.groups() if group.parameters]
        if not self._groups:
            raise Error("every parameter of the model is frozen, so there is nothing to train")
        self._optimizer = torch.optim.AdamW(
            {
                "params": [x for x in group.parameters if (x.ndim > 1) == matrices],
                "weight_decay": schedule.weight_decay * matrices,
                "rate": group.rate,
                "betas": (0.9, 0.95),
            }
            for group in self._groups
            for matrices in (True, False)
        )
        chosen = {id(x) for group in self._groups for x in group.parameters}
        self._trained = {name: x for name, x in model.named_parameters() if id(x) in chosen}
        self._losses: list[float] = []
        self.step, self.reports = 0, list[Report]()
        self.whole = True  # the weights and the moments are those of a finished step
        self._plan = {
            **{name: value for name, value in asdict(schedule).items() if name != "steps"},
            "data": data.digest,
            "trained": hashlib.sha256(" ".join(self._trained).encode()).hexdigest(),
        }
        if self._internals.origin is not None:
            self._plan["origin"] = self._internals.origin

    def find_gradient(self) -> None:
        schedule = self._schedule
        self._model.train().zero_grad()
        with seeded(schedule.seed, self.step + 1) as random, torch.enable_grad():
            loss = self._model.loss(self._data.draw(random, schedule.batch_size).to(self._device))
            torch.autograd.backward(loss)
        self._loss = loss.item()

    def update(self) -> None:
        self.whole = False
        self.step += 1
        norms = [torch.nn.utils.clip_grad_norm_(x.parameters, x.clip) for x in self._groups]
        self._losses.append(self._finite(self._loss, *map(float, norms)))
        for group in self._optimizer.param_groups:
            group["lr"] = self._schedule.rate(self.step) * group["rate"]
        self._optimizer.step()
        self._model.zero_grad()
        self.whole = True

    def report(self) -> Report:
        held_out = held_out_loss(self._model, self._data.held_out(self._schedule.batch_size))
        report = Report(self.step, float(np.mean(self._losses)), self._finite(held_out))
        self.reports, self._losses = [*self.reports, report], []
        return report

    def _finite(self, loss: float, *others: float) -> float:
        if not all(map(math.isfinite, (loss, *others))):
            raise Error(f"training diverged at step {self.step}; lower the learning rate")
        return loss

    def save(self, folder: str) -> None:
        fields, arrays = self._internals.contents()
        moments = {
            f"optimizer/{key}/{name}": as_array(value)
            for name, weight in self._trained.items()
            for key, value in self._optimizer.state.get(weight, {}).items()
        }
        training = {
            "plan": self._plan,
            "step": self.step,
            "steps": self._schedule.steps,
            "losses": self._losses,
            "reports": [report._asdict() for report in self.reports],
        }
        contents = Contents({**fields, "training": training}, {**arrays, **moments})
        write_folder(folder, self._internals.kind, self._internals.version, contents)

    def restore(self, folder: str, stored: Contents) -> None:
        model, (fields, arrays) = self._model, stored
        try:
            training = fields["training"]
            own = {**json.loads(json.dumps(self._internals.settings())), **self._plan}
            stored_plan = {**fields["model"], **training["plan"]}
            # Version 1 names no form, where there was only the published one.
            forms = ({"form": x.get("form", "published")} for x in (stored_plan, own))
            _require_same(folder, *forms)
            _require_same(folder, stored_plan, own)
            if restore_tokenizer(arrays["tokenizer"]).get_vocab() != model.tokenizer.get_vocab():
                raise _differs(folder, "another tokenizer")
            self._plan = training["plan"]
            self.step, self._losses = int(training["step"]), list(map(float, training["losses"]))
            self.reports = [
                Report(int(x["step"]), float(x["loss"]), float(x["held_out"]))
                for x in training["reports"]
            ]
            last = self.reports[-1].step if self.reports else 0
            if self.step < 1 or self.step != last + len(self._losses):
                raise ValueError("its step")
            if self.step > self._schedule.steps:
                raise Error(f"the run in {folder!r} has already taken {self.step:,} steps")
            restore_weights(model, arrays)
            for name, weight in self._trained.items():
                if f"optimizer/step/{name}" in arrays:  # not if it has never had a gradient
                    self._optimizer.state[weight] = {
                        key: torch.tensor(arrays[f"optimizer/{key}/{name}"]).to(
                            torch.zeros(()) if key == "step" else weight
                        )
                        for key in ("step", "exp_avg", "exp_avg_sq")
                    }
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise damaged(folder, f"its record of the run is wrong at {error}") from None


def _resumed(
    model: NeuralModel, data: Data, schedule: Schedule, device: torch.device, folder: str
) -> _Run:
    internals = internals_of(model)
    stored = read_folder(folder, internals.kind, internals.version)
    if "training" not in stored.fields:
        raise Error(f"{folder!r} holds a model but no run to resume; choose another folder")
    if not isinstance(settings := stored.fields.get("model"), dict):
        raise damaged(folder, "it lacks the model's settings")
    with ExitStack() as undo:
        internals.take_form(settings, undo)  # first, since the form decides the parameters
        run = _Run(model, data, schedule, device)
        run.restore(folder, stored)
        undo.pop_all()
    return run


def _require_same(folder: str, stored: dict[str, Any], own: dict[str, Any]) -> None:
    hashed = {
        "data": "other data, tokens or row length",
        "trained": "other parameters frozen",
        "origin": "another model to start from",
    }
    for name, value in own.items():
        if isinstance(value, dict) and isinstance(stored.get(name), dict):
            _require_same(folder, stored[name], dict.fromkeys(stored[name]) | value)
        elif stored.get(name) != value:
            change = hashed.get(name) or f"{name}={stored.get(name)!r:.60}, not {value!r:.60}"
            raise _differs(folder, change)


def _differs(folder: str, what: str) -> Error:
    return Error(f"the run in {folder!r} had {what}; resume it as it began, or use another folder")
