"""Print each word's surprisal in bits, as a table."""

import argparse

import fstlm
from fstlm import grammars
from fstlm.cli.grammar import GRAMMAR_HELP, add_token_type
from fstlm.corpus.grammar_files import open_grammar, split_rule
from fstlm.corpus.tables import check_destination, write_tsv
from fstlm.corpus.texts import read_texts
from fstlm.inference.settings import DEFAULT_THRESHOLD, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument(
        "file", metavar="FILE", nargs="?", help="a text on each line; - for standard input"
    )
    given.add_argument("--text", action="append", help="a text to score; may be repeated")
    parser.add_argument(
        "--model",
        metavar="NAME",
        default="openai-community/gpt2",
        help="a Hugging Face name or folder (default: %(default)s)",
    )
    parser.add_argument(
        "--grammar",
        metavar="NAME_OR_FILE",
        action="append",
        default=[],
        help=f"{GRAMMAR_HELP}; several apply in order",
    )
    add_token_type(parser)
    parser.add_argument(
        "--threshold",
        type=float,
        default=DEFAULT_THRESHOLD,
        help="lower is more accurate, and slower (default: %(default)s)",
    )
    parser.add_argument(
        "-o", "--output", metavar="OUT", help="write the TSV here, not to standard output"
    )


def run(arguments: argparse.Namespace) -> None:
    # Whatever can be refused is refused before the model is loaded.
    Settings().override(arguments.threshold, None, None)
    texts = arguments.text or read_texts(arguments.file)
    if not any(text.strip() for text in texts):
        raise fstlm.Error("--text has no words")
    transducers = [open_grammar(name, arguments.token_type) for name in arguments.grammar]
    if arguments.output is not None:
        inputs = [split_rule(name)[0] for name in arguments.grammar if name not in grammars.__all__]
        check_destination(arguments.output, [arguments.file or "", *inputs])

    lm = fstlm.load(arguments.model, threshold=arguments.threshold)
    for name, transducer in zip(arguments.grammar, transducers, strict=True):
        try:
            lm >>= transducer
        except fstlm.Error as error:
            raise fstlm.Error(f"{name}: {error}") from None
    write_tsv(lm.surprisal(texts, progress=True), arguments.output)
