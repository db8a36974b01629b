"""A run folder: the fitted models, the settings that made them, and the dataset that they belong to."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from bgtool.branches.calibration import Calibration
from bgtool.config import Config, read_settings, resolve, write_config
from bgtool.data.dataset import Dataset
from bgtool.data.reference import reopen_source, source_path
from bgtool.errors import BgtoolError
from bgtool.methods.method import Method
from bgtool.methods.registry import METHODS
from bgtool.models.scales import Scales
from bgtool.runs import migrations, store
from bgtool.runs.store import Record
from bgtool.tensors import load_tensors, save_tensors


def save_run(folder: Path, identity: str, fitted: Method, config: Config, facts: Record) -> None:
    save_tensors(folder / "models.safetensors", fitted.models.state_dict() | {"anchors": fitted.anchors})
    write_config(folder / "config.toml", config)
    store.write_manifest(folder, "run", identity, facts | {"calibration": asdict(fitted.calibration)})


def _under(prefix: str, weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name.removeprefix(f"{prefix}."): value for name, value in weights.items() if name.startswith(f"{prefix}.")}


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: Record
    config: Config

    @classmethod
    def open(cls, folder: Path | str | None) -> "Run":
        folder = store.latest("fit") if folder is None else Path(folder)
        manifest, settings = store.read_manifest(folder, "run"), read_settings(folder / "config.toml")
        manifest, settings = migrations.current_run(manifest, settings)
        return cls(folder, manifest, resolve(settings))

    def fitted(self, device: torch.device) -> Method:
        weights = load_tensors(self.folder / "models.safetensors")
        try:
            weights = migrations.current_weights(weights)
            method, scales = METHODS[self.manifest["chosen_method"]], Scales(_under("scales", weights))
            models = method.networks(scales, self.config)
            for name, network in models.named_children():
                network.load_state_dict(_under(name, weights))
            return method(models.to(device), weights["anchors"].to(device), Calibration(**self.manifest["calibration"]))
        except (KeyError, TypeError, AttributeError, RuntimeError) as error:
            raise BgtoolError(f"The files in {self.folder} don't fit together. Run `bgtool fit` again.") from error

    @property
    def dataset_path(self) -> Path:
        return source_path(self.manifest["dataset"], self.folder)

    def dataset(self) -> Dataset:
        return reopen_source(self.manifest["dataset"], self.folder)
