"""`expand`: generate, filter and write the expanded dataset."""

from contextlib import ExitStack
from pathlib import Path

from bgtool.config import Config, layered, read_settings, resolve
from bgtool.data.reward_function import RewardSource, load_reward
from bgtool.errors import BgtoolError
from bgtool.files import check_output_file
from bgtool.ranks import Ranks
from bgtool.runs import store
from bgtool.runs.run import Run
from bgtool.runs.store import Record
from bgtool.stages.expanding import expand_run
from bgtool.stages.setup import ConfigSource, configure


def expand(
    run: Path | str | None = None,
    out: Path | str = "expanded.hdf5",
    *,
    delta: float | None = None,
    rows: int | None = None,
    reward: RewardSource | None = None,
    preset: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    config: ConfigSource = None,
    force: bool = False,
) -> Record:
    """Write a run's dataset with generated episodes after it. `rows` counts the added rows."""
    ranks, out = Ranks(), Path(out)
    with ExitStack() as stack:
        latest = stack.enter_context(store.as_latest("expansion")) if ranks.number == 0 else {}
        opened = Run.open(run)
        inherited = opened.config.model_dump(exclude_none=True)
        # The networks are fitted, so another preset can only change how they generate.
        asked = read_settings(config)
        switched = resolve(inherited, {"preset": preset or asked.get("preset")}).model_dump(exclude_none=True)
        inherited |= {key: switched[key] for key in ("preset", "branches")}
        flags = {"preset": preset, "seed": seed, "branches": {"delta": delta, "rows": rows}}
        settings, backends = configure(device, layered(asked, flags), {}, inherited)
        _check_compatible(settings, opened)
        check_output_file(out, force, opened.dataset_path, opened.folder)
        if reward is None and opened.manifest["reward"]:
            raise BgtoolError(
                f"{opened.folder} was fitted with the reward function {opened.manifest['reward']!r}. A run never makes "
                "bgtool import anything, so name it again with --reward."
            )
        function = None if reward is None else load_reward(reward)
        record = expand_run(opened, opened.dataset(), out, settings, backends, ranks, function)
        latest["path"] = out
    return record


def _check_compatible(config: Config, run: Run) -> None:
    fixed = [
        name
        for name in ("method", "env", "episode_limit", "value", "denoiser", "world", "fine_world", "actor")
        if getattr(config, name) != getattr(run.config, name)
    ]
    if (
        config.branches.chained != run.config.branches.chained
        or config.branches.diffusion > run.config.branches.diffusion
    ):
        fixed.append("branches.chained or branches.diffusion")
    if fixed:
        raise BgtoolError(f"{', '.join(fixed)}: fixed when {run.folder} was fitted. Fit again to change that.")
