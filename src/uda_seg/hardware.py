"""What the hardware is fast at."""

import ctypes
import platform

import torch

from uda_seg.errors import UserError, require_choice

# The "-true" precisions are absent: a mean teacher in 16 bits never moves.
PRECISIONS = {"32-true": None, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def choose_device(wanted: str | int | torch.device | None) -> torch.device:
    """The device of a user's `device=`. Lightning's `gpu` and `auto` are understood as well as torch's names."""
    if wanted in (None, "auto"):
        return default_device()
    try:
        device = torch.device(str(wanted).replace("gpu", "cuda"))
    except RuntimeError as error:
        raise UserError(f"device={wanted} is not known. Give cpu, gpu, or one GPU as cuda:1.") from error
    if device.type == "cpu":
        return device
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    found = torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
    if (device.index or 0) >= found:
        raise UserError(f"device={wanted} is not there: torch finds {found} of that kind. Pass device=cpu.")
    return device


def choose_precision(device: torch.device, wanted: str | int = "auto") -> str:
    """Lightning's name for a precision. `auto` is mixed only where that is native, as emulation is slow."""
    if wanted != "auto":
        name = "32-true" if str(wanted) == "32" else str(wanted)
        require_choice("precision", name, ["auto", *PRECISIONS])
        return name
    if device.type == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if torch.cpu._is_avx512_bf16_supported() else "32-true"


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.get_num_threads()} threads"


def keep_freed_memory() -> None:
    """Has glibc reuse freed tensors' pages. Otherwise each large tensor is mapped and zeroed anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(mmap_threshold, 2**28)
