"""Train a HiCI model, whose time is linear in the length: from scratch, or on a pretrained one."""

import argparse
import os
import warnings
from typing import Any

from fstlm.cli.train import loop
from fstlm.errors import Error, whole_number

_SETTINGS = "segment", "form", "prefix", "positions", "interpolation", "layers", "width"
_SEGMENTS = 4  # in a row, as in the paper
_RECIPE = {"batch_size": 1, "learning_rate": 2e-5, "decay": "constant", "weight_decay": 0.0}
_LARGE = {"batch_size": 1, "learning_rate": 3e-4}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    origin = group.add_mutually_exclusive_group()
    origin.add_argument(
        "--preset", choices=["tiny", "llama2-7b", "llama2-13b"], help="its size (default: tiny)"
    )
    origin.add_argument("--base", metavar="NAME", help="add HiCI and LoRA to a pretrained model")
    group.add_argument("--layers", metavar="N", type=int, help="in place of the preset's")
    group.add_argument("--width", metavar="N", type=int, help="in place of the preset's")
    group.add_argument("--segment", metavar="N", type=int, help="tokens in a segment")
    group.add_argument(
        "--form",
        choices=["gated", "shifted", "cumulative", "whole"],
        help="all but the first are as published; the last two see the future (default: gated)",
    )
    group.add_argument(
        "--prefix",
        choices=["both", "local", "global", "none"],
        help="the summaries that a segment sees (default: both)",
    )
    group.add_argument(
        "--positions",
        choices=["text", "segment"],
        help="where they count from in a published form (default: segment if tiny, else text)",
    )
    group.add_argument(
        "--interpolation",
        metavar="F",
        type=float,
        help="divide positions by F (default: 1; in a published form, enough to fit --length)",
    )
    loop.add_corpus_arguments(parser)
    loop.add_loop_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    preset = arguments.preset or "tiny"
    base = None if arguments.base is None else os.path.expanduser(arguments.base)
    for name in () if base is None else ("layers", "width", "tokenizer", "vocabulary"):
        if getattr(arguments, name) is not None:
            raise Error(f"the base model decides --{name}; drop that, or --base")
    defaults: dict[str, Any] = _RECIPE if base is not None else {} if preset == "tiny" else _LARGE
    schedule = loop.chosen_schedule(arguments, **defaults)

    from fstlm.neural.data import Corpus
    from fstlm.neural.hici import HiCI
    from fstlm.neural.hici.memory import require_room_to_train
    from fstlm.neural.hici.model import base_settings, require_readable_tokenizer
    from fstlm.neural.hici.settings import preset_settings
    from fstlm.neural.tokenizers import borrow_tokenizer, table_rows
    from fstlm.neural.training import seeded
    from fstlm.sources.placement import chosen_device

    changes = {name: vars(arguments)[name] for name in _SETTINGS}
    changes = {name: value for name, value in changes.items() if value is not None}
    texts, held_out = loop.chosen_texts(arguments)
    if base is None:
        tokenizer = loop.chosen_tokenizer(arguments, texts, 1024 if preset == "tiny" else 32_000)
        settings = preset_settings(preset, table_rows(tokenizer), changes)
    else:
        tokenizer, settings = borrow_tokenizer(base), base_settings(base, None, changes)
    length = _SEGMENTS * settings.segment if arguments.length is None else arguments.length
    if whole_number("length", length, least=1) <= settings.segment and settings.slots:
        raise Error(
            f"a row of {length:,} tokens has only one segment of {settings.segment:,}, so HiCI "
            "would learn nothing of earlier ones; give a longer --length or a shorter --segment"
        )
    device = chosen_device(arguments.device)
    require_room_to_train(settings, schedule.batch_size, length, device)
    if settings.leaks:
        warnings.warn(
            f"in the form {settings.form!r} a token sees summaries of its future, so the losses "
            "are not log probabilities, and the model cannot score or sample",
            stacklevel=1,
        )
    with seeded(schedule.seed):
        if base is None:
            model = HiCI(tokenizer, preset, **changes)
        else:
            model = HiCI.from_base(base, length=length, **changes)
    require_readable_tokenizer(model)  # now, and not after the training
    loop.run_loop(arguments, model, Corpus(texts, tokenizer, length, held_out), schedule)
