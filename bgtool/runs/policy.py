"""A policy folder."""

from pathlib import Path

from bgtool.backends.dispatch import Backends
from bgtool.config import DtConfig
from bgtool.errors import BgtoolError
from bgtool.models.policy import Policy
from bgtool.tensors import load_tensors


def load_weights(folder: Path, config: DtConfig, backends: Backends) -> Policy:
    try:
        return Policy.from_weights(load_tensors(folder / "policy.safetensors"), config).to(backends.device)
    except (KeyError, AttributeError, RuntimeError) as error:
        raise BgtoolError(f"The files in {folder} don't fit together. Run `bgtool train-dt` again.") from error
