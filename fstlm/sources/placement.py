"""Choosing a model's device and precision."""

import warnings
from typing import Any

from fstlm.errors import Error, summary

_DTYPES = ("float32", "bfloat16", "float16", "float64")
# The least and the most in benchmarks/precision.py, in bits a word.
_ROUNDING = {"float16": "0.006 to 0.2", "bfloat16": "0.06 to 2"}
_WEIGHTS_SHARE = 0.8  # of a device's memory; the rest is for the caches and a pass


def chosen_device(device: Any) -> Any:
    """Returns the device, by default a GPU if there is one. For "auto" it is the first to use."""
    import torch

    if device is None or device == "auto":
        apple = torch.backends.mps.is_available()
        device = "cuda" if torch.cuda.is_available() else "mps" if apple else "cpu"
    return _device(device)


def spread_over(device: Any) -> list[Any]:
    """The devices that will hold a model's layers."""
    import torch

    if device == "auto" and torch.cuda.is_available() and torch.cuda.device_count() > 1:
        return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    return [chosen_device(device)]


def fitting_dtype(name: str, weights: int, own: Any, devices: list[Any]) -> Any:
    """Returns float32 if that many weights fit, and otherwise half precision, with a warning.

    The half precision is the checkpoint's `own` if it has one, and otherwise bfloat16.
    """
    import torch

    room = _WEIGHTS_SHARE * sum(map(_memory, devices))
    if 4 * weights <= room:
        return torch.float32
    dtype = own if own in (torch.float16, torch.bfloat16) else torch.bfloat16
    cause = (
        f"{name!r} needs {4 * weights / 1e9:.3g} GB in float32, and {devices[0].type} has room for "
        f"{room / 1e9:.3g}, so it runs in"
    )
    several = ", or device='auto' for several GPUs" * (devices[0].type == "cuda")
    _warn_of_rounding(cause, dtype, f"use a device with more memory{several}")
    return dtype


def require_placed(name: str, network: Any, device: Any, dtype: Any) -> None:
    """Refuses a device or dtype that a user's own model lacks, since fstlm does not change it."""
    moved = device not in (None, "auto") and _device(device) != network.device
    if moved or chosen_dtype(dtype) not in (None, "auto", network.dtype):
        raise Error(
            f"the model is in {network.dtype} on {network.device}, and fstlm does not change a "
            "model that it is given; call its .to() first, and drop device and dtype"
        )
    if dtype is None and _name(network.dtype) in _ROUNDING:
        _warn_of_rounding(f"{name!r} is in", network.dtype, "call its .float() first")


def names_of(device: Any, dtype: Any) -> tuple[str, str]:
    """Names a device and a dtype for a record. A device's index does not affect the results."""
    return device.type, _name(dtype)


def _warn_of_rounding(cause: str, dtype: Any, way_out: str) -> None:
    warnings.warn(
        f"{cause} {_name(dtype)}, whose rounding moves a word's surprisal by "
        f"{_ROUNDING[_name(dtype)]} bits on average, depending on the model; {way_out}, or accept "
        f"that with dtype={_name(dtype)!r}",
        RuntimeWarning,
        stacklevel=1,
    )


def _memory(device: Any) -> int:
    import psutil
    import torch

    if device.type == "cuda":
        kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + kept
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return int(psutil.virtual_memory().total)


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _device(device: Any) -> Any:
    """Checks that a device works, and returns it with its index, as a tensor reports it."""
    import torch

    try:
        return torch.zeros(1, device=device).cpu().to(device).device
    except Exception as error:  # each backend that is missing has its own kind
        raise Error(
            f"cannot use device={device!r:.60} ({summary(error):.100}); try device='cpu'"
        ) from None


def chosen_dtype(dtype: Any) -> Any:
    """Returns the torch dtype with this name. None and "auto" are returned unchanged."""
    import torch

    if dtype is None:
        return None
    name = _name(dtype)
    if name != "auto" and name not in _DTYPES:
        raise Error(f"dtype={dtype!r:.60} must be one of {', '.join(_DTYPES)} or auto")
    return name if name == "auto" else getattr(torch, name)
