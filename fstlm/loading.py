"""The functions that make a model from a checkpoint, from Python code or from n-grams."""

import os
from collections.abc import Iterable, Sequence
from copy import deepcopy
from importlib import import_module
from importlib.util import find_spec
from numbers import Real
from typing import Any

from fstlm.errors import Error, whole_number
from fstlm.inference.pipeline import Pipeline
from fstlm.inference.settings import Settings
from fstlm.model import LanguageModel
from fstlm.sources.arpa import read_arpa
from fstlm.sources.backend import BackendSource, NextLogprobRows
from fstlm.sources.fitting import fit
from fstlm.sources.function import FunctionSource, NextSymbols
from fstlm.sources.huggingface.hub import commit, find_pretrained, open_pretrained
from fstlm.sources.ngram_folder import open_ngram
from fstlm.sources.placement import chosen_device, chosen_dtype, require_placed
from fstlm.sources.prompt import Prompt
from fstlm.sources.source import Source
from fstlm.sources.spacing import Spacing
from fstlm.storage import kind_of
from fstlm.strings import Text, Unit, as_unit

# Plug-ins, by the kind in a folder's manifest: the class in `fstlm.neural.KIND`.
_NEURAL = {"hici": "HiCI", "multihash": "MultiHashFormer", "numvalue": "NumValue"}
_COLDEST, _HOTTEST = 0.01, 100  # beyond them, rounding decides what is possible


def load(
    name: Any,
    tokenizer: Any = None,
    *,
    prompt: Prompt = None,
    device: Any = None,
    dtype: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    temperature: float = 1.0,
    unit: Unit = "byte",
    threshold: float | None = None,
    max_hypotheses: int | None = None,
    seed: int | None = None,
) -> LanguageModel:
    """A Hugging Face model, causal or encoder-decoder, or a GGUF file, as a model of UTF-8 bytes.

    Args:
        name: A name on the hub, a folder, a file whose name ends in .gguf, or a model in memory,
            which is used as it is. The folder may also be one that `fstlm train` wrote. A model of
            `fstlm.neural` is copied.
        tokenizer: Needed with a model in memory; otherwise it replaces the checkpoint's own.
        prompt: What comes before every text and is no part of it: a str, a list of chat messages
            or a list of token ids. For an encoder-decoder model it is the encoder's input.
        device: As in PyTorch. The default is a GPU if there is one. "auto" spreads the model over
            all GPUs.
        dtype: The default is "float32" where that fits, and else half precision, with a warning.
            "auto" is the checkpoint's own.
        revision: A branch, tag or commit on the hub.
        trust_remote_code: Whether to run Python code that comes with the checkpoint.
        temperature: Divides the logits of each token, before anything is summed.
        unit: "token" gives a model of the tokens themselves, whose strings are tuples.
        threshold, max_hypotheses, seed: See `transduce`. The default threshold is 0.001.
    """
    settings = Settings().override(threshold, max_hypotheses, seed)
    check_temperature(temperature)
    source = _open(
        name, tokenizer, prompt, device, dtype, revision, trust_remote_code, as_unit(unit)
    )
    source.temperature = float(temperature)
    return LanguageModel(Pipeline(source), settings)


def check_temperature(value: Any, name: str = "temperature") -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and _COLDEST <= value <= _HOTTEST):
        raise Error(f"{name}={value!r:.60} must be a number from {_COLDEST} to {_HOTTEST}")


def require_found(name: str, revision: str | None, *, trust_remote_code: bool) -> None:
    """Raises if there is no model of this name, without loading any weights."""
    path = os.path.expanduser(name)
    if _is_gguf(path):
        _require_gguf(path)
    elif kind_of(path) is None:
        find_pretrained(path, revision, trust_remote_code=trust_remote_code)


