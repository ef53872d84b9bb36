"""Opening a Hugging Face model by name or from a folder, with errors that name the cause."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from queue import Empty, SimpleQueue
from threading import RLock, Thread
from typing import Any, cast

from fstlm.errors import Error, summary
from fstlm.sources.huggingface.architecture import require_unmasked
from fstlm.sources.placement import chosen_dtype, fitting_dtype, spread_over

_HUB_SECONDS = 20
_CACHED_SECONDS = 2  # how long to wait for the hub if the model is already downloaded
_RATE_LIMIT = 429
_ONE_AT_A_TIME = RLock()  # transformers patches its own classes while it loads


def open_pretrained(
    name: str,
    tokenizer: Any,
    *,
    device: Any,
    dtype: Any,
    revision: str | None,
    trust_remote_code: bool,
) -> tuple[Any, Any]:
    """Returns the model, and its own tokenizer unless one is given."""
    _require_name_or_folder(name, revision)
    if not isinstance(trust_remote_code, bool):
        raise Error(f"trust_remote_code={trust_remote_code!r:.60} must be True or False")
    devices, dtype = spread_over(device), chosen_dtype(dtype)

    from transformers import AutoConfig

    with _opening(name, revision) as (place, is_local):
        options: dict[str, Any] = {
            "revision": revision,
            "trust_remote_code": trust_remote_code,
            "local_files_only": is_local,
        }
        config = AutoConfig.from_pretrained(place, **options)
        require_unmasked(name, config)
        logging.getLogger("fstlm").info("loading %s", name)
        if tokenizer is None:
            tokenizer = _tokenizer(place, options)
        kind = _auto_class(config)
        if dtype is None:
            weights = _count_weights(kind, config, place, options)
            dtype = fitting_dtype(name, weights, config.dtype, devices)
        if len(devices) > 1:
            options["device_map"] = "auto"
        model, report = kind.from_pretrained(
            place, config=config, dtype=dtype, output_loading_info=True, **options
        )
        if len(devices) == 1:
            model.to(devices[0])
    if report["missing_keys"]:
        raise Error(
            f"{name!r} has no weights for {min(report['missing_keys'])}, which would be random; "
            "use a checkpoint of a causal or an encoder-decoder language model"
        )
    return model, tokenizer


def find_pretrained(name: str, revision: str | None, *, trust_remote_code: bool) -> None:
    """Raises if the model cannot be found or is a masked one. It reads only the configuration."""
    _require_name_or_folder(name, revision)

    from transformers import AutoConfig

    with _opening(name, revision) as (place, _):
        config = AutoConfig.from_pretrained(
            place, revision=revision, trust_remote_code=trust_remote_code
        )
        require_unmasked(name, config)


def open_tokenizer(name: str) -> Any:
    """Opens a model's tokenizer without its weights."""
    if not os.path.isdir(name):
        _require_name_or_folder(name, None)

    with _opening(name, None) as (place, is_local):
        return _tokenizer(place, {"local_files_only": is_local, "trust_remote_code": False})


def _tokenizer(name: str, options: dict[str, Any]) -> Any:
    from transformers import AutoTokenizer

    # mistral-common's own class does not say what its tokens spell.
    return AutoTokenizer.from_pretrained(name, mistral_format=False, **options)


def _auto_class(config: Any) -> Any:
    import transformers as t

    if config.is_encoder_decoder:
        return t.AutoModelForSeq2SeqLM
    # Some models that also take images are listed only as such, though text alone will do.
    listed = type(config) in t.MODEL_FOR_CAUSAL_LM_MAPPING
    if not listed and type(config) in t.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return t.AutoModelForImageTextToText
    return t.AutoModelForCausalLM


def _count_weights(kind: Any, config: Any, place: str, options: dict[str, Any]) -> int:
    """Counts a model's weights without reading or allocating any."""
    import torch
    from transformers.dynamic_module_utils import get_class_from_dynamic_module

    own = getattr(config, "auto_map", {}).get(kind.__name__)
    build = partial(kind.from_config, trust_remote_code=False)
    if own and options["trust_remote_code"]:  # from_config would run the code of the main branch
        build = get_class_from_dynamic_module(own, place, **options)._from_config  # type: ignore[attr-defined]
    with torch.device("meta"):
        return sum(weight.numel() for weight in build(deepcopy(config)).parameters())


@contextmanager
def _opening(name: str, revision: str | None) -> Iterator[tuple[str, bool]]:
    """Yields where to load from and whether that is local, and explains whatever goes wrong."""
    failure = None
    try:
        with quiet():
            place: str | None = name
            if not os.path.isdir(name):
                folder = _snapshot(name, revision)
                is_whole = folder is not None and _is_whole(name, revision, folder)
                answer = _ask_hub(name, revision, _CACHED_SECONDS if is_whole else _HUB_SECONDS)
                failure = answer if isinstance(answer, BaseException) else None
                # Given a name, transformers asks the hub for some files even if told not to.
                if failure or (is_whole and answer == os.path.basename(folder or "")):
                    place = folder
            if place is None:
                raise FileNotFoundError(name)
            yield place, os.path.isdir(place)
    except (Error, Warning):  # the user may have made warnings errors
        raise
    except Exception as error:  # the hub, safetensors and tokenizers each have their own kinds
        raise Error(_explain(name, revision, error, failure)) from error


