"""Train a MultiHashFormer, whose tokens are hashed; or add tokens to one, and train it further.

It reads CORPUS, and writes the model to DIR. With --from it trains an existing model further. New
tokens then come from --add-tokens, or from a --tokenizer that keeps every old id.

With --from it refuses the options for a new model, a --length above the model's own, and the same
folder as the output. It also refuses a model or a batch that is estimated not to fit in memory.
"""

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
_WIDE_RATE = 3e-4  # the loop's default rate suits only small models
_SMALL_WIDTH = 256
_SIZES = {
    "hashes": "the hash functions, each of which gives a token one bucket (default: 3)",
    "buckets": "the buckets of each hash function (default: 256)",
    "layers": "the number of layers (default: 2)",
    "width": "the width of the embeddings and the hidden states (default: 96)",
    "feed_forward": "the width inside a feed-forward layer (default: 256)",
    "heads": "the attention heads in a layer (default: 4)",
    "kv_heads": "the heads of keys and values in a layer (default: 2)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    loop.add_corpus_arguments(
        parser,
        length="128, 2048 with --preset, or the model's own with --from",
        vocabulary=f"{_TOKENS}, or {_PRESET_TOKENS} with --preset",
    )
    loop.add_loop_arguments(
        parser, batch_size="8", rate=f"0.003, or {_WIDE_RATE} above a width of {_SMALL_WIDTH}"
    )
    new = parser.add_argument_group("a new model")
    new.add_argument(
        "--preset",
        metavar="NAME",
        help="use the paper's sizes instead of the defaults below: 100m, 1b or 3b, followed by "
        "-h4b16k or -h3b10k, as in 100m-h4b16k. Other options override it",
    )
    new.add_argument(
        "--form",
        choices=["chain", "published"],
        help="chain is our decoder, which predicts each bucket given the earlier ones; published "
        "is the paper's (default: chain)",
    )
    for name, about in _SIZES.items():
        new.add_argument(flag(name), metavar="N", type=int, help=about)
    further = parser.add_argument_group("further training")
    further.add_argument(
        "--from", dest="base", metavar="DIR", help="start from the model in this folder"
    )
    further.add_argument(
        "--add-tokens",
        metavar="N",
        type=int,
        help="learn up to N more tokens from CORPUS, which adds no parameters (default: none)",
    )
    further.add_argument(
        "--all-layers",
        action="store_true",
        help="train every layer of the backbone (default: only the first two, the last two and "
        "the final norm)",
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
