"""Pictures of a body's poses. OpenGL can abort or hang its process, so the drawing happens in a child."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bgtool.envs.antmaze import POSE_SIZE, AntMaze
from bgtool.envs.gym_envs import GymWorld
from bgtool.envs.gym_states import planar_poses
from bgtool.envs.simulator import load_mujoco
from bgtool.envs.tasks import Task, resolve_task

WIDTH, HEIGHT = 200, 200
START_SECONDS, FRAME_SECONDS = 30, 1
HEADLESS_BACKENDS = ("osmesa", "egl") if sys.platform == "linux" else ("enable",)


def render_poses(task: Task, observations: np.ndarray) -> np.ndarray | None:
    """One RGB frame for each observation, (n, HEIGHT, WIDTH, 3). None for a task with no body, or without OpenGL."""
    world = task.world
    has_body = isinstance(world, AntMaze) or (isinstance(world, GymWorld) and world.is_planar)
    if not has_body or not len(observations) or not np.isfinite(observations).all():
        return None
    with TemporaryDirectory() as folder:
        states, frames = Path(folder, "states.npy"), Path(folder, "frames.npy")
        np.save(states, observations)
        for backend in [os.environ["MUJOCO_GL"]] if os.environ.get("MUJOCO_GL") else HEADLESS_BACKENDS:
            try:
                subprocess.run(
                    [sys.executable, "-P", "-m", __name__, task.name, states, frames],
                    env=os.environ | {"MUJOCO_GL": backend},
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=START_SECONDS + FRAME_SECONDS * len(observations),
                    check=True,
                )
            except (subprocess.SubprocessError, OSError):
                continue
            return np.load(frames)
    return None


def draw(world: AntMaze | GymWorld, states: np.ndarray) -> np.ndarray:
    mujoco = load_mujoco()
    model, camera = world.model(), mujoco.MjvCamera()
    data, frames = mujoco.MjData(model), []
    if isinstance(world, AntMaze):
        poses, camera.distance, camera.elevation = states[:, :POSE_SIZE], 4.0, -65  # Steep, to see over the walls.
    else:
        poses, camera.distance, camera.elevation = planar_poses(states), 2.6, -8
    model.light_castshadow[:] = False  # Shadows are slow in a software renderer.
    with mujoco.Renderer(model, HEIGHT, WIDTH) as renderer:
        for pose in poses:
            data.qpos = pose
            mujoco.mj_forward(model, data)
            camera.lookat = data.subtree_com[1]
            renderer.update_scene(data, camera)
            frames.append(renderer.render())
    return np.stack(frames)


if __name__ == "__main__":
    name, states_path, frames_path = sys.argv[1:]
    body = resolve_task(name).world
    assert isinstance(body, AntMaze | GymWorld)
    np.save(frames_path, draw(body, np.load(states_path)))
