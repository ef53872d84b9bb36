"""Opening a Hugging Face model by name or from a folder, with errors that name the cause."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fstlm.errors import Error, summary
from fstlm.sources.huggingface.architecture import require_unmasked
from fstlm.sources.placement import placement

_HUB_SECONDS = 20


def open_pretrained(
    name: str,
    tokenizer: Any,
    *,
    device: Any,
    dtype: Any,
    revision: str | None,
    trust_remote_code: bool,
) -> tuple[Any, Any]:
    """The model, and its own tokenizer unless one is given."""
    _require_name_or_folder(name, revision)
    if not isinstance(trust_remote_code, bool):
        raise Error(f"trust_remote_code={trust_remote_code!r:.60} must be True or False")
    device, dtype = placement(device, dtype)

    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

    try:
        with quiet():
            options: dict[str, Any] = {
                "revision": revision,
                "trust_remote_code": trust_remote_code,
                "local_files_only": os.path.isdir(name) or not _hub_answers(name),
            }
            config = AutoConfig.from_pretrained(name, **options)
            require_unmasked(name, config)
            if tokenizer is None:
                tokenizer = AutoTokenizer.from_pretrained(name, **options)
            kind: Any = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
            model, report = kind.from_pretrained(
                name, config=config, dtype=dtype, output_loading_info=True, **options
            )
            model.to(device)
    except Error:
        raise
    except Exception as error:  # the hub, safetensors and tokenizers each have their own kinds
        raise Error(_explain(name, revision, error)) from error
    if report["missing_keys"]:
        raise Error(
            f"{name!r} has no weights for {min(report['missing_keys'])}, which would be random; "
            "use a checkpoint of a causal or an encoder-decoder language model"
        )
    return model, tokenizer


def open_tokenizer(name: str) -> Any:
    """A model's tokenizer alone."""
    if not os.path.isdir(name):
        _require_name_or_folder(name, None)

    from transformers import AutoTokenizer

    try:
        with quiet():
            local = os.path.isdir(name) or not _hub_answers(name)
            return AutoTokenizer.from_pretrained(
                name, local_files_only=local, trust_remote_code=False
            )
    except Exception as error:  # the hub and tokenizers each have their own kinds
        raise Error(_explain(name, None, error)) from error


def commit(name: str, revision: str | None) -> str | None:
    """The hash of the revision that has just been opened; None for a folder."""
    from huggingface_hub import try_to_load_from_cache

    if os.path.isdir(name):
        return None
    path = try_to_load_from_cache(name, "config.json", revision=revision)
    return os.path.basename(os.path.dirname(path)) if isinstance(path, str) else revision


def _require_name_or_folder(name: str, revision: object) -> None:
    if revision is not None and not (isinstance(revision, str) and revision):
        raise Error(f"revision={revision!r:.60} must be a branch, a tag or a commit, as a str")
    if os.path.isfile(name):
        raise Error(f"the model {name!r} is a file; give the folder that holds config.json")
    if not os.path.isdir(name):
        if not name or name.startswith((".", "/", "~")) or name.count("/") > 1:
            raise Error(f"the model folder {name!r} does not exist")
    elif revision is not None:
        raise Error(f"{name!r} is a folder, which has no revisions; drop revision={revision!r}")
    elif not os.path.isfile(os.path.join(name, "config.json")):
        if os.path.isfile(os.path.join(name, "adapter_config.json")):
            raise Error(
                f"the folder {name!r} holds only an adapter; open it with peft, and give "
                "fstlm.load the model and its tokenizer"
            )
        raise Error(f"the folder {name!r} has no config.json, so it is no Hugging Face model")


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


def _explain(name: str, revision: str | None, error: BaseException) -> str:
    from huggingface_hub import errors

    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}

    def caused_by(*kinds: type) -> bool:
        return any(isinstance(cause, kinds) for cause in causes)

    if caused_by(errors.GatedRepoError):
        return f"the model {name!r} is gated; accept its terms on huggingface.co and log in"
    if "trust_remote_code" in str(error):
        return (
            f"{name!r} needs to run Python code of its own; read that code, and if you trust it, "
            "pass trust_remote_code=True"
        )
    if revision and (statuses & {403, 404} or caused_by(errors.RevisionNotFoundError)):
        return f"found no revision {revision!r} of the model {name!r}; check both"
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
    # transformers' own words for these two point to lines that are not shown.
    if "ignore_mismatched_sizes" in str(error) or "size mismatch" in str(error):
        return f"the weights of {name!r} do not have the shapes that its config.json gives"
    if "backend tokenizer from one of" in str(error):
        return f"{name!r} has no tokenizer that can be read; save the model's own beside it"
    return f"cannot load {name!r} as a language model: {summary(error)}"


@contextmanager
def quiet() -> Iterator[None]:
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