def _open(
    name: Any,
    tokenizer: Any,
    prompt: Prompt,
    device: Any,
    dtype: Any,
    revision: str | None,
    trust_remote_code: bool,
    unit: Unit,
) -> Source:
    if tokenizer is not None and not hasattr(tokenizer, "added_tokens_decoder"):
        raise Error(
            f"tokenizer={tokenizer!r:.60} must be one of transformers', such as "
            "AutoTokenizer.from_pretrained gives"
        )
    borrowed = not isinstance(name, str | os.PathLike)
    path = "" if borrowed else os.path.expanduser(name)
    if _is_gguf(path):
        _require_none(path, tokenizer=tokenizer, dtype=dtype, revision=revision)
        _require_gguf(path)
        from fstlm.sources.llama_cpp.source import GgufFile, GgufSource

        return GgufSource(GgufFile(path, device, unit), prompt)
    kind = getattr(name, "_kind", None) if borrowed else kind_of(path)
    if isinstance(kind, str) and kind in _NEURAL:
        label = type(name).__name__ if borrowed else path
        _require_none(label, tokenizer=tokenizer, revision=revision)
        device, dtype = chosen_device(device), chosen_dtype(dtype or "float32")
        opener = getattr(import_module(f"fstlm.neural.{kind}"), _NEURAL[kind])
        model = deepcopy(name) if borrowed else opener.open(label)
        model.to(device, None if dtype == "auto" else dtype).eval().requires_grad_(False)
        source: Source = model._source(label, unit, prompt)  # noqa: SLF001
        return source
    if borrowed:
        model, name = name, _name_in_memory(name, tokenizer, revision)
    else:
        name = path
        if kind is not None:
            _require_none(
                name,
                tokenizer=tokenizer,
                prompt=prompt,
                device=device,
                dtype=dtype,
                revision=revision,
            )
            return open_ngram(name, unit)
        model, tokenizer = open_pretrained(
            name,
            tokenizer,
            device=device,
            dtype=dtype,
            revision=revision,
            trust_remote_code=trust_remote_code,
        )
        revision = commit(name, revision)

    from fstlm.sources.huggingface.packing import arrange
    from fstlm.sources.huggingface.source import Pretrained, TransformerSource

    if not borrowed:
        arrange(model)
    pretrained = Pretrained(name, model, tokenizer, unit, borrowed=borrowed, revision=revision)
    if borrowed:
        require_placed(name, pretrained.network, device, dtype)
    return TransformerSource(pretrained, prompt)


def _is_gguf(path: str) -> bool:
    return path.lower().endswith(".gguf") and not os.path.isdir(path)


def _require_gguf(path: str) -> None:
    if not os.path.isfile(path):
        raise Error(
            f"the model file {path!r} does not exist; check the path, or get a file from the hub "
            "with `hf download REPOSITORY FILE`"
        )
    if find_spec("llama_cpp") is None:
        raise Error("a GGUF file needs llama.cpp; install it with: pip install llama-cpp-python")


def _require_none(name: str, **arguments: object) -> None:
    for keyword, value in arguments.items():
        if value is not None:
            raise Error(f"{name!r} is no Hugging Face model, so it takes no {keyword}; drop that")


def _name_in_memory(model: Any, tokenizer: Any, revision: str | None) -> str:
    if not all(hasattr(model, name) for name in ("config", "get_input_embeddings")):
        raise Error(
            "expected a model's name or folder, or a model of transformers', not the "
            f"{type(model).__name__} given"
        )
    if tokenizer is None:
        raise Error("a model in memory needs its tokenizer: fstlm.load(model, tokenizer)")
    if revision is not None:
        raise Error(f"a model in memory has no revisions; drop revision={revision!r:.60}")
    return str(model.config.name_or_path or type(model).__name__)


