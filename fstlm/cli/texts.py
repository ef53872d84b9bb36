"""What the commands that score texts share."""

import argparse

import fstlm
from fstlm.cli.grammar import GRAMMAR_HELP, add_token_type
from fstlm.cli.model import add_model_arguments, add_table_arguments, check_settings, chosen_model
from fstlm.corpus.grammar_files import is_built_in, open_grammar, split_rule
from fstlm.corpus.tables import check_destination
from fstlm.corpus.texts import read_texts


def add_text_arguments(parser: argparse.ArgumentParser) -> None:
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument(
        "file", metavar="FILE", nargs="?", help="a text on each line; - for standard input"
    )
    given.add_argument("--text", action="append", help="a text to score; may be repeated")
    parser.add_argument(
        "--grammar",
        metavar="NAME_OR_FILE",
        action="append",
        default=[],
        help=f"{GRAMMAR_HELP}; several apply in order",
    )
    add_token_type(parser)
    add_model_arguments(parser)
    add_table_arguments(parser)


def texts_and_model(arguments: argparse.Namespace) -> tuple[list[str], fstlm.LanguageModel]:
    """Whatever can be refused is refused before the model is loaded."""
    check_settings(arguments)
    texts = arguments.text or read_texts(arguments.file)
    if not any(text.strip() for text in texts):
        raise fstlm.Error("--text has no words")
    named = [(name, open_grammar(name, arguments.token_type)) for name in arguments.grammar]
    if arguments.output is not None:
        inputs = [split_rule(name)[0] for name in arguments.grammar if not is_built_in(name)]
        check_destination(arguments.output, [arguments.file or "", *inputs])
    return texts, chosen_model(arguments, named)
