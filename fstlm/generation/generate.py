"""Generating a model's output: what `sample`, `stream` and `beam` do."""

import random
from collections.abc import Iterator

from fstlm.errors import whole_number
from fstlm.generation import ancestral, choosing
from fstlm.generation.beams import beam_search
from fstlm.generation.belief import Belief
from fstlm.generation.choosing import Decoding
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.sources.locks import holding
from fstlm.strings import Output, String, Text, Unit, as_string, pack


def stream(
    pipeline: Pipeline,
    settings: Settings,
    prefix: Text,
    seed: int | None,
    max_symbols: int,
    decoding: Decoding,
) -> Iterator[Output]:
    """Checks the arguments and reads the prefix at once; the rest is computed as it is read."""
    generator = random.Random(None if seed is None else whole_number("seed", seed, least=0))
    room = whole_number("max_symbols", max_symbols, least=0)
    given = as_string(prefix, pipeline.unit)
    if decoding.plain:
        return _cut_off(ancestral.pieces(pipeline, settings, given, generator), room, pipeline)
    # A temperature above 1 magnifies what a search leaves out.
    belief = Belief.after(pipeline, settings, given, coarse=decoding.temperature <= 1)
    return _cut_off(choosing.symbols(belief, decoding, generator), room, pipeline)


def joined(prefix: Text, pieces: Iterator[Output], unit: Unit) -> Output:
    return pack([symbol for piece in (as_string(prefix, unit), *pieces) for symbol in piece], unit)


def beam(
    pipeline: Pipeline, settings: Settings, prefix: Text, width: int, max_symbols: int
) -> list[tuple[Output, float]]:
    width = whole_number("width", width, least=1)
    room = whole_number("max_symbols", max_symbols, least=0)
    start = Belief.after(pipeline, settings, as_string(prefix, pipeline.unit))
    return beam_search(start, width, room)


def _cut_off(pieces: Iterator[String], room: int, pipeline: Pipeline) -> Iterator[Output]:
    while room > 0:
        with holding(pipeline.source.locks):  # other threads have their turn between pieces
            piece = next(pieces, None)
        if piece is None:
            return
        if piece:
            yield pack(piece[:room], pipeline.unit)
        room -= len(piece)
