"""Train a MultiHashFormer, whose tokens are hashed; or add tokens to one, and train it further."""

import argparse
import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from fstlm.cli.flags import flag
from fstlm.cli.train import loop
from fstlm.errors import Error, whole_number

if TYPE_CHECKING:
    from fstlm.neural.multihash import MultiHashFormer, Shape

_TOKENS, _PRESET_TOKENS = 2048, 32768
_WIDE_RATE = 3e-4  # the loop's own suits only small models
_SMALL_WIDTH = 256
_SIZES = {
    "hashes": "hash ids in a token's signature",
    "buckets": "of each hash",
    "layers": "of the backbone",
    "width": "of the embeddings and the backbone",
    "feed_forward": "the width inside a layer",
    "heads": "of attention",
    "kv_heads": "heads of keys and values",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    loop.add_corpus_arguments(parser)
    loop.add_loop_arguments(parser)
    new = parser.add_argument_group("a new model (default: a small one)")
    new.add_argument(
        "--preset", metavar="NAME", help="the paper's: 100m, 1b or 3b, then -h4b16k or -h3b10k"
    )
    new.add_argument(
        "--form", choices=["chain", "published"], help="our decoder (the default), or the paper's"
    )
    for name, about in _SIZES.items():
        new.add_argument(flag(name), metavar="N", type=int, help=about)
    further = parser.add_argument_group("further training")
    further.add_argument("--from", dest="base", metavar="DIR", help="start from this model")
    further.add_argument(
        "--add-tokens", metavar="N", type=int, help="learn N more tokens from CORPUS"
    )
    further.add_argument(
        "--all-layers", action="store_true", help="(default: only the first two and the last two)"
    )


def run(arguments: argparse.Namespace) -> None:
    _check(arguments)
    schedule = loop.chosen_schedule(arguments)

    from fstlm.neural.data import Corpus
    from fstlm.neural.model import mark_origin
    from fstlm.neural.multihash import MultiHashFormer
    from fstlm.neural.multihash.memory import require_room_to_train
    from fstlm.neural.multihash.model import require_readable_tokenizer
    from fstlm.neural.training import seeded
    from fstlm.sources.placement import chosen_device

    model = None if arguments.base is None else MultiHashFormer.open(arguments.base)
    shape = _shape(arguments) if model is None else model.shape
    length = shape.length if arguments.length is None else arguments.length
    if whole_number("length", length, least=1) > shape.length:
        raise Error(f"{arguments.base!r} sees {shape.length:,} tokens; give no greater --length")
    if arguments.learning_rate is None and shape.width > _SMALL_WIDTH:
        schedule = replace(schedule, learning_rate=_WIDE_RATE)
    require_room_to_train(shape, schedule.batch_size * length, chosen_device(arguments.device))
    texts, held_out = loop.chosen_texts(arguments)
    if model is None:
        size = _TOKENS if arguments.preset is None else _PRESET_TOKENS
        with seeded(schedule.seed):
            model = MultiHashFormer(
                loop.chosen_tokenizer(arguments, texts, size), shape, texts=texts
            )
    else:
        mark_origin(model)
        _expand(model, arguments, texts)
        if not arguments.all_layers:
            model.freeze_middle()
    require_readable_tokenizer(model)  # now, and not after the training
    loop.run_loop(arguments, model, Corpus(texts, model.tokenizer, length, held_out), schedule)


def _check(arguments: argparse.Namespace) -> None:
    if arguments.base is None:
        if arguments.add_tokens is not None or arguments.all_layers:
            raise Error("--add-tokens and --all-layers need the model to start from: --from DIR")
        return
    for name in "preset", "form", "vocabulary", *_SIZES:
        if getattr(arguments, name) is not None:
            way_out = "use --add-tokens" if name == "vocabulary" else "drop one"
            raise Error(f"{flag(name)} is for a new model, and --from gives an old one; {way_out}")
    if arguments.add_tokens is not None:
        whole_number("--add-tokens", arguments.add_tokens, least=1)
        if arguments.tokenizer is not None:
            raise Error("--add-tokens and --tokenizer each give the new tokens; drop one")
    base, output = (
        os.path.realpath(os.path.expanduser(x)) for x in (arguments.base, arguments.output)
    )
    if base == output:
        raise Error("--from and -o name the same folder, whose model would be lost; use a new one")


def _shape(arguments: argparse.Namespace) -> "Shape":
    from fstlm.neural.multihash import Shape

    shape = Shape() if arguments.preset is None else Shape.preset(arguments.preset)
    given = {name: getattr(arguments, name) for name in (*_SIZES, "length", "form")}
    return replace(shape, **{name: value for name, value in given.items() if value is not None})


def _expand(model: "MultiHashFormer", arguments: argparse.Namespace, texts: list[str]) -> None:
    from fstlm.neural.multihash import extend_tokenizer
    from fstlm.neural.tokenizers import borrow_tokenizer

    before = len(model.tokenizer)
    if arguments.add_tokens is not None:
        model.expand(extend_tokenizer(model.tokenizer, texts, arguments.add_tokens))
    elif arguments.tokenizer is not None:
        model.expand(borrow_tokenizer(arguments.tokenizer))
    else:
        return
    added = len(model.tokenizer) - before
    print(f"added {added:,} tokens to {before:,}, and no parameter", file=sys.stderr)
