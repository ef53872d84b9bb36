"""What a model is given before every text: BOS and a prompt, or the input of its encoder."""

from collections.abc import Mapping, Sequence
from itertools import dropwhile
from numbers import Integral
from typing import Any, NamedTuple, TypeAlias

from fstlm.errors import Error, summary
from fstlm.sources.tokenizer import Tokenizer

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]] | Sequence[int] | None
"""A text, the messages of a chat, or the model's own token ids."""


class Opening(NamedTuple):
    """The ids that a model is given before every text."""

    ids: list[int]  # for the decoder, and never empty
    encoder: list[int]  # empty if the model has no encoder
    dummy_prefix: bool = False  # true only if a new text begins after these ids
    eos_as_bos: bool = False


def read_prompt(prompt: Prompt, tokenizer: Tokenizer, decoder_start: list[int] | None) -> Opening:
    """Turns a prompt into ids. `decoder_start` is None unless the model has an encoder."""
    name, has_encoder = tokenizer.name, decoder_start is not None
    if _list_of(prompt, Mapping) and prompt:
        prompt = render_chat(tokenizer, prompt)
    if prompt is None and has_encoder:
        raise Error(f"{name!r} is an encoder-decoder model; give its input as prompt='...'")
    if isinstance(prompt, Chat):
        ids, begins = _encode(tokenizer, prompt, markup=True), prompt.begins_reply
    elif prompt is None or isinstance(prompt, str):
        ids = _encode(tokenizer, prompt or "", framed=has_encoder) if prompt or has_encoder else []
        begins = not ids
    elif _list_of(prompt, Integral):
        ids = [int(i) for i in prompt]  # type: ignore[arg-type]
        begins = not ids or ids[-1] in tokenizer.special
    else:
        raise Error(
            f"prompt={prompt!r:.60} must be a str, a list of messages such as "
            "[{'role': 'user', 'content': 'Hi'}], or a list of token ids"
        )
    if (stray := next((i for i in ids if not 0 <= i < tokenizer.rows), None)) is not None:
        raise Error(
            f"the prompt has the token id {stray}, but those of {name!r} run from 0 to "
            f"{tokenizer.rows - 1:,}; use the model's own tokenizer"
        )
    if decoder_start is not None:
        if not ids:
            raise Error(f"the prompt has no tokens, and the encoder of {name!r} needs some")
        return Opening(decoder_start, ids, tokenizer.spacing.prefix)
    # A template shows all that the model saw in training, so nothing need stand in for a BOS.
    as_is = isinstance(prompt, Chat) and tokenizer.eos_as_bos and bool(ids)
    if not as_is:
        ids = [*tokenizer.opening, *dropwhile(tokenizer.opening.__contains__, ids)]
    return Opening(ids, [], tokenizer.spacing.prefix and begins, tokenizer.eos_as_bos and not as_is)


def room_after(opening: Opening, positions: int, name: str) -> int:
    """How many tokens of text fit in a model with so many positions."""
    room = positions - len(opening.ids)
    if room < 1 or len(opening.encoder) > positions:
        raise Error(
            f"the prompt takes {len(opening.encoder or opening.ids):,} tokens, and {name!r} has "
            f"room for {positions - (not opening.encoder):,}; shorten it"
        )
    return room


def decoder_start(tokenizer: Tokenizer, model: Any) -> list[int]:
    """The ids that `generate` would give an encoder-decoder model's decoder first."""

    def declared(attribute: str) -> list[int]:
        owners = getattr(model, "generation_config", None), model.config
        values = (getattr(owner, attribute, None) for owner in owners)
        return [value for value in values if isinstance(value, int)][:1]

    start = declared("decoder_start_token_id") or declared("bos_token_id")
    if not start:
        raise Error(
            f"{tokenizer.name!r} does not say how its decoder starts; set decoder_start_token_id "
            "in its configuration"
        )
    return start + declared("forced_bos_token_id")


def _list_of(prompt: object, kind: type) -> bool:
    return isinstance(prompt, list | tuple) and all(
        isinstance(item, kind) and not isinstance(item, bool) for item in prompt
    )


class Chat(str):
    """The text of a chat template, in which the name of a special token is that token."""

    begins_reply = True  # and does not continue one


def render_chat(tokenizer: Tokenizer, messages: Sequence[Any], *, unfinished: bool = True) -> Chat:
    """Applies the chat template. If `unfinished`, a last message by the assistant is continued."""
    if not tokenizer.chat_template:
        raise Error(f"{tokenizer.name!r} has no chat template; give the prompt as a str")
    for message in messages:
        if "role" not in message or not message.keys() & {"content", "tool_calls"}:
            raise Error(f"the message {message!r:.60} needs a 'role' and a 'content'")
    unfinished = unfinished and messages[-1]["role"] == "assistant"
    try:
        chat = Chat(tokenizer.render(list(messages), unfinished=unfinished))
    except Exception as error:  # a template may raise any exception
        raise Error(
            f"the chat template of {tokenizer.name!r} refuses these messages: {summary(error)}"
        ) from error
    chat.begins_reply = not (unfinished and messages[-1].get("content"))
    return chat


def _encode(tokenizer: Tokenizer, text: str, **options: bool) -> list[int]:
    """Encodes a prompt, and refuses unknown tokens, which would silently hide part of it."""

    def known(part: str) -> list[int] | None:
        try:
            ids = tokenizer.encode(part, **options)
        except Exception:  # a tokenizer with no unknown token may raise any exception
            return None
        # GPT-2's unknown token is its EOS, which a template may well hold.
        return None if (tokenizer.unknown - {*tokenizer.opening, *tokenizer.eos}) & {*ids} else ids

    ids, letters = known(text), text
    for i in tokenizer.special & {*(ids or ())}:
        letters = letters.replace(tokenizer.names[i], "")
    if ids is None:
        word = next((word for word in text.split() if known(word) is None), text)
        part = next((character for character in word if known(character) is None), word)
    elif not (part := next(filter(tokenizer.skips, dict.fromkeys(letters)), "")):
        return ids
    raise Error(
        f"the tokens of {tokenizer.name!r} cannot spell {part!r:.60} in the prompt; change it, "
        "or give the prompt as token ids"
    )
