"""A back end for lm-evaluation-harness."""

import inspect
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from lm_eval.api.model import LM
from lm_eval.models.utils import normalize_gen_kwargs
from tqdm.auto import tqdm

from fstlm.corpus.grammar_files import open_grammar
from fstlm.errors import Error
from fstlm.loading import load
from fstlm.model import LanguageModel, pipeline_of, settings_of
from fstlm.scoring.continuations import score_continuations
from fstlm.sources.locks import holding
from fstlm.sources.prompt import Chat, render_chat
from fstlm.sources.prompted import PromptedSource
from fstlm.sources.tokenizer import Tokenizer
from fstlm.strings import as_bytes

_BYTES_PER_TOKEN = 4  # tasks limit generation in tokens, which the output does not have
_CHAT_START = 16  # characters by which a context is recognised as a chat
_LOADING = list(inspect.signature(load).parameters)[1:]


class HarnessModel(LM):  # type: ignore[misc]
    """A back end for lm-evaluation-harness that sums over tokenizations and through a grammar.

    Give one to `lm_eval.simple_evaluate`, or import `fstlm.harness` and give it `model="fstlm"`
    with these arguments as `model_args`. Contexts, continuations and stop strings are raw text, and
    go through the grammar, which is called f below.

    Args:
        pretrained: What `fstlm.load` takes, or any `LanguageModel` of bytes, such as a mixture.
        grammar: A transducer, or names and files as the commands take them, joined by `+`.
        batch_size: Ignored, since the search sizes its own batches.
        max_batch_size: Also ignored.
        **loading: The other arguments of `fstlm.load`. With a `LanguageModel`, only `threshold`,
            `max_hypotheses` and `seed` are allowed. The device `cuda:0`, which is the harness's
            default, means a GPU if there is one.
    """

    def __init__(
        self,
        pretrained: Any = None,
        grammar: Any = None,
        *,
        batch_size: object = None,
        max_batch_size: object = None,
        **loading: Any,
    ) -> None:
        super().__init__()
        if pretrained is None:
            raise Error("name the model, as in pretrained=openai-community/gpt2")
        if loading.get("device") == "cuda:0":  # the command line's default, with a GPU or without
            del loading["device"]
        loaded = isinstance(pretrained, LanguageModel)
        known = ["threshold", "max_hypotheses", "seed"] if loaded else _LOADING
        for name in loading.keys() - known:
            raise Error(f"unknown argument {name!r}; use grammar, {', '.join(known)}")
        names = grammar.split("+") if isinstance(grammar, str) else [grammar]
        steps = [open_grammar(f) if isinstance(f, str) else f for f in names if f is not None]
        if loaded:
            chosen = settings_of(pretrained).override(*map(loading.get, known))
            self._lm = LanguageModel(pipeline_of(pretrained), chosen)
        else:
            self._lm = load(pretrained, **loading)
        for step in steps:
            self._lm >>= step
        if "token" in (pipeline_of(self._lm).source.vocabulary.unit, pipeline_of(self._lm).unit):
            raise Error("the harness needs bytes in and out; drop unit='token'")
        self._chat_starts: set[str] = set()

    @property
    def tokenizer_name(self) -> str:
        """The model's name, which the harness uses to name its cache of requests."""
        return re.sub(r"\W", "_", pipeline_of(self._lm).source.name)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        """Returns the model's default chat template for the harness's record, if one is asked for.

        Raises:
            Error: A template is asked for by name, or the model has none.
        """
        if chat_template and isinstance(chat_template, str):
            raise Error("only the model's default chat template can be used; drop the name")
        return self._tokenizer().chat_template if chat_template else None

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        """Puts messages in the model's default chat template, and returns the text as a context.

        Such a context becomes the model's prompt, so the grammar reads only the continuation. A
        chat that is longer than the model's window loses its start, with a warning.
        """
        chat = render_chat(self._tokenizer(), chat_history, unfinished=not add_generation_prompt)
        self._chat_starts.add(chat[:_CHAT_START])
        return chat

    def _tokenizer(self) -> Tokenizer:
        source = pipeline_of(self._lm).source
        if not isinstance(source, PromptedSource) or not source.tokenizer.chat_template:
            raise Error(f"{source.name} has no chat template; drop --apply_chat_template")
        if source.prompt is not None:
            raise Error("a chat would replace the prompt; give that as --system_instruction")
        return source.tokenizer

    def _after(self, chat: Chat | None, tokens: int) -> LanguageModel:
        """Returns the model prompted with a chat, cut to leave `tokens` or half a window free."""
        if chat is None:
            return self._lm
        window = pipeline_of(self._lm).source.window
        ids = self._tokenizer().encode(chat, markup=True)
        if window is None or len(ids) <= (room := window - min(tokens + 1, window // 2)):
            return self._lm.with_prompt(chat)
        message = "a chat is longer than the model's window, so its start is cut off"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return self._lm.with_prompt(ids[-room:])

    def _as_chat(self, context: str) -> Chat | None:
        if isinstance(context, Chat):
            return context
        if not context.startswith(tuple(self._chat_starts)):
            return None
        chat = Chat(context)  # a task has added to it
        chat.begins_reply = False
        return chat

    def loglikelihood(
        self, requests: Sequence[Any], disable_tqdm: bool = False
    ) -> list[tuple[float, bool]]:
        """Returns each continuation's log probability, and whether greedy decoding writes it.

        The probability is that the output starts with f(context + continuation), given the output
        that the context makes certain. Without a grammar that is the context itself, which may end
        inside a token or after a space. With one, f(context) need not start f(context +
        continuation): `words` writes a space after an unfinished word, and `treebank` splits off a
        full stop that is last. So output that depends on what follows is scored with the
        continuation, and all choices have the same condition. Under `words` a continuation includes
        its last boundary, so `car` excludes `carpet`. A continuation that the model cannot write
        gets `-inf`.

        Greedy means that each *byte* is the likeliest, from where the output passes or leaves
        f(context). That can differ from greedy tokens.

        Raises:
            Error: The model cannot write a context.
        """
        # Choices that are searched side by side evaluate their context once.
        pairs = sorted({tuple(request.args) for request in requests})
        with holding(pipeline_of(self._lm).source.locks):
            found = dict(self._record("loglikelihood", pairs, self._scores(pairs), disable_tqdm))
        return [found[tuple(request.args)] for request in requests]

    def _scores(self, pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[float, bool]]:
        for chat, group in groupby(pairs, lambda pair: self._as_chat(pair[0])):
            raws = [(b"" if chat else as_bytes(before), as_bytes(rest)) for before, rest in group]
            lm = self._after(chat, max(len(rest) for _, rest in raws))
            yield from score_continuations(pipeline_of(lm), settings_of(lm), raws)

    def loglikelihood_rolling(
        self, requests: Sequence[Any], disable_tqdm: bool = False
    ) -> list[float]:
        """Returns the log probability that the output starts with f(text), for each text.

        Long texts use the model's sliding window.
        """
        texts = [request.args[0] for request in requests]
        table = self._lm.score(texts, end=False, progress=not disable_tqdm)
        keys, scores = [(text,) for text in texts], table["logprob_nats"].tolist()
        return [score for _, score in self._record("loglikelihood_rolling", keys, scores, True)]

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        """Writes the likeliest byte after f(context), again and again, up to a stop string.

        The results are output, not raw text. `max_gen_toks` allows four bytes for each token. A
        stop string that the grammar deletes, such as a newline under `words`, never occurs.

        Raises:
            Error: A task asks for sampling.
        """
        keys = [tuple(request.args) for request in requests]
        texts = (self._generate(*key) for key in keys)
        return [text for _, text in self._record("generate_until", keys, texts, disable_tqdm)]

    def _record(
        self, method: str, keys: Sequence[Any], results: Iterable[Any], quiet: bool
    ) -> Iterator[tuple[Any, Any]]:
        """Caches each result as it comes, so that a run that is interrupted can resume."""
        for key, result in zip(tqdm(keys, method, disable=quiet), results, strict=True):
            self.cache_hook.add_partial(method, key, result)
            yield key, result

    def _generate(self, context: str, options: dict[str, Any]) -> str:
        options = normalize_gen_kwargs(options)
        if options["do_sample"]:
            raise Error("this back end only decodes greedily; set do_sample=False")
        stops = {stop for raw in options["until"] if raw for stop in self._stops(as_bytes(raw))}
        chat = self._as_chat(context)
        lm = self._after(chat, options["max_gen_toks"])
        prefix = b"" if chat else as_bytes(lm.transform(context))
        output = _greedy(lm, prefix, stops, _BYTES_PER_TOKEN * options["max_gen_toks"])
        return output.decode("utf-8", "replace")

    def _stops(self, raw: bytes) -> Iterator[bytes]:
        """Yields a stop string as typed, and as the grammar writes it without added whitespace."""
        yield raw
        with suppress(Error):  # the grammar need not take what the model cannot write
            written = as_bytes(self._lm.transform(raw))
            written = written if raw[-1:].isspace() else written.rstrip()
            if written:
                yield written


def _greedy(lm: LanguageModel, prefix: bytes, stops: set[bytes], limit: int) -> bytes:
    """Decodes greedily, and returns the output before the first stop string that it completes."""
    output = b""
    for piece in lm.stream(prefix, max_symbols=limit, temperature=0):
        for byte in as_bytes(piece):
            output += bytes([byte])
            if ended := [len(stop) for stop in stops if output.endswith(stop)]:
                return output[: -max(ended)]
    return output
