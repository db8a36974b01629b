"""A checkpoint is named by the settings that it depends on, so fits of one dataset can share a folder of them."""

from bgtool import __version__
from bgtool.config import Config
from bgtool.hashing import digest

REFIT_KEYS = {"refits", "refit_steps", "refit_share", "refit_tau", "refit_recorded_tau", "scouts", "scout_length"}
EXPANSION_KEYS = {"delta", "rows", "unique_rows", "openings", "length"}


def checkpoint_name(name: str, config: Config, gamma: float, device_type: str) -> str:
    first_value = config.value.model_dump(exclude=REFIT_KEYS)
    depends_on = {
        "value": first_value,
        "first value": first_value,
        "denoiser": config.denoiser,
        "world": config.world,
        "witness": config.world,
        "fine world": (first_value, config.fine_world, config.actor.above_error),
        "copy": config.actor,
        "clone": (first_value, config.actor),
        "actor": (first_value, config.fine_world, config.actor, config.branches.anchors),
    }.get(
        name,
        (
            config.value,
            config.denoiser,
            config.world,
            config.fine_world,
            config.branches.model_dump(exclude=EXPANSION_KEYS),
        ),
    )
    shared = __version__, config.seed, gamma, config.denoiser.horizon, device_type
    return f"{name}-{digest(shared, depends_on)}.safetensors"
