"""Train a HiCI model, whose time is linear in the length: from scratch, or on a pretrained one.

It reads CORPUS, and writes the model to DIR. With --base, that folder also holds the base model's
weights.

It refuses rows that are no longer than one segment, unless --prefix is none, and a model or a step
that is estimated not to fit in memory. With --base it refuses --layers, --width, --tokenizer and
--vocabulary, which the base model decides.
"""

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
        "--preset",
        choices=["tiny", "llama2-7b", "llama2-13b"],
        help="the size of a new model with random weights (default: tiny)",
    )
    origin.add_argument(
        "--base",
        metavar="NAME",
        help="add HiCI and LoRA to this pretrained Llama, Mistral, Qwen2 or Qwen3 model, given by "
        "its Hugging Face name or folder",
    )
    group.add_argument(
        "--layers",
        metavar="N",
        type=int,
        help="the number of layers (default: 2 for tiny, 32 for llama2-7b, 40 for llama2-13b)",
    )
    group.add_argument(
        "--width",
        metavar="N",
        type=int,
        help="the width of the hidden states (default: 64 for tiny, 4096 for llama2-7b, 5120 for "
        "llama2-13b)",
    )
    group.add_argument(
        "--segment",
        metavar="N",
        type=int,
        help="the tokens in a segment (default: 32 for tiny, 2048 for the other presets, 256 with "
        "--base)",
    )
    group.add_argument(
        "--form",
        choices=["gated", "shifted", "cumulative", "whole"],
        help="gated is our form, in which a token also sees the previous segment and the text's "
        "first token. The others are as published. In cumulative and whole, a token sees "
        "summaries of later tokens, so the model cannot score or sample (default: gated)",
    )
    group.add_argument(
        "--prefix",
        choices=["both", "local", "global", "none"],
        help="which summaries a segment sees (default: both)",
    )
    group.add_argument(
        "--positions",
        choices=["text", "segment"],
        help="in a published form, whether positions count through the text or restart in each "
        "segment (default: segment for tiny, and otherwise text)",
    )
    group.add_argument(
        "--interpolation",
        metavar="F",
        type=float,
        help="divide positions by F, which is at least 1 (default: 1; with --base in a published "
        "form, the least whole number that fits a row's positions into the base model's window)",
    )
    loop.add_corpus_arguments(
        parser, length="four segments", vocabulary="1024 for tiny, 32000 for the other presets"
    )
    loop.add_loop_arguments(
        parser,
        batch_size="8 for tiny, and otherwise 1",
        rate="0.003 for tiny, 0.0003 for the other presets, a constant 0.00002 with --base",
    )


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
