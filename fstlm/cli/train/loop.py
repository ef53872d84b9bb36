"""What the neural models' commands share: the options of training, and reading a corpus."""

import argparse
import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fstlm.cli.flags import add_encoding_argument
from fstlm.corpus.texts import read_lines
from fstlm.errors import Error

if TYPE_CHECKING:
    from fstlm.neural.data import Data
    from fstlm.neural.model import NeuralModel
    from fstlm.neural.training import Schedule

_EPILOG = """
The corpus is held in memory, and whitespace at the ends of its lines is removed. Text that spells a
special token is ordinary text. Training is in float32 on one device. About ten times in a run, it
reports the training loss and the held-out loss, in nats a token.

DIR is written every minute, at the end and on Ctrl-C. A folder that already holds a model is
refused without --resume or --overwrite.
"""


def add_loop_arguments(parser: argparse.ArgumentParser, batch_size: str, rate: str) -> None:
    """Adds the options of the training loop. `batch_size` and `rate` describe their defaults."""
    parser.epilog = _EPILOG
    group = parser.add_argument_group("training")
    group.add_argument(
        "--steps",
        metavar="N",
        type=int,
        required=True,
        help="the total number of updates, including those of a run that is resumed (required)",
    )
    group.add_argument(
        "--batch-size", metavar="N", type=int, help=f"the rows in a step (default: {batch_size})"
    )
    group.add_argument(
        "--learning-rate", metavar="R", type=float, help=f"the peak learning rate (default: {rate})"
    )
    group.add_argument(
        "--seed",
        metavar="N",
        type=int,
        default=0,
        help="the seed of the initial weights, the rows and dropout (default: %(default)s)",
    )
    group.add_argument(
        "--device", help="a PyTorch device, such as cpu or cuda:1 (default: a GPU if there is one)"
    )
    again = group.add_mutually_exclusive_group()
    again.add_argument(
        "--resume",
        action="store_true",
        help="continue the run in DIR, or start one if there is none. --steps may change, but "
        "other data, tokens or settings are refused",
    )
    again.add_argument("--overwrite", action="store_true", help="replace the model in DIR")


def add_corpus_arguments(
    parser: argparse.ArgumentParser, length: str, vocabulary: str, *, optional: bool = False
) -> None:
    """Adds the corpus and its options. `length` and `vocabulary` describe their defaults."""
    about = "a file of plain text to train on; - is standard input"
    parser.add_argument("corpus", metavar="CORPUS", nargs="?" if optional else None, help=about)
    group = parser.add_argument_group("the corpus and its tokens")
    group.add_argument(
        "--texts",
        choices=["lines", "paragraphs", "file"],
        default="lines",
        help="what counts as one text. Blank lines separate paragraphs, whose lines are joined by "
        "spaces (default: %(default)s)",
    )
    add_encoding_argument(group)
    group.add_argument(
        "--held-out",
        metavar="FILE",
        help="the texts on which to measure the loss (default: the last 5%% of CORPUS, which is "
        "then not trained on)",
    )
    group.add_argument(
        "--length", metavar="N", type=int, help=f"the tokens in a training row (default: {length})"
    )
    tokens = group.add_mutually_exclusive_group()
    tokens.add_argument(
        "--tokenizer",
        metavar="NAME",
        help="use the tokenizer of this Hugging Face model or folder (default: learn one)",
    )
    tokens.add_argument(
        "--vocabulary",
        metavar="N",
        type=int,
        help="learn a byte-level BPE tokenizer of at most N tokens; 257 gives single bytes "
        f"(default: {vocabulary})",
    )


def chosen_schedule(arguments: argparse.Namespace, **defaults: Any) -> "Schedule":
    """Returns the schedule. Call it first, to refuse bad options and folders before slow work."""
    from fstlm.neural.training import Schedule, check_output
    from fstlm.sources.placement import chosen_device

    given = {name: getattr(arguments, name) for name in ("batch_size", "learning_rate")}
    schedule = replace(
        Schedule(steps=arguments.steps, seed=arguments.seed, **defaults),
        **{name: value for name, value in given.items() if value is not None},
    )
    chosen_device(arguments.device)
    folder = os.path.expanduser(arguments.output)
    try:
        check_output(folder, arguments.kind, arguments.resume, arguments.overwrite)
    except Error as error:
        advice = str(error).replace("(resume)", "(--resume)")
        raise Error(advice.replace("(overwrite)", "(--overwrite)")) from None
    return schedule


def chosen_texts(arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
    """Returns the texts to train on, and the held-out texts."""
    from fstlm.neural.data import split_texts

    texts = _read(arguments.corpus, arguments)
    if arguments.held_out is None:
        return split_texts(texts)
    return texts, _read(arguments.held_out, arguments)


def chosen_tokenizer(arguments: argparse.Namespace, texts: list[str], size: int) -> Any:
    """Borrows or learns a tokenizer. `size` is the default of `--vocabulary`."""
    from fstlm.neural.tokenizers import borrow_tokenizer, learn_tokenizer

    if arguments.tokenizer is not None:
        return borrow_tokenizer(arguments.tokenizer)
    return learn_tokenizer(texts, size if arguments.vocabulary is None else arguments.vocabulary)


def run_loop(
    arguments: argparse.Namespace, model: "NeuralModel", data: "Data", schedule: "Schedule"
) -> None:
    from fstlm.neural.training import train

    options = {name: getattr(arguments, name) for name in ("resume", "overwrite", "device")}
    last = train(model, data, schedule, arguments.output, progress=True, **options)[-1]
    size = sum(weight.numel() for weight in model.parameters())
    print(
        f"{arguments.output!r} holds a {arguments.kind} model of {size:,} parameters after "
        f"{last.step:,} steps (held-out loss: {last.held_out:.4f} nats a token)",
        file=sys.stderr,
    )


def _read(path: str, arguments: argparse.Namespace) -> list[str]:
    lines = read_lines(path, arguments.encoding)
    if arguments.texts == "lines":
        return list(filter(None, lines))
    whole = "\n".join(lines).strip()
    if arguments.texts == "file":
        return [whole]
    return [" ".join(part.strip().split("\n")) for part in whole.split("\n\n") if part.strip()]
