"""Opening a Hugging Face model by name or from a folder, with errors that name the cause."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fstlm.errors import Error, summary

_HUB_SECONDS = 20


def open_pretrained(name: str) -> tuple[Any, Any]:
    """The model, in float32, and its tokenizer. No code from the checkpoint is run."""
    if os.path.isfile(name):
        raise Error(f"the model {name!r} is a file; give the folder that holds config.json")
    if os.path.isdir(name):
        if not os.path.isfile(os.path.join(name, "config.json")):
            raise Error(f"the folder {name!r} has no config.json, so it is no Hugging Face model")
    elif not name or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise Error(f"the model folder {name!r} does not exist")

    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    try:
        with _quiet():
            offline = os.path.isdir(name) or not _hub_answers(name)
            options: dict[str, Any] = {"trust_remote_code": False, "local_files_only": offline}
            config = AutoConfig.from_pretrained(name, **options)
            tokenizer = AutoTokenizer.from_pretrained(name, **options)
            loaded: Any = AutoModelForCausalLM.from_pretrained(
                name, config=config, dtype=torch.float32, output_loading_info=True, **options
            )
    except Exception as error:  # the hub, safetensors and tokenizers each have their own kinds
        raise Error(_explain(name, error)) from error
    model, report = loaded
    if report["missing_keys"]:
        raise Error(
            f"{name!r} has no weights for {min(report['missing_keys'])}, which would be random; "
            "use a checkpoint of a causal language model"
        )
    return model, tokenizer


def _hub_answers(name: str) -> bool:
    """Asked once, since without a network each file is retried for half a minute."""
    from huggingface_hub import errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=_HUB_SECONDS)
    except (errors.HfHubHTTPError, errors.HFValidationError):
        return True  # the load itself will say what is wrong
    except Exception:  # which HTTP library raises depends on the hub's version
        return False
    return True


def _explain(name: str, error: BaseException) -> str:
    from huggingface_hub import errors

    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}

    def caused_by(*kinds: type) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if caused_by(errors.GatedRepoError):
        return f"the model {name!r} is gated; accept its terms on huggingface.co and log in"
    if statuses & {401, 403, 404} or caused_by(errors.HFValidationError):
        return (
            f"unknown model {name!r}: it is neither a folder nor a model that you can access on "
            "huggingface.co; check the name"
        )
    if caused_by(errors.LocalEntryNotFoundError, ConnectionError, TimeoutError):
        return (
            f"cannot reach huggingface.co, and {name!r} has not been downloaded before; check "
            "the network, or give a model's folder"
        )
    return f"cannot load {name!r} as a causal language model: {summary(error)}"


@contextmanager
def _quiet() -> Iterator[None]:
    """Holds back warnings about retries and weights: what matters in them becomes an Error."""
    from transformers.utils import logging as transformers_logging

    loggers = [logging.getLogger(name) for name in ("transformers", "huggingface_hub")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    # Its public switch would also hide the bars of downloads, which a user waits for.
    bars = transformers_logging._tqdm_active
    transformers_logging._tqdm_active = False
    try:
        yield
    finally:
        transformers_logging._tqdm_active = bars
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
