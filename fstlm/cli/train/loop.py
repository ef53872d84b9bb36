"""What the neural kinds share: the options of the loop, and reading a corpus."""

import argparse
import os
import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from fstlm.corpus.decoding import open_text
from fstlm.errors import Error

if TYPE_CHECKING:
    from fstlm.neural.data import Data
    from fstlm.neural.model import NeuralModel
    from fstlm.neural.training import Schedule


def add_loop_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("training")
    group.add_argument("--steps", metavar="N", type=int, required=True, help="updates in all")
    group.add_argument("--batch-size", metavar="N", type=int, help="rows in a step")
    group.add_argument("--learning-rate", metavar="R", type=float, help="at its peak")
    group.add_argument("--seed", metavar="N", type=int, default=0, help="(default: 0)")
    group.add_argument("--device", help="as in PyTorch (default: a GPU if there is one)")
    again = group.add_mutually_exclusive_group()
    again.add_argument("--resume", action="store_true", help="go on with the run in DIR")
    again.add_argument("--overwrite", action="store_true", help="replace the model in DIR")


def add_corpus_arguments(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    about = "plain text; - for standard input"
    parser.add_argument("corpus", metavar="CORPUS", nargs="?" if optional else None, help=about)
    group = parser.add_argument_group("the corpus and its tokens")
    group.add_argument(
        "--texts",
        choices=["lines", "paragraphs", "file"],
        default="lines",
        help="what counts as one text (default: %(default)s)",
    )
    group.add_argument("--encoding", help="of the files (default: UTF-8, or as a BOM says)")
    group.add_argument(
        "--held-out", metavar="FILE", help="to measure on (default: the last 5%% of CORPUS)"
    )
    group.add_argument("--length", metavar="N", type=int, help="tokens in a row")
    tokens = group.add_mutually_exclusive_group()
    tokens.add_argument("--tokenizer", metavar="NAME", help="use a Hugging Face model's")
    tokens.add_argument("--vocabulary", metavar="N", type=int, help="learn N tokens of BPE")


def chosen_schedule(arguments: argparse.Namespace, **defaults: Any) -> "Schedule":
    """Call it first: it refuses bad options and folders before anything slow is done."""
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
    """To train on, and held out."""
    from fstlm.neural.data import split_texts

    texts = _read(arguments.corpus, arguments)
    if arguments.held_out is None:
        return split_texts(texts)
    return texts, _read(arguments.held_out, arguments)


def chosen_tokenizer(arguments: argparse.Namespace, texts: list[str], size: int) -> Any:
    """`size` is the vocabulary to learn if the options name none."""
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
    lines = [line.strip() for line in open_text(path, arguments.encoding).lines()]
    if not any(lines):
        raise Error(f"{path!r} has no text")
    if arguments.texts == "lines":
        return list(filter(None, lines))
    whole = "\n".join(lines).strip()
    if arguments.texts == "file":
        return [whole]
    return [" ".join(part.strip().split("\n")) for part in whole.split("\n\n") if part.strip()]
