"""The names under which files store each array."""

from collections.abc import Collection, Mapping

# Case, hyphens, spaces and underscores don't count. The first spelling that a file has is used.
SPELLINGS = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew"),
    "next_observations": ("next_observations", "next_observation", "next_obs", "obs_next", "next_states", "next_state"),
    "terminals": ("terminals", "terminal", "terminations", "termination", "terminated", "is_terminal"),
    "timeouts": ("timeouts", "timeout", "truncations", "truncation", "truncated"),
    "dones": ("dones", "done"),
    "episode_ends": ("episode_terminals", "is_last"),
    "episode_starts": ("episode_starts", "is_first"),
}
# These names also have other uses, so they count only where they hold one 0 or 1 a row.
POSSIBLE_FLAGS = {
    "masks": ("masks",),
    "valids": ("valids",),
    "discounts": ("discounts", "discount", "not_dones", "not_done"),
    "float_ends": ("dones_float",),
}


def plain_name(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").replace(" ", "")


def find_keys(keys: Collection[str], roles: Mapping[str, tuple[str, ...]] = SPELLINGS) -> dict[str, str]:
    """For each role that one of the keys fills, that key."""
    present = {plain_name(key): key for key in keys}
    found = {}
    for role, spellings in roles.items():
        if name := next((name for name in spellings if plain_name(name) in present), None):
            found[role] = name if name in keys else present[plain_name(name)]
    return found