def from_logprobs(
    fn: NextLogprobRows,
    spellings: Sequence[str | bytes | None],
    eos: int | Iterable[int],
    *,
    batch_size: int = 32,
    dummy_prefix: bool = False,
    unit: Unit = "byte",
    threshold: float | None = None,
    max_hypotheses: int | None = None,
    seed: int | None = None,
) -> LanguageModel:
    """A model of the bytes that another back end's tokens spell, such as an inference server's.

    Args:
        fn: From a list of contexts, each the token ids of a text so far, to a row for each of the
            next token's log probabilities, by id. It adds BOS and any prompt itself.
        spellings: What each id writes. One with None is masked, and the rest renormalised.
        eos: The id or ids that end a text.
        batch_size: The most contexts in one call.
        dummy_prefix: Whether a space that the tokens write first is no part of the text.
        unit: "token" gives a model of the tokens themselves, named by their spellings.
        threshold, max_hypotheses, seed: See `transduce`. The default threshold is 0.001.
    """
    settings = Settings().override(threshold, max_hypotheses, seed)
    batch_size = whole_number("batch_size", batch_size, least=1)
    source = BackendSource(fn, spellings, eos, batch_size, as_unit(unit))
    source.spacing = Spacing(prefix=bool(dummy_prefix))
    return LanguageModel(Pipeline(source), settings)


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


def fit_ngram(
    texts: str | bytes | Iterable[Text],
    order: int,
    *,
    symbols: Iterable[str | bytes | int] | None = None,
    unit: Unit = "byte",
    threshold: float | None = None,
    max_hypotheses: int | None = None,
    seed: int | None = None,
) -> LanguageModel:
    """An interpolated Witten-Bell model, in which every symbol and the end are always possible.

    Args:
        texts: Each is one complete string. A lone str or bytes is one text.
        order: 2 is a bigram model. At most 32.
        symbols: The whole alphabet, which must cover the texts; by default, what they use.
            `range(256)` makes every string of bytes possible.
        unit: "token" gives a model of words, whose strings are tuples. A text is then a list or
            tuple of words, or a str that is split at ASCII whitespace.
        threshold, max_hypotheses, seed: See `transduce`. They never change an n-gram's results.
    """
    settings = Settings().override(threshold, max_hypotheses, seed)
    unit = as_unit(unit)
    source = fit(texts, whole_number("order", order, least=1), symbols, unit)
    return LanguageModel(Pipeline(source), settings)


def from_arpa(
    path: str | os.PathLike[str],
    *,
    separator: str = " ",
    unit: Unit = "byte",
    keep_unk: bool = False,
    tolerance: float = 0.02,
    threshold: float | None = None,
    max_hypotheses: int | None = None,
    seed: int | None = None,
) -> LanguageModel:
    """The back-off model in an ARPA file, as a model of the bytes that its words spell.

    `</s>` is the end. `<s>` and `<unk>` are never predicted, and each distribution is
    renormalised without them.

    Args:
        path: UTF-8 text, plain or gzipped.
        separator: Follows each word, the last too. Use "" for a model of characters.
        unit: "token" gives a model of the words themselves, whose strings are tuples.
        keep_unk: Makes `<unk>` an ordinary word, spelled as it is written.
        tolerance: How far from 1 a distribution in the file may sum.
        threshold, max_hypotheses, seed: See `transduce`. They never change an n-gram's results.

    Raises:
        Error: The file is malformed or cut short, or a sum is outside the tolerance.
    """
    settings = Settings().override(threshold, max_hypotheses, seed)
    unit = as_unit(unit)
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected the path of an ARPA file, not the {type(path).__name__} given")
    if not isinstance(separator, str):
        raise Error(f"separator={separator!r:.60} must be a str, such as ' ' or ''")
    if not isinstance(keep_unk, bool):
        raise Error(f"keep_unk={keep_unk!r:.60} must be True or False")
    if not isinstance(tolerance, Real) or not float(tolerance) > 0:
        raise Error(f"tolerance={tolerance!r:.60} must be a number above 0")
    source = read_arpa(os.path.expanduser(path), separator, unit, keep_unk, tolerance)
    return LanguageModel(Pipeline(source), settings)
