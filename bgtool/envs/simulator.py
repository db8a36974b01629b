"""MuJoCo, imported on first use."""

from functools import cache
from typing import Any

from bgtool import console


@cache
def load_mujoco() -> Any:
    import mujoco

    mujoco.set_mju_user_warning(show_warning)  # MuJoCo's own handler writes a log file into the working directory.
    return mujoco


def show_warning(message: str) -> None:
    if "is deprecated" not in message:  # Those are about Gymnasium's models, which the user can't change.
        console.warn(f"MuJoCo: {message}")
