"""Which device to run on, and the fastest precision that it really has."""

import logging

import torch

from densa.errors import DensaError

log = logging.getLogger(__name__)


def find_device(name: str | None) -> torch.device:
    """`name` is auto, cpu, cuda or cuda:N. `auto` is the GPU only if that works."""
    if name is None or name == "auto":
        try:
            return find_device("cuda" if torch.cuda.is_available() else "cpu")
        except DensaError as error:
            log.warning("%s; the CPU is used instead", error)
            return torch.device("cpu")
    kind, _, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or not (index or "0").isdigit()):
        raise DensaError(f"device {name} is not auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        found = torch.cuda.device_count()
        raise DensaError(f"device {name} was asked for, but PyTorch finds {found} CUDA devices")
    if kind == "cuda":
        _try_out(torch.device(name))
    return torch.device(name)


def _try_out(device: torch.device) -> None:
    """PyTorch also lists a card for which it has no code."""
    try:
        picture = torch.ones(1, 1, 8, 8, dtype=torch.float16, device=device)
        torch.conv2d(picture, picture).sum().item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise DensaError(f"PyTorch cannot compute on device {device} ({cause})") from None


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. PyTorch also emulates it, more slowly than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return native and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def inference_precision(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.float16
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def training_precision(device: torch.device) -> torch.dtype:
    return torch.bfloat16 if has_bfloat16(device) else inference_precision(device)


if __name__ == "__main__":
    print(find_device("auto"))
