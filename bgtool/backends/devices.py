"""The device that a command runs on."""

import torch

from bgtool import console, ranks
from bgtool.errors import BgtoolError


def choose_device(name: str | None) -> torch.device:
    """The named device, by default a GPU if one works. A GPU is made current, and under torchrun is the rank's own."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise BgtoolError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    if device.type == "cpu":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        raise BgtoolError(f"torch sees {torch.cuda.device_count()} GPUs, so {name} is not here. Use --device cpu.")
    try:
        if device.index is None:
            device = torch.device(ranks.own_gpu() or f"cuda:{torch.cuda.current_device()}")
        torch.cuda.set_device(device)
        torch.ones(1, device=device).item()  # Fails on a card that this torch has no code for, or that is full.
    except RuntimeError as error:
        problem = f"torch {torch.__version__} can't run on {device} ({str(error).splitlines()[0]})"
        if name:
            raise BgtoolError(f"{problem}. Free it or install a torch built for it, or use --device cpu.") from None
        console.warn(f"{problem}, so the CPU is used.")
        return torch.device("cpu")
    return device
