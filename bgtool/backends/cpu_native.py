"""The compiled module's instruction-set paths, and the checks that make it safe to hand it a tensor's address."""

import os
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from bgtool.errors import BgtoolError

PATHS = {path.name: path for path in import_module("bgtool._cpu").paths()}  # Fastest first.


def chosen_path() -> Any:
    name = os.environ.get("BGTOOL_ISA") or next(iter(PATHS))
    if name not in PATHS:
        raise BgtoolError(
            f"BGTOOL_ISA is {name!r}, but this CPU runs {', '.join(PATHS)}. Name one of them or unset it."
        )
    return PATHS[name]


def is_dense(tensor: Tensor) -> bool:
    return tensor.dtype is torch.float32 and tensor.is_cpu and tensor.is_contiguous()


def dense(name: str, tensor: Tensor, shape: tuple[int | None, ...], dtype: torch.dtype = torch.float32) -> Tensor:
    """`tensor` in row-major order, once it has this shape (None is any size) and dtype. Keep it while it is in use."""
    if tensor.dtype != dtype or not tensor.is_cpu:
        raise ValueError(f"{name} must be {dtype} on the CPU, not {tensor.dtype} on {tensor.device}")
    if tensor.shape != shape and (
        tensor.ndim != len(shape) or any(size not in (None, got) for size, got in zip(shape, tensor.shape, strict=True))
    ):
        raise ValueError(f"{name} must have shape {shape}, not {tuple(tensor.shape)}")
    return tensor.contiguous()


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """An output for a kernel, whatever torch's default dtype and device are."""
    return torch.empty(shape, dtype=dtype, device="cpu")
