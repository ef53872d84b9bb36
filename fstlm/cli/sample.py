"""Generate text from a model, or from a model through grammars.

It prints each text, which starts with PREFIX, and then a newline. A prefix that the model cannot
write is refused. --seed draws the same texts again; without a pattern, each later text takes the
next seed.

Text is streamed in whole UTF-8 characters. Invalid bytes become U+FFFD, and a character that the
length limit cuts short is left out. On a terminal, control characters are shown as hexadecimal
escapes.
"""

import argparse
import codecs
import json
import math
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import get_args

import fstlm
from fstlm.automata.patterns import FollowedBy, Pattern
from fstlm.cli.flags import flag
from fstlm.cli.grammar import add_grammar_option, chosen_grammars
from fstlm.cli.model import add_model_arguments, check_settings, chosen_model
from fstlm.corpus.decoding import open_text
from fstlm.errors import summary, whole_number
from fstlm.generation.choosing import Decoding
from fstlm.model import pipeline_of
from fstlm.queries.sampled_matches import no_match
from fstlm.strings import Output, as_bytes, encode

_MAX_SYMBOLS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "prefix",
        metavar="PREFIX",
        nargs="?",
        default="",
        help="the output that each text starts with; separate named symbols by spaces (default: "
        "none)",
    )
    parser.add_argument(
        "-n",
        "--count",
        metavar="N",
        type=int,
        default=1,
        help="how many texts to print (default: %(default)s)",
    )
    parser.add_argument(
        "--max-symbols",
        metavar="N",
        type=int,
        help="stop a text after this many bytes or named symbols beyond the prefix (default: "
        f"{_MAX_SYMBOLS})",
    )
    parser.add_argument(
        "--json",
        action="store_true",
        help="write each text, once it is complete, as a JSON string on one line",
    )
    group = parser.add_argument_group(
        "texts that must match",
        "A match is drawn whole from the model's distribution, given that it matches. So "
        "--max-symbols and the options for choosing each symbol are refused with these.",
    )
    constraint = group.add_mutually_exclusive_group()
    constraint.add_argument(
        "--pattern",
        metavar="REGEX",
        help="a regular expression, in Python's syntax, that must match right after the prefix",
    )
    constraint.add_argument(
        "--schema",
        metavar="FILE",
        help="a file with a JSON Schema that the text after the prefix must satisfy; needs "
        "outlines-core",
    )
    group.add_argument(
        "--followed-by",
        choices=get_args(FollowedBy),
        help="what must come after the match; a boundary is whitespace or the end of the text "
        "(default: anything)",
    )
    group.add_argument(
        "--best",
        action="store_true",
        help="print the likeliest matches instead of samples, with their probabilities on "
        "standard error",
    )
    add_grammar_option(parser)
    group = parser.add_argument_group(
        "choosing each output symbol",
        "These apply to each byte or named symbol of the output, and not to the model's tokens.",
    )
    group.add_argument(
        "--temperature",
        metavar="T",
        type=float,
        default=1.0,
        help="divide the symbols' log probabilities by T; 0 is greedy (default: 1)",
    )
    group.add_argument(
        "--top-k",
        metavar="K",
        type=int,
        help="draw from only the K likeliest symbols (default: all)",
    )
    group.add_argument(
        "--top-p",
        metavar="P",
        type=float,
        default=1.0,
        help="draw from only the fewest likeliest symbols that have this much probability "
        "(default: 1)",
    )
    group.add_argument(
        "--beam",
        metavar="WIDTH",
        type=int,
        help="print the best texts of a beam search instead of samples. WIDTH must be at least "
        "--count, and the three options above are refused",
    )
    add_model_arguments(parser, temperature_flag="--source-temperature")


def run(arguments: argparse.Namespace) -> None:
    pattern = _chosen_pattern(arguments)
    if arguments.max_symbols is None:
        arguments.max_symbols = _MAX_SYMBOLS
    _check(arguments)
    named = chosen_grammars(arguments)
    lm = chosen_model(arguments, named)
    prefix: Output = encode(arguments.prefix)
    if pipeline_of(lm).unit == "token":
        prefix = tuple(arguments.prefix.split())
    if pattern is None:
        texts, limit = _texts(lm, prefix, arguments), len(prefix) + arguments.max_symbols
    else:
        texts, limit = _matches(lm, pattern, prefix, arguments), math.inf
    for pieces in texts:
        text = _characters(pieces, limit)
        if arguments.json:
            text = iter([json.dumps("".join(text), ensure_ascii=False)])
        for piece in text:
            _write(piece)
        _write("\n")


def _check(arguments: argparse.Namespace) -> None:
    """Refuses bad options before the model is loaded."""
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


def _chosen_pattern(arguments: argparse.Namespace) -> str | None:
    pattern: str | None = arguments.pattern
    if pattern is None and arguments.schema is None:
        if arguments.best or arguments.followed_by:
            raise fstlm.Error("--best and --followed-by are for matches; add --pattern or --schema")
        return None
    plain = {"temperature": 1.0, "top_k": None, "top_p": 1.0, "beam": None, "max_symbols": None}
    for name in (name for name, value in plain.items() if getattr(arguments, name) != value):
        raise fstlm.Error(
            f"a match is drawn whole from the model's own distribution; drop {flag(name)}, and "
            "see --best and --source-temperature"
        )
    if pattern is None:
        try:
            schema = json.loads("".join(open_text(arguments.schema).lines()))
        except (ValueError, RecursionError) as error:
            raise fstlm.Error(f"{arguments.schema!r} is not JSON: {summary(error)}") from None
        pattern = fstlm.json_pattern(schema)
    Pattern(pattern, "anything", "byte")  # a bad one is refused before the model is loaded
    return pattern


def _matches(
    lm: fstlm.LanguageModel, pattern: str, prefix: Output, arguments: argparse.Namespace
) -> Iterator[Iterable[Output]]:
    after: FollowedBy = arguments.followed_by or "anything"
    count = arguments.count
    if not arguments.best:
        found = lm.sample_matches(pattern, prefix, count, followed_by=after, seed=arguments.seed)
        yield from ([output] for output in found)
        return
    table = lm.top_matches(pattern, prefix, count, followed_by=after)
    if table.empty:
        raise no_match()
    for match, probability in zip(table.match, table.probability, strict=True):
        yield [prefix, as_bytes(match)]
        print(f"fstlm: that has the probability {probability:.6g}", file=sys.stderr)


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


def _characters(pieces: Iterable[Output], limit: float) -> Iterator[str]:
    """Yields whole characters. Invalid bytes become U+FFFD, unless the limit cut them short."""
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
    """Writes UTF-8, whatever the locale. Escapes control characters, which a terminal would run."""
    if sys.stdout.isatty():
        text = "".join(
            f"\\x{ord(x):02x}" if unicodedata.category(x) == "Cc" and x not in "\n\t" else x
            for x in text
        )
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
