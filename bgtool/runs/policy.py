"""A policy folder. `config.toml` holds what was asked, and `policy.json` what was derived from the data."""

from dataclasses import dataclass
from pathlib import Path

from bgtool.backends.dispatch import Backends
from bgtool.config import Config, Settings, read_settings, resolve, write_config
from bgtool.envs.reward_units import RewardUnits
from bgtool.errors import BgtoolError
from bgtool.models.policy import Policy
from bgtool.runs import store
from bgtool.runs.store import Record
from bgtool.tensors import load_tensors

POLICY_SETTINGS = ("preset", "seed", "kernels", "dt")  # The others in its config.toml had no part in it.


def describe_policy(folder: Path, identity: str, config: Config, facts: Record) -> None:
    write_config(folder / "config.toml", config)
    store.write_manifest(folder, "policy", identity, facts)


@dataclass(frozen=True)
class StoredPolicy:
    folder: Path
    manifest: Record
    settings: Settings

    @classmethod
    def open(cls, folder: Path | str) -> "StoredPolicy":
        folder = Path(folder).expanduser()
        manifest, settings = store.read_manifest(folder, "policy"), read_settings(folder / "config.toml")
        return cls(folder, manifest, {name: settings[name] for name in POLICY_SETTINGS if name in settings})

    @property
    def config(self) -> Config:
        return resolve(self.settings)

    @property
    def target_return(self) -> float:
        """Formats 1 and 2 keep it in config.toml."""
        return self.manifest.get("target_return", self.config.dt.target_return or 0.0)

    @property
    def reward_units(self) -> RewardUnits:
        return RewardUnits(self.manifest.get("reward_scale", 1.0), self.manifest.get("reward_shift", 0.0))

    def weights(self, backends: Backends) -> Policy:
        try:
            tensors = load_tensors(self.folder / "policy.safetensors")
            policy = Policy.from_weights(tensors, self.config.dt)
        except (KeyError, AttributeError, RuntimeError) as error:
            raise BgtoolError(f"The files in {self.folder} don't fit together. Run `bgtool train-dt` again.") from error
        return policy.to(backends.device)
