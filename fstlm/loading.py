"""The functions that make a model from a checkpoint or from Python code."""

import os
from collections.abc import Iterable

from fstlm.errors import Error, whole_number
from fstlm.folders import kind_of
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.model import LanguageModel
from fstlm.sources.function import FunctionSource, NextSymbols
from fstlm.sources.hub import open_pretrained
from fstlm.sources.ngram_folder import open_ngram
from fstlm.strings import Unit, as_unit


def load(
    name: str | os.PathLike[str],
    *,
    unit: Unit = "byte",
    threshold: float | None = None,
    max_hypotheses: int | None = None,
    seed: int | None = None,
) -> LanguageModel:
    """A Hugging Face causal model with a byte-level BPE tokenizer, as a model of UTF-8 bytes.

    Args:
        name: A name on the hub, or a folder, which may also be one that `fstlm train` wrote.
        unit: "token" gives a model of the tokens themselves, whose strings are tuples.
        threshold, max_hypotheses, seed: See `transduce`. The default threshold is 0.001.
    """
    settings = Settings().override(threshold, max_hypotheses, seed)
    unit = as_unit(unit)
    if not isinstance(name, str | os.PathLike):
        raise Error(f"expected a model's name or folder, not the {type(name).__name__} given")
    name = os.path.expanduser(name)
    if kind_of(name) is not None:
        return LanguageModel(Pipeline(open_ngram(name, unit)), settings)
    model, tokenizer = open_pretrained(name)

    from fstlm.sources.transformer import TransformerSource

    return LanguageModel(Pipeline(TransformerSource(name, model, tokenizer, unit)), settings)


def from_function(
    fn: NextSymbols,
    symbols: Iterable[str],
    memory: int | None = None,
    *,
    unit: Unit = "byte",
    threshold: float | None = None,
    max_hypotheses: int | None = None,
    seed: int | None = None,
) -> LanguageModel:
    """A model of the bytes that a function's symbols spell in UTF-8.

    Args:
        fn: From the tuple of symbols so far to {symbol or `EOS`: probability}. Absent means zero.
        symbols: Strings of any length.
        memory: A promise that only the last so many symbols matter; `fn` is then given only
            those. It makes inference exact, whatever the threshold.
        unit: "token" gives a model of the symbols themselves, whose strings are tuples.
        threshold, max_hypotheses, seed: See `transduce`. The default threshold is 0.001.
    """
    settings = Settings().override(threshold, max_hypotheses, seed)
    unit = as_unit(unit)
    memory = None if memory is None else whole_number("memory", memory, least=0)
    return LanguageModel(Pipeline(FunctionSource(fn, symbols, memory, unit)), settings)
