"""The functions that make a model from a checkpoint, from Python code or from n-grams."""

import os
from collections.abc import Iterable, Sequence
from copy import deepcopy
from importlib import import_module
from importlib.util import find_spec
from numbers import Real
from typing import Any

from fstlm.errors import Error, is_number, whole_number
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

# For each kind that a folder's manifest may name, its class in `fstlm.neural.KIND`.
_NEURAL = {"hici": "HiCI", "multihash": "MultiHashFormer", "numvalue": "NumValue"}
# Outside this range, rounding decides which tokens are possible.
_MIN_TEMPERATURE, _MAX_TEMPERATURE = 0.01, 100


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
    """Loads a Hugging Face model, a GGUF file or a model trained with fstlm, as a model of bytes.

    Causal and encoder-decoder models work. Masked language models, such as BERT, are refused, since
    they give no probability to a text. A model that you have downloaded loads from the cache if the
    hub is busy, limits your requests, or does not answer within two seconds.

    **Prompts.** A prompt conditions the model and is no part of its output, so grammars do not read
    it. It has one of three forms:

    - A `str`. The model sees BOS and the tokenizer's own tokens, after its normaliser. The name of
      a special token is ordinary text.
    - A list of chat messages. The model sees its chat template, ready for a reply, and a last
      message from the assistant is continued. Here the name of a special token is that token.
    - A list of token ids. The model sees BOS and those tokens.

    A prompt has one fixed tokenization, so end it at the end of a word, and put the space in the
    text. To condition on part of a word, subtract two values of `prefix_logprob`. For an
    encoder-decoder model the prompt is the encoder's input, and is required. The decoder starts as
    in `generate`, so a multilingual model needs its `forced_bos_token_id` set.

    **Precision.** A model runs in float32 if its weights then take at most 80% of the device's
    memory. Otherwise it runs in half precision, with a warning. That is too coarse for numbers that
    you will publish, and makes a result depend on what else is in the batch. A model in memory that
    is in half precision gets the warning too. An explicit `dtype` silences it. A pass ignores any
    `torch.autocast` around it.

    **Models in memory.** A transformers model is used on its own device and in its own precision; a
    `device` or `dtype` that differs is an error. Dropout is off during each pass, and every
    module's mode is then restored. PEFT adapters work, prompt and prefix tuning included. Cached
    results are dropped when you train or move the model, or switch its adapters. Call `load` again
    after you add or replace a module, or write to a weight's `.data`. A model of `fstlm.neural` is
    copied instead.

    `threshold`, `max_hypotheses` and `seed` are the search settings; see `transduce`.

    Args:
        name: A name on the hub, a folder, a file whose name ends in `.gguf`, or a model in memory.
            The folder may be one that `fstlm train` wrote.
        tokenizer: Required with a transformers model in memory. Otherwise it replaces the
            checkpoint's own.
        prompt: What comes before every text.
        device: As in PyTorch. The default is CUDA, or else Apple's MPS, or else the CPU. `"auto"`
            spreads the layers over all GPUs.
        dtype: `"float32"`, `"bfloat16"`, `"float16"`, `"float64"`, or `"auto"` for the checkpoint's
            own.
        revision: A branch, tag or commit on the hub. The default is the main branch.
        trust_remote_code: Whether to run Python code that comes with the checkpoint.
        temperature: Divides the logits of each token, before anything is summed. It may be from
            0.01 to 100.
        unit: `"byte"` gives a model of UTF-8 bytes. `"token"` gives a model of the tokens
            themselves, whose strings are tuples of their names.
    """
    settings = Settings().override(threshold, max_hypotheses, seed)
    check_temperature(temperature)
    source = _open(
        name, tokenizer, prompt, device, dtype, revision, trust_remote_code, as_unit(unit)
    )
    source.temperature = float(temperature)
    return LanguageModel(Pipeline(source), settings)


