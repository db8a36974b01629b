"""`--set key=value`: single settings, laid over a config file's."""

import tomllib
from pathlib import Path
from typing import Any

from bgtool.config import Settings, layered, read_settings
from bgtool.errors import BgtoolError


def with_overrides(config: Path | None, overrides: list[str]) -> Settings:
    return layered(read_settings(config and config.expanduser()), *map(_setting, overrides))


def _setting(override: str) -> Settings:
    key, _, text = (part.strip() for part in override.partition("="))
    if not key or not text:
        raise BgtoolError(f"--set takes key=value, as in --set value.tau=0.8, and got {override!r}.")
    try:
        setting: Any = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:  # A word needs no quotes.
        setting = text
    for name in reversed(key.split(".")):
        setting = {name: setting}
    return setting
