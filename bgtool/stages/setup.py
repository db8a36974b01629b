"""What every stage that trains or samples begins with."""

from collections.abc import Callable
from pathlib import Path

import torch

from bgtool import console
from bgtool.backends.dispatch import Backends, choose_device
from bgtool.config import Config, Network, Settings, layered, read_settings, resolve
from bgtool.errors import OUT_OF_GPU_MEMORY, BgtoolError

ConfigSource = Path | str | Settings | None
SMALLEST_BATCH = 8


def configure(
    device: str | None, source: ConfigSource, flags: Settings, inherited: Settings | None = None
) -> tuple[Config, Backends]:
    """Flags override the file, which overrides what is inherited, which overrides the default preset."""
    chosen = choose_device(device)
    config = resolve({"preset": "small"} | layered(inherited or {}, read_settings(source), flags))
    return config, Backends(chosen, config.kernels)


def within_gpu_memory[Result](work: Callable[[Config], Result], config: Config) -> tuple[Result, Config]:
    """Run `work`, halving the training batches while the GPU runs out of memory. Also gives the last config."""
    while True:
        try:
            return work(config), config
        except torch.OutOfMemoryError:
            sections = {name: section for name, section in config if isinstance(section, Network)}
            if max(section.batch for section in sections.values()) <= SMALLEST_BATCH:
                raise BgtoolError(OUT_OF_GPU_MEMORY) from None
        torch.cuda.empty_cache()  # Outside the handler, whose traceback would keep the tensors alive.
        console.warn("The GPU is out of memory, so training goes on with batches of half the size.")
        config = config.model_copy(
            update={
                name: section.model_copy(update={"batch": max(section.batch // 2, min(section.batch, SMALLEST_BATCH))})
                for name, section in sections.items()
            }
        )
