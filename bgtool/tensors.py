"""Tensors on disk, as safetensors."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from bgtool.errors import BgtoolError
from bgtool.files import atomic


def save_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    # Copies, since safetensors refuses tensors that share memory.
    copies = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with atomic(path, wait=True) as partial:
        partial.write_bytes(safetensors.torch.save(copies))


def load_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(path.read_bytes())
    except (OSError, SafetensorError) as error:
        raise BgtoolError(f"{path} is missing or damaged ({error}). Run the command that made it again.") from None
