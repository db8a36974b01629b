"""What every stage that trains or samples begins with."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from bgtool import ranks
from bgtool.backends.dispatch import Backends, choose_device
from bgtool.config import Config, Settings, read_settings, resolve
from bgtool.errors import BgtoolError

ConfigSource = Path | str | Settings | None


def configure(
    device: str | None, source: ConfigSource, flags: Settings, inherited: Settings | None = None
) -> tuple[Config, Backends]:
    """Flags override the file, which overrides what is inherited, which overrides the device's default preset."""
    chosen = choose_device(device or ranks.own_gpu())
    default = {"preset": "full" if chosen.type == "cuda" else "small"}
    config = resolve(default, inherited or {}, read_settings(source), flags)
    return config, Backends(chosen, config.kernels)


@contextmanager
def gpu_memory_advice() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise BgtoolError(
            "The GPU is out of memory even at the smallest batch. Free it, or run with --device cpu."
        ) from None
