"""The bytes that a Hugging Face tokenizer's tokens stand for, read from its own pipeline."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

from fstlm.errors import Error
from fstlm.sources.tokenizer import BYTE_TOKEN
from fstlm.strings import decode, encode

Stage: TypeAlias = dict[str, Any]
Rule: TypeAlias = Callable[[str], str]
"""Rewrites one token. Bytes that are no whole character are written as Python escapes them."""

Split: TypeAlias = Callable[[str], list[str]]


def _byte_characters() -> dict[str, int]:
    """Maps byte-level BPE's letters to bytes: printable Latin-1 as is, the rest from U+0100 on."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != 0x20]
    others = sorted(set(range(256)) - set(printable))
    return {chr(byte): byte for byte in printable} | {chr(256 + i): b for i, b in enumerate(others)}


def _bytes_by(table: dict[str, int], added: Collection[str]) -> Rule:
    """Returns a rule that maps letters to bytes. Added tokens are raw text, and stay unchanged."""

    def rule(token: str) -> str:
        if token in added or not table.keys() >= set(token):
            return token
        return decode(bytes(map(table.__getitem__, token)))

    return rule


def _byte_fallback(token: str) -> str:
    match = BYTE_TOKEN.fullmatch(token)
    return decode(bytes.fromhex(match[1])) if match else token


def _replacing(old: str, new: str) -> Rule:
    return lambda token: token.replace(old, new)


def _word_piece(prefix: str, *, cleanup: bool) -> Rule:
    from tokenizers import decoders

    decoder = decoders.WordPiece(prefix, cleanup)
    return lambda token: str(decoder.decode(["", token]))  # the first token would get no space


def _stages(stage: Stage | None) -> list[Stage]:
    """Flattens one stage of a tokenizer's pipeline, which may be a sequence of stages."""
    if stage is None:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    parts = next(value for value in stage.values() if isinstance(value, list))
    return [leaf for part in parts for leaf in _stages(part)]


def _unreadable(name: str, reason: str) -> Error:
    return Error(
        f"cannot tell what the tokens of {name!r} spell: {reason}; give their spellings to "
        "fstlm.from_logprobs"
    )


def _declared(name: str, pipeline: Stage, added: Collection[str]) -> list[Rule]:
    """Reads the rules from the pipeline's decoder, or else inverts what its encoder does."""
    model, stages = pipeline["model"], _stages(pipeline["decoder"])
    if not stages:
        stages = [
            {"type": "Metaspace", "replacement": stage["content"]}
            for stage in _stages(pipeline["normalizer"])
            if stage["type"] == "Replace" and stage["pattern"] == {"String": " "}
            if stage["content"]
        ]
        splitters = _stages(pipeline["pre_tokenizer"])
        stages += [stage for stage in splitters if stage["type"] in ("ByteLevel", "Metaspace")]
        if prefix := model.get("continuing_subword_prefix"):
            stages.append({"type": "WordPiece", "prefix": prefix, "cleanup": False})
    rules: list[Rule] = []
    fused = False
    for stage in stages:
        match stage:
            case {"type": "ByteLevel"}:
                rules.append(_bytes_by(_byte_characters(), added))
            case {"type": "Metaspace", "replacement": space}:
                rules.append(_replacing(space, " "))
            case {"type": "Replace", "pattern": {"String": old}, "content": new}:
                rules.append(_replacing(old, new))
            case {"type": "WordPiece", "prefix": prefix, "cleanup": cleanup}:
                rules.append(_word_piece(prefix, cleanup=cleanup))
            case {"type": "ByteFallback"}:
                rules.append(_byte_fallback)
            case {"type": "Fuse"}:
                fused = True
            case {"type": "Strip", "content": " ", "start": 0 | 1, "stop": 0} if fused:
                pass  # the dummy prefix, which the encoder shows
            case {"type": "BPEDecoder"}:
                pass  # it replaces the model's suffix
            case _:
                raise _unreadable(name, f"its decoder has a {stage['type']} stage")
    if model.get("byte_fallback") and _byte_fallback not in rules:
        rules.append(_byte_fallback)
    if suffix := model.get("end_of_word_suffix"):
        rules.append(_replacing(suffix, " "))
    return rules


def _observed(tokens: Sequence[str], split: Split, added: Collection[str]) -> list[Rule]:
    """Infers the rules from a sample, for a tokenizer in Python, which declares no pipeline."""
    sample = "".join(split("a é"))
    if sample == "a Ã©":
        return [_bytes_by({chr(byte): byte for byte in range(256)}, added)]
    if sample.endswith("aĠÃ©"):
        return [_bytes_by(_byte_characters(), added)]
    if any(token.startswith("▁") for token in tokens) and "▁" in sample:
        return [_replacing("▁", " "), _byte_fallback]
    if any(token.startswith("##") and token[2:].isalnum() for token in tokens):
        return [_word_piece("##", cleanup=True)]
    return []


def _word_ends(tokens: Sequence[str]) -> list[Rule]:
    """Returns the rule for tokens that end a word with `</w>`, or continue it with `@@`."""
    if any(token.endswith("</w>") and token[:-4].isalnum() for token in tokens):
        return [_replacing("</w>", " ")]
    if any(token.endswith("@@") and token[:-2].isalnum() for token in tokens):
        return [lambda token: token[:-2] if token.endswith("@@") else f"{token} "]
    return []


def _whole_words(tokens: Sequence[str], split: Split) -> bool:
    """Whether unmarked tokens need spaces between them, as characters and k-mers do not."""
    words = [token for token in tokens if token.isalpha()][-8:]
    return (
        bool(words)
        and all("".join(split(word * 3)) != word * 3 for word in words)
        and any(split(f"{word} {word}") == [word, word] for word in words)
    )


def spell_tokens(
    name: str, pipeline: Stage | None, tokens: Sequence[str], split: Split, added: Collection[str]
) -> list[bytes]:
    """What each token writes in the middle of a text.

    Args:
        pipeline: The contents of tokenizer.json, or None for a tokenizer in Python.
        split: The tokenizer's own tokens for a text.
    """
    rules = _declared(name, pipeline, added) if pipeline else _observed(tokens, split, added)
    rules = rules or _word_ends(tokens)
    if not rules and not (pipeline and pipeline["decoder"]) and _whole_words(tokens, split):
        rules = [" {}".format]
    for rule in rules:
        tokens = list(map(rule, tokens))
    return list(map(encode, tokens))
