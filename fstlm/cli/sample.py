"""Generate text from a model, or from a model through grammars."""

import argparse
import codecs
import json
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain

import fstlm
from fstlm.cli.grammar import add_grammar_option, chosen_grammars
from fstlm.cli.model import add_model_arguments, check_settings, chosen_model
from fstlm.errors import whole_number
from fstlm.generation.choosing import Decoding
from fstlm.model import pipeline_of
from fstlm.strings import Output, encode


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "prefix", metavar="PREFIX", nargs="?", default="", help="output that each text starts with"
    )
    parser.add_argument(
        "-n", "--count", metavar="N", type=int, default=1, help="how many texts (default: 1)"
    )
    parser.add_argument(
        "--max-symbols",
        metavar="N",
        type=int,
        default=200,
        help="cut a text off this many bytes, or named symbols, after the prefix (default: 200)",
    )
    parser.add_argument(
        "--json", action="store_true", help="write each text as a JSON string on one line"
    )
    add_grammar_option(parser)
    group = parser.add_argument_group("choosing each output symbol")
    group.add_argument(
        "--temperature", metavar="T", type=float, default=1.0, help="0 is greedy (default: 1)"
    )
    group.add_argument("--top-k", metavar="K", type=int, help="keep the K likeliest")
    group.add_argument(
        "--top-p",
        metavar="P",
        type=float,
        default=1.0,
        help="keep the fewest that have this much probability",
    )
    group.add_argument(
        "--beam", metavar="WIDTH", type=int, help="print the best texts of a beam search instead"
    )
    seed_help = "draws the same texts again; each text after the first takes the next seed"
    add_model_arguments(parser, seed_help=seed_help, temperature_flag="--source-temperature")


def run(arguments: argparse.Namespace) -> None:
    _check(arguments)
    named = chosen_grammars(arguments)
    lm = chosen_model(arguments, named)
    prefix: Output = encode(arguments.prefix)
    if pipeline_of(lm).unit == "token":
        prefix = tuple(arguments.prefix.split())
    for pieces in _texts(lm, prefix, arguments):
        text = _characters(pieces, len(prefix) + arguments.max_symbols)
        if arguments.json:
            text = iter([json.dumps("".join(text), ensure_ascii=False)])
        for piece in text:
            _write(piece)
        _write("\n")


def _check(arguments: argparse.Namespace) -> None:
    """Whatever can be refused is refused before the model is loaded."""
    check_settings(arguments)
    whole_number("--count", arguments.count, least=1)
    whole_number("--max-symbols", arguments.max_symbols, least=0)
    decoding = Decoding(arguments.temperature, arguments.top_k, arguments.top_p)
    if arguments.beam is None:
        return
    if whole_number("--beam", arguments.beam, least=1) < arguments.count:
        raise fstlm.Error(f"--count {arguments.count} needs a --beam of at least that width")
    if not decoding.plain:
        raise fstlm.Error("--beam draws nothing; leave out --temperature, --top-k and --top-p")


def _texts(
    lm: fstlm.LanguageModel, prefix: Output, arguments: argparse.Namespace
) -> Iterator[Iterable[Output]]:
    if arguments.beam is not None:
        found = lm.beam(prefix, width=arguments.beam, max_symbols=arguments.max_symbols)
        yield from ([output] for output, _ in found[: arguments.count])
        return
    for index in range(arguments.count):
        pieces = lm.stream(
            prefix,
            None if arguments.seed is None else arguments.seed + index,
            arguments.max_symbols,
            temperature=arguments.temperature,
            top_k=arguments.top_k,
            top_p=arguments.top_p,
        )
        yield chain([prefix], pieces)


def _characters(pieces: Iterable[Output], limit: int) -> Iterator[str]:
    """Whole characters. One that the limit cuts short is left out; invalid bytes are U+FFFD."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    length = 0
    for piece in pieces:
        if isinstance(piece, bytes):
            yield decoder.decode(piece)
        elif piece:
            yield decoder.decode(encode(" " * bool(length) + " ".join(piece)))
        length += len(piece)
    if length < limit:
        yield decoder.decode(b"", final=True)


def _write(text: str) -> None:
    """In UTF-8, whatever the locale. A terminal would obey control characters, so it sees codes."""
    if sys.stdout.isatty():
        text = "".join(
            f"\\x{ord(x):02x}" if unicodedata.category(x) == "Cc" and x not in "\n\t" else x
            for x in text
        )
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
