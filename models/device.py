"""Where the networks run, and in what precision."""

import ctypes
import platform

import torch

from minictl import ranks
from minictl.errors import MinictlError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(name: str | None = None) -> torch.device:
    """The named device; by default CUDA, else the CPU. Under torchrun each rank takes a GPU of its own."""
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    if name == "cuda" and ranks.local_rank() is not None:
        name = f"cuda:{ranks.local_rank()}"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).cpu()
        if device.type == "cuda" and device.index is not None and ranks.count() > 1:
            torch.cuda.set_device(device)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise MinictlError(f"--device {name} cannot be used: {cause}\nTry --device cpu.") from None
    return device


def fast_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has it. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def in_precision(device: torch.device, precision: torch.dtype) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == torch.bfloat16)


def keep_freed_memory() -> None:
    """Stop glibc from handing each layer's buffers back to the kernel, which costs a fifth of the time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 512 << 20)
