"""Opening a GGUF file, and what its metadata says."""

import ctypes
import logging
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import llama_cpp as llama
from llama_cpp import _logger

from fstlm.errors import Error
from fstlm.sources.source import MAX_WINDOW

_ERROR = 4  # GGML_LOG_LEVEL_ERROR
_FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_errors: list[str] = []


def _keep_error(level: int, text: bytes, _: Any) -> None:
    if level == _ERROR:
        _errors.append(text.decode(errors="replace").strip())


_CALLBACK = llama.llama_log_callback(_keep_error)


@contextmanager
def logged_errors() -> Iterator[list[str]]:
    """Collects llama.cpp's error messages. It gives the reason for a failure only in its log."""
    _errors.clear()
    llama.llama_log_set(_CALLBACK, None)
    try:
        yield _errors
    finally:
        llama.llama_log_set(_logger.llama_log_callback, None)


class Weights:
    """A model in llama.cpp's memory.

    Attributes:
        handle: llama.cpp's pointer to the model, which is freed with this object.
        device: "gpu" or "cpu".
        dtype: Such as "float32" or "Q4_K_M".
        window: How many keys a sliding layer sees; 0 if there is none.
        positions: The greatest length of an input.
        most_cells: The largest cache that gives the same results as a small one; None for any.
    """

    def __init__(self, path: str, device: Any) -> None:
        if not _logger.logger.level:  # or llama.cpp would report on every pass
            _logger.logger.setLevel(logging.CRITICAL)
        self.path, has_gpu = path, _started()
        if not has_gpu and str(device) not in ("None", "auto", "cpu"):
            raise Error(
                f"cannot use device={device!r:.60}, since llama-cpp-python was built without a "
                "GPU; try device='cpu'"
            )
        if str(device) not in ("None", "auto", "cpu", "gpu", "cuda", "mps"):
            raise Error(
                f"llama.cpp spreads a model over every GPU, so device={device!r:.60} has no use; "
                "drop it, and choose GPUs with CUDA_VISIBLE_DEVICES"
            )
        self.device = "gpu" if has_gpu and str(device) != "cpu" else "cpu"
        logging.getLogger("fstlm").info("loading %s", path)
        options = llama.llama_model_default_params()
        options.n_gpu_layers = -1 if self.device == "gpu" else 0
        with logged_errors() as errors:
            self.handle = llama.llama_model_load_from_file(path.encode(), options)
        if not self.handle:
            reason = next(iter(errors), "no reason given").split(": ", 1)[-1]
            raise Error(
                f"llama.cpp cannot load {path!r} ({reason:.200}); download the file again, or "
                "upgrade llama-cpp-python if the model is new"
            )
        weakref.finalize(self, llama.llama_model_free, self.handle).atexit = False
        self._require_causal()
        self.dtype = self._file_type()
        self.window: int = llama.llama_model_n_swa(self.handle)
        self.is_recurrent = bool(
            llama.llama_model_is_recurrent(self.handle) or llama.llama_model_is_hybrid(self.handle)
        )
        self.positions: int = min(llama.llama_model_n_ctx_train(self.handle), MAX_WINDOW)
        self.most_cells: int | None = None
        # With LongRoPE, llama.cpp rotates every position differently once its cache is larger.
        original = self._setting("rope.scaling.original_context_length")
        if original and self._setting("rope.scaling.attn_factor"):
            self.most_cells = int(original)
            self.positions = min(self.positions, self.most_cells * 3 // 4)

    @property
    def is_quantized(self) -> bool:
        return self.dtype not in _FLOATS.values()

    def metadata(self, key: str) -> str | None:
        size = llama.llama_model_meta_val_str(self.handle, key.encode(), None, 0)
        if size < 0:
            return None
        value = ctypes.create_string_buffer(size + 1)
        llama.llama_model_meta_val_str(self.handle, key.encode(), value, size + 1)
        return value.value.decode(errors="replace")

    def _setting(self, key: str) -> str | None:
        return self.metadata(f"{self.metadata('general.architecture')}.{key}")

    def _file_type(self) -> str:
        number = llama.llama_model_ftype(self.handle) & ~llama.LLAMA_FTYPE_GUESSED
        names = (
            x for x in dir(llama) if x.startswith("LLAMA_FTYPE") and getattr(llama, x) == number
        )
        name = next(names, f"type {number}").removeprefix("LLAMA_FTYPE_").split("_", 1)[-1]
        return _FLOATS.get(name, name)

    def _require_causal(self) -> None:
        if (
            llama.llama_model_has_encoder(self.handle)
            or llama.llama_model_is_diffusion(self.handle)
            or self._setting("attention.causal") == "false"
            or self._setting("pooling_type") not in (None, "0")
        ):
            raise Error(
                f"{self.path!r} is an encoder, an embedding model or a diffusion model; use a GGUF "
                "file of a causal model, or load an encoder-decoder from Hugging Face"
            )


def _started() -> bool:
    """Starts llama.cpp's back ends, and tells whether one is a GPU."""
    with logged_errors():
        llama.llama_backend_init()
        return bool(llama.llama_supports_gpu_offload())
