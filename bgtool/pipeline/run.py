"""A run folder: the fitted models, the settings that made them, and the dataset that they belong to."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from bgtool import store
from bgtool.branches.calibration import Calibration
from bgtool.config import Config, read_settings, resolve, write_config
from bgtool.data.dataset import Dataset
from bgtool.data.read import fingerprint, original_rows, read_dataset
from bgtool.errors import BgtoolError
from bgtool.models.generator import Generator
from bgtool.pipeline.learning import Fitted
from bgtool.store import Record
from bgtool.tensors import load_tensors, save_tensors


def describe_source(dataset: Dataset, content: str, run: Path) -> Record:
    path = dataset.path.resolve()
    return {"path": str(path), "relative_path": os.path.relpath(path, run.resolve()), "fingerprint": content}


def save_run(folder: Path, identity: str, fitted: Fitted, config: Config, facts: Record) -> None:
    save_tensors(folder / "models.safetensors", fitted.models.state_dict() | {"anchors": fitted.anchors})
    write_config(folder / "config.toml", config)
    store.write_manifest(folder, "run", identity, facts | {"calibration": asdict(fitted.calibration)})


@dataclass(frozen=True)
class Run:
    folder: Path
    manifest: Record
    config: Config

    @classmethod
    def open(cls, folder: Path | str | None) -> "Run":
        folder = store.latest("fit") if folder is None else Path(folder)
        return cls(folder, store.read_manifest(folder, "run"), resolve(read_settings(folder / "config.toml")))

    def fitted(self, device: torch.device) -> Fitted:
        weights = load_tensors(self.folder / "models.safetensors")
        try:
            anchors = weights.pop("anchors").to(device)
            models = Generator.from_weights(weights, self.config).to(device)
            return Fitted(models, anchors, Calibration(**self.manifest["calibration"]))
        except (KeyError, TypeError, AttributeError, RuntimeError) as error:
            raise BgtoolError(f"The files in {self.folder} don't fit together. Run `bgtool fit` again.") from error

    @property
    def dataset_path(self) -> Path:
        """Where the dataset lies beside the run, if both were moved, or else where it was."""
        source = self.manifest["dataset"]
        beside = (self.folder.resolve() / source["relative_path"]).resolve()
        return beside if beside.exists() else Path(source["path"])

    def dataset(self) -> Dataset:
        path = self.dataset_path
        if not path.exists():
            raise BgtoolError(f"{self.folder} was fitted on {path}, which is gone. Put it back, or fit again.")
        dataset = original_rows(read_dataset(path))
        if fingerprint(dataset) != self.manifest["dataset"]["fingerprint"]:
            raise BgtoolError(f"{path} has changed since {self.folder} was fitted on it. Run `bgtool fit` again.")
        return dataset
