"""Small Minari datasets, written through Minari's own API."""

from pathlib import Path

import numpy as np


def write_minari(
    folder, episodes, observation_space=None, action_space=None, env_spec=None, data_format="hdf5", **metadata
):
    """Write episodes, given as dicts of EpisodeBuffer's fields. The id is the folder's name, which must end in -vN."""
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    folder = Path(folder)
    folder.mkdir(parents=True)
    storage = MinariStorage.new(folder / "data", observation_space, action_space, env_spec, data_format)
    storage.update_metadata({"dataset_id": folder.name, "minari_version": minari.__version__, **metadata})
    storage.update_episodes([EpisodeBuffer(**episode) for episode in episodes])
    return folder


def collect_pointmaze(folder, episodes=12, steps=60, seed=0):
    """PointMaze with dict observations and a goal for each episode, driven straight at it with noise."""
    import gymnasium
    import gymnasium_robotics

    gymnasium.register_envs(gymnasium_robotics)
    env = gymnasium.make("PointMaze_Open-v3", max_episode_steps=steps, continuing_task=False)
    random = np.random.default_rng(seed)
    collected = [_pointmaze_episode(env, random, seed + index) for index in range(episodes)]
    env.close()
    scores = {"ref_min_score": 0.0, "ref_max_score": 1.0}
    return write_minari(folder, collected, env.observation_space, env.action_space, env.spec, **scores)


def _pointmaze_episode(env, random, seed):
    state, info = env.reset(seed=seed)
    states, successes, steps = [state], [info["success"]], []
    while not (steps and any(steps[-1][2:])):
        pull = 10 * (state["desired_goal"] - state["achieved_goal"]) - state["observation"][2:]
        action = np.clip(np.clip(pull, -1, 1) + random.normal(0, 0.5, 2), -1, 1).astype(np.float32)
        state, reward, terminated, truncated, info = env.step(action)
        states.append(state)
        successes.append(info["success"])
        steps.append((action, reward, terminated, truncated))
    columns = map(np.array, zip(*steps, strict=True))
    return {
        "observations": {key: np.array([each[key] for each in states]) for key in state},
        **dict(zip(("actions", "rewards", "terminations", "truncations"), columns, strict=True)),
        "infos": {"success": np.array(successes)},
    }
