"""`fit`: train the models into a run folder."""

from pathlib import Path

from bgtool.runs import store
from bgtool.runs.store import Record
from bgtool.stages.fitting import fit_dataset, read_unexpanded
from bgtool.stages.setup import ConfigSource, configure


def fit(
    data: Path | str,
    run: Path | str | None = None,
    *,
    method: str | None = None,
    env: str | None = None,
    episode_limit: int | None = None,
    use_original_rows: bool = False,
    preset: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: ConfigSource = None,
    force: bool = False,
) -> Record:
    """Train the value function, the denoiser and the world models on a dataset. An unfinished run resumes."""
    with store.as_latest("fit") as latest:
        flags = {"method": method, "env": env, "episode_limit": episode_limit, "preset": preset, "seed": seed}
        settings, backends = configure(device, config, flags)
        dataset = read_unexpanded(data, use_original_rows)
        record = fit_dataset(dataset, None if run is None else Path(run), settings, backends, force)
        latest["path"] = Path(record["run"])
    return record
