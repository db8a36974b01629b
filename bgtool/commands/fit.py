"""`fit`: train the models into a run folder."""

from pathlib import Path

from bgtool.data.reward_function import RewardSource, load_reward
from bgtool.data.sources import Source
from bgtool.runs import store
from bgtool.runs.store import Record
from bgtool.stages.fitting import fit_dataset, read_unexpanded
from bgtool.stages.setup import ConfigSource, configure


def fit(
    data: Source,
    run: Path | str | None = None,
    *,
    method: str | None = None,
    env: str | None = None,
    episode_limit: int | None = None,
    alignment: str | None = None,
    reward: RewardSource | None = None,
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
        dataset = read_unexpanded(data, use_original_rows, settings.env, settings.episode_limit, alignment)
        function = None if reward is None else load_reward(reward)
        record = fit_dataset(dataset, None if run is None else Path(run), settings, backends, force, reward=function)
        latest["path"] = Path(record["run"])
    return record
