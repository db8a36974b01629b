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


TWO_MARGINS = """
<mujoco><worldbody>
  <geom size="1" margin="1"/>
  <body pos="1.5 0 0"><freejoint/><geom size="1" margin="1"/></body>
</worldbody></mujoco>
"""


@cache
def margin_growth() -> float:
    """A contact's margin over its two geoms' own: 1 where MuJoCo takes the larger, as 3.3 does, and 2 where it adds."""
    mujoco = load_mujoco()
    model = mujoco.MjModel.from_xml_string(TWO_MARGINS)
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return float(data.contact.includemargin[0])


def with_d4rl_margins(model: Any) -> Any:
    """Give a model whose geoms share one margin the contacts that it had when D4RL was recorded."""
    model.geom_margin[:] /= margin_growth()
    return model