def check_temperature(value: Any, name: str = "temperature") -> None:
    if not (is_number(value) and _MIN_TEMPERATURE <= value <= _MAX_TEMPERATURE):
        raise Error(
            f"{name}={value!r:.60} must be a number from {_MIN_TEMPERATURE} to {_MAX_TEMPERATURE}"
        )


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
    """Makes a model of bytes from another back end's token probabilities, such as a server's.

    `threshold`, `max_hypotheses` and `seed` are the search settings; see `transduce`.

    Args:
        fn: Takes a list of contexts, each a list of token ids, and returns a row for each: the
            natural log probability of every id, as a list or an array. A context holds the text's
            tokens only, so `fn` adds BOS and any prompt, and cuts what is too long. A row whose
            probabilities do not sum to within 0.02 of one is an error, so neither logits nor a
            server's top few tokens will do.
        spellings: What each id writes, as `str` or `bytes`. An id with None, or past the end of the
            list, is masked, and the rest are renormalised.
        eos: The id or ids that end a text.
        batch_size: The most contexts in one call of `fn`.
        dummy_prefix: Whether to delete one space at the very start of what the tokens write.
        unit: `"token"` gives a model of the tokens themselves, named by their spellings.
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
    """Makes a model of bytes from a Python function that gives the next symbol's probabilities.

    `threshold`, `max_hypotheses` and `seed` are the search settings; see `transduce`.

    Args:
        fn: Maps the tuple of symbols so far to `{symbol or EOS: probability}`. An absent symbol has
            probability zero. The sum must be within 0.0001 of one, and is then made exact.
        symbols: Strings of any length, which are spelled in UTF-8.
        memory: A promise that only this many of the last symbols matter. `fn` is then given only
            those. The source is finite-state, so every sum is exact whatever the settings.
        unit: `"token"` gives a model of the symbols themselves, whose strings are tuples.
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
    """Fits an n-gram model with interpolated Witten-Bell smoothing.

    The smoothing is `p(w | h) = (c(hw) + t(h) p(w | h')) / (c(h) + t(h))`. Here c(h) counts the
    times that history h was followed by anything, t(h) counts the distinct symbols that followed
    it, and h' is h without its first symbol. An unseen h uses p(w | h'). Below the unigrams is the
    uniform distribution over the alphabet and `EOS`, so each of them is possible everywhere. A
    text's first history is a single start marker.

    The model is finite-state. So inference is exact through any total function, including loops
    that write nothing and unbounded delay, whatever `threshold`, `max_hypotheses` and `seed` are.
    When the delay is bounded, time is linear in the output's length. The limits are these:

    - Exact sums keep every state that the output leaves possible. They raise `LimitError` past
      100,000 states at one position, or 4,096 in one loop that writes nothing and is seldom left. A
      lower order helps.
    - Such a loop is summed at each position, in time up to cubic in its states. So deleting whole
      words of a large vocabulary is out of reach.
    - A model that can write every byte has many states in the middle of a character. That makes
      `treebank`, `strip_punctuation` and `replace` slow, most of all two of them together, or one
      with `boundary="punctuation"`. Fewer `symbols` help.
    - Each state that a search meets costs time in proportion to the vocabulary, and the whole table
      is held in memory.

    Args:
        texts: Complete strings, each with a start and an end. A lone `str` or `bytes` is one text.
            An empty text counts.
        order: From 1 to 32. 2 is a bigram model.
        symbols: The whole alphabet; a text that goes outside it is an error. The default is what
            the texts use. Any other symbol has probability zero, so pass `range(256)` to score
            arbitrary text.
        unit: With `"byte"`, a `str` is read as UTF-8. `"token"` gives a model of words, whose
            strings are tuples. A text is then a list or tuple of words, or a `str` that is split at
            ASCII whitespace. A transducer of bytes sees each word followed by a space.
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
    """Reads a back-off n-gram model from an ARPA file, as a model of the bytes that it spells.

    `</s>` is `EOS`. `<s>` and `<unk>` (or `<UNK>`) are never predicted, and every distribution is
    renormalised without them. A word's probability is therefore higher than the file's by the share
    that those two had. With `keep_unk=True`, and no probability on `<s>`, it is the file's own to
    within rounding. An output with an unlisted word always has probability zero.

    Inference is exact whatever `threshold`, `max_hypotheses` and `seed` are, within the limits that
    `fit_ngram` lists.

    Args:
        path: A UTF-8 file, plain or gzipped. KenLM's and SRILM's binary formats are not read.
        separator: Follows each word, the last too. So by default `logprob("the cat ")` is a
            sentence's probability, and `logprob("the cat")` is `-inf`. Pass `""` for a model of
            characters; if it writes a space as `<space>` or `|`, rewrite that with a transducer.
        unit: `"token"` gives a model of the words themselves, whose strings are tuples.
        keep_unk: Makes `<unk>` an ordinary word, spelled as it is written. `surprisal` and `score`
            then take every unlisted word of a raw text as that word.
        tolerance: How far from 1 the distribution after any reachable history may sum, counting
            `<unk>`, and with or without `<s>`. The check catches natural logarithms and lost
            weights. A model that was filtered to a smaller vocabulary fails it too; `math.inf`
            accepts such a file and renormalises it.

    Raises:
        Error: The file is malformed or truncated, in which case the message gives the line, or a
            sum is outside the tolerance.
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