def commit(name: str, revision: str | None) -> str | None:
    """The hash of the revision that has just been opened; None for a folder."""
    if os.path.isdir(name):
        return None
    folder = _snapshot(name, revision)
    return os.path.basename(folder) if folder else revision


def _snapshot(name: str, revision: str | None) -> str | None:
    """The folder in the cache that holds what has been downloaded."""
    from huggingface_hub import try_to_load_from_cache

    files = "config.json", "tokenizer_config.json"
    paths = (try_to_load_from_cache(name, file, revision=revision) for file in files)
    return next((os.path.dirname(path) for path in paths if isinstance(path, str)), None)


def _require_name_or_folder(name: str, revision: object) -> None:
    if revision is not None and not (isinstance(revision, str) and revision):
        raise Error(f"revision={revision!r:.60} must be a branch, a tag or a commit, as a str")
    if os.path.isfile(name):
        raise Error(
            f"the model {name!r} is a file; give the folder that holds config.json, or a file "
            "whose name ends in .gguf"
        )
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


def _is_whole(name: str, revision: str | None, folder: str) -> bool:
    """Whether an earlier load has left everything in the cache, or learnt that the hub lacks it."""
    from huggingface_hub import try_to_load_from_cache

    files = set(os.listdir(folder))
    optional = "generation_config.json", "tokenizer_config.json", "tokenizer.json"
    if not all(try_to_load_from_cache(name, file, revision=revision) for file in optional):
        return False
    with open(
        os.path.join(folder, "config.json" if "config.json" in files else optional[1])
    ) as file:
        if "auto_map" in json.load(file):  # its code may be in other files, or other repositories
            return False
    for weights in ("model.safetensors", "pytorch_model.bin"):
        if (index := f"{weights}.index.json") in files:
            with open(os.path.join(folder, index)) as file:
                return files >= set(json.load(file)["weight_map"].values())
    return bool(files & {"model.safetensors", "pytorch_model.bin"})


def _ask_hub(name: str, revision: str | None, seconds: float) -> str | BaseException | None:
    """Returns the revision's commit, the reason why the hub is unavailable, or None if it refuses.

    The hub is asked only once, since transformers would retry each file for minutes.
    """
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    url, answers = hf_hub_url(name, "config.json", revision=revision), SimpleQueue[Any]()

    def ask() -> None:
        try:
            answers.put(get_hf_file_metadata(url, timeout=seconds).commit_hash)
        except Exception as error:  # which HTTP library raises depends on the hub's version
            answers.put(error)

    Thread(target=ask, daemon=True).start()  # no timeout covers looking up the host's name
    try:
        answer = answers.get(timeout=seconds)
    except Empty:
        return TimeoutError()
    is_refusal = (status := _status(answer)) is not None and status != _RATE_LIMIT and status < 500
    return None if is_refusal else cast(str | BaseException | None, answer)


def _status(error: object) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _explain(
    name: str, revision: str | None, error: BaseException, failure: BaseException | None
) -> str:
    from huggingface_hub import errors

    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    # Without the hub, a file that is lacking shows as an OSError of any kind.
    is_lacking = failure is not None and isinstance(error, OSError)
    statuses = set(map(_status, [*causes, failure] if is_lacking else causes))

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
    if _RATE_LIMIT in statuses:
        return (
            f"huggingface.co has put a rate limit on your requests (HTTP 429), and {name!r} has "
            "not been downloaded whole; wait a few minutes, or log in with `hf auth login`"
        )
    if busy := [status for status in statuses if status and status >= 500]:
        return (
            f"huggingface.co is busy or down (HTTP {busy[0]}), and {name!r} has not been "
            "downloaded whole; try again later, or give a model's folder"
        )
    if is_lacking or caused_by(errors.LocalEntryNotFoundError, ConnectionError, TimeoutError):
        return (
            f"cannot reach huggingface.co, and {name!r} has not been downloaded before; check "
            "the network, or give a model's folder"
        )
    # transformers' own messages for these two point to lines that are not shown.
    if "ignore_mismatched_sizes" in str(error) or "size mismatch" in str(error):
        return f"the weights of {name!r} do not have the shapes that its config.json gives"
    if "backend tokenizer from one of" in str(error):
        return f"{name!r} has no tokenizer that can be read; save the model's own beside it"
    return f"cannot load {name!r} as a language model: {summary(error)}"


@contextmanager
def quiet() -> Iterator[None]:
    """Silences warnings about retries and weights. Those that matter are raised as an `Error`."""
    with _ONE_AT_A_TIME, _silenced():
        yield


@contextmanager
def _silenced() -> Iterator[None]:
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
