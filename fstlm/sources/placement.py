"""Choosing a model's device and precision."""

from typing import Any

from fstlm.errors import Error, summary

_DTYPES = ("float32", "bfloat16", "float16", "float64")


def placement(device: Any, dtype: Any) -> tuple[Any, Any]:
    """By default a GPU and the checkpoint's own precision, or else the CPU and float32."""
    import torch

    if device is None:
        apple = torch.backends.mps.is_available()
        device = "cuda" if torch.cuda.is_available() else "mps" if apple else "cpu"
    device = _device(device)
    if dtype is None:
        dtype = "float32" if device.type == "cpu" else "auto"
    return device, _dtype(dtype)


def require_placed(network: Any, device: Any, dtype: Any) -> None:
    """The user's own model is not moved or converted, so it must be what is asked for."""
    moved = device is not None and _device(device) != network.device
    if moved or (dtype is not None and _dtype(dtype) not in ("auto", network.dtype)):
        raise Error(
            f"the model is in {network.dtype} on {network.device}, and fstlm does not change a "
            "model that it is given; call its .to() first, and drop device and dtype"
        )


def _device(device: Any) -> Any:
    """With its index, as a tensor reports it."""
    import torch

    try:
        return torch.zeros(1, device=device).cpu().to(device).device
    except Exception as error:  # each backend that is missing has its own kind
        raise Error(
            f"cannot use device={device!r:.60} ({summary(error):.100}); try device='cpu'"
        ) from None


def _dtype(dtype: Any) -> Any:
    import torch

    name = str(dtype).removeprefix("torch.")
    if name != "auto" and name not in _DTYPES:
        raise Error(f"dtype={dtype!r:.60} must be one of {', '.join(_DTYPES)} or auto")
    return name if name == "auto" else getattr(torch, name)
