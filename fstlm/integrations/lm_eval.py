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
_CHAT_START = 16  # characters by which a template's text is known again
_LOADING = list(inspect.signature(load).parameters)[1:]


class HarnessModel(LM):  # type: ignore[misc]
    """A model of bytes, as the harness sees one. Requests are raw text, and go through its grammar.

    Args:
        pretrained: A `LanguageModel`, or what `fstlm.load` takes.
        grammar: A transducer, or names and files as the commands take them, joined by `+`.
        batch_size, max_batch_size: Ignored, since the search sizes its own batches.
        loading: The other arguments of `fstlm.load`, such as `threshold`.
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
        """Names the harness's cache of requests."""
        return re.sub(r"\W", "_", pipeline_of(self._lm).source.name)

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        """The template, for the harness's record."""
        if chat_template and isinstance(chat_template, str):
            raise Error("only the model's default chat template can be used; drop the name")
        return self._tokenizer().chat_template if chat_template else None

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        """A context that becomes the model's prompt, so no grammar reads it."""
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
        """The model, with room after the chat for so many tokens or else for half its window."""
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
        """The log probability of each continuation, and whether greedy decoding writes it."""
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
        """The log probability that the output starts with each text's."""
        texts = [request.args[0] for request in requests]
        table = self._lm.score(texts, end=False, progress=not disable_tqdm)
        keys, scores = [(text,) for text in texts], table["logprob_nats"].tolist()
        return [score for _, score in self._record("loglikelihood_rolling", keys, scores, True)]

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        """The likeliest byte, again and again, up to a stop string."""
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
        """A stop string as typed, and as the grammar writes it, less any whitespace it adds."""
        yield raw
        with suppress(Error):  # the grammar need not take what the model cannot write
            written = as_bytes(self._lm.transform(raw))
            written = written if raw[-1:].isspace() else written.rstrip()
            if written:
                yield written


def _greedy(lm: LanguageModel, prefix: bytes, stops: set[bytes], limit: int) -> bytes:
    """The output up to the first stop string that it completes."""
    output = b""
    for piece in lm.stream(prefix, max_symbols=limit, temperature=0):
        for byte in as_bytes(piece):
            output += bytes([byte])
            if ended := [len(stop) for stop in stops if output.endswith(stop)]:
                return output[: -max(ended)]
    return output
