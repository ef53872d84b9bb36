"""Train a model that marks each number with its value, on generated arithmetic or on text.

It reads CORPUS, or without one generates arithmetic tasks, and writes the model to DIR. On those
tasks, a new model's tokens are bytes.

It refuses options that would have no effect, such as --task with a CORPUS or --width with --model.
With its markers, a row of a corpus may need twice --length positions, and it refuses a model that
has fewer.
"""

import argparse
import os
from typing import TYPE_CHECKING, Any

from fstlm.cli.flags import flag
from fstlm.cli.train import loop
from fstlm.errors import Error, whole_number

if TYPE_CHECKING:
    from fstlm.neural.data import Data

_DEFAULTS = {"width": 64, "layers": 2, "digits": 4, "length": 128, "max_digits": 16}
_VOCABULARY = 1024  # learned from a corpus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the model")
    group.add_argument(
        "--form",
        choices=["closing", "published"],
        help="closing is our form, in which the marker follows its number; in the published form "
        "it precedes it (default: closing)",
    )
    group.add_argument(
        "--encoder",
        choices=["gru", "mlp"],
        default="gru",
        help="the network that embeds a number's value: gru takes numbers of any length, and mlp "
        "a fixed number of digits (default: %(default)s)",
    )
    group.add_argument(
        "--max-digits",
        metavar="N",
        type=int,
        help="with --encoder mlp, the most digits in each part of a number; a longer number is an "
        "error (default: 16, or more if the tasks need it)",
    )
    group.add_argument(
        "--alignment",
        metavar="W",
        type=float,
        default=1.0,
        help="the weight of the cosine distance in the published form's loss; any value other "
        "than 1 selects that form (default: 1)",
    )
    group.add_argument(
        "--model",
        metavar="NAME",
        help="start from this pretrained decoder-only model, given by its Hugging Face name or "
        "folder (default: a new model with Llama's architecture)",
    )
    group.add_argument(
        "--width", metavar="N", type=int, help="the width of a new model (default: 64)"
    )
    group.add_argument(
        "--layers", metavar="N", type=int, help="the number of layers of a new model (default: 2)"
    )
    group = parser.add_argument_group("generated tasks, when there is no CORPUS")
    group.add_argument(
        "--task",
        metavar="NAME",
        action="append",
        help="an operation such as add, or one form of it such as max/float; may be repeated "
        "(default: all)",
    )
    group.add_argument(
        "--digits", metavar="N", type=int, help="the most digits of an operand (default: 4)"
    )
    loop.add_corpus_arguments(parser, length="128", vocabulary=str(_VOCABULARY), optional=True)
    loop.add_loop_arguments(
        parser,
        batch_size="32 for a new model on generated tasks, and otherwise 8",
        rate="0.003, or 0.0001 with --model",
    )


def run(arguments: argparse.Namespace) -> None:
    _refuse_unused(arguments)
    generated, pretrained = arguments.corpus is None, arguments.model is not None
    schedule = loop.chosen_schedule(
        arguments,
        batch_size=32 if generated and not pretrained else 8,
        learning_rate=1e-4 if pretrained else 3e-3,
    )

    from fstlm.neural.data import Corpus
    from fstlm.neural.model import forget_origin
    from fstlm.neural.numvalue import NumValue, Tasks
    from fstlm.neural.numvalue.backbone import new_backbone
    from fstlm.neural.numvalue.model import positions_of
    from fstlm.neural.numvalue.problems import longest_line, longest_part
    from fstlm.neural.training import seeded

    sizes = {name: _size(arguments, name) for name in _DEFAULTS}
    texts, held_out = ([], []) if generated else loop.chosen_texts(arguments)
    if pretrained:
        backbone, tokenizer = _open(arguments.model)
    else:
        tokenizer = loop.chosen_tokenizer(arguments, texts, _VOCABULARY)
    data: Data
    if generated:
        data = Tasks(tokenizer, sizes["digits"], arguments.task)
        window = longest = longest_line(sizes["digits"])
        if arguments.max_digits is None:
            sizes["max_digits"] = max(sizes["max_digits"], longest_part(sizes["digits"]))
    else:
        data = Corpus(texts, tokenizer, sizes["length"], held_out)
        window, longest = sizes["length"] + 1, 2 * sizes["length"]  # if every token is a number
    with seeded(schedule.seed):
        if not pretrained:
            backbone = new_backbone(tokenizer, sizes["width"], sizes["layers"], longest)
        model = NumValue(
            backbone,
            tokenizer,
            encoder=arguments.encoder,
            max_digits=sizes["max_digits"],
            alignment=arguments.alignment,
            window=None if pretrained else window,
            form=arguments.form,
        )
    if not pretrained:
        forget_origin(model)  # random weights, which another version of torch may draw otherwise
    if not generated and longest > (positions := positions_of(model)):
        raise Error(
            f"with their markers, rows of {sizes['length']:,} tokens may not fit the model's "
            f"{positions:,} positions; give --length {positions // 2} or less"
        )
    try:
        model.encoder.check("\n".join(texts + held_out))  # now, and not after hours of training
        loop.run_loop(arguments, model, data, schedule)
    except Error as error:
        advice = str(error).replace("a larger max_digits", "a larger --max-digits")
        raise type(error)(advice.replace("the GRU encoder", "--encoder gru")) from None


def _size(arguments: argparse.Namespace, name: str) -> int:
    given = getattr(arguments, name)
    return _DEFAULTS[name] if given is None else whole_number(flag(name), given, least=1)


def _open(name: str) -> tuple[Any, Any]:
    from fstlm.sources.huggingface.hub import open_pretrained

    options: dict[str, Any] = {"device": "cpu", "dtype": "float32", "revision": None}
    return open_pretrained(os.path.expanduser(name), None, trust_remote_code=False, **options)


def _refuse_unused(arguments: argparse.Namespace) -> None:
    has_corpus = arguments.corpus is not None
    if not has_corpus and arguments.texts != "lines":
        raise Error("--texts has no use without a CORPUS; drop it")
    for applies, reason, names in (
        (has_corpus, "with a CORPUS", ("task", "digits")),
        (not has_corpus, "without a CORPUS", ("held_out", "length", "vocabulary", "encoding")),
        (arguments.model, "with --model", ("width", "layers", "tokenizer", "vocabulary")),
        (arguments.encoder != "mlp", "without --encoder mlp", ("max_digits",)),
    ):
        for name in names:
            if applies and getattr(arguments, name) is not None:
                raise Error(f"{flag(name)} has no use {reason}; drop it")
