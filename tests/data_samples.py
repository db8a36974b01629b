"""Small D4RL-style arrays with a known structure, and ways to save and compare them."""

import h5py
import numpy as np

from bgtool.data.dataset import Episodes

ARRAY_FIELDS = ("observations", "actions", "rewards", "terminals", "timeouts", "continues", "modelled", "resets")


def ball(rows, resets=(), terminals=(), timeouts=(), seed=0, bounce=0.5):
    """A pushed ball (x, y, vx, vy) that bounces in a box, and starts afresh far away on each row in `resets`."""
    random = np.random.default_rng(seed)
    actions = random.uniform(-1, 1, (rows, 2))
    position, velocity, resets = np.zeros(2), np.array([3.0, -2.0]), set(resets)
    states = np.empty((rows + 1, 4))
    successors = np.empty((rows, 4))
    for row, action in enumerate(actions):
        if row in resets:
            position = (position + 2 + random.uniform(1, 3, 2)) % 4 - 2
            velocity = random.normal(0, 1, 2)
        states[row] = *position, *velocity
        velocity = np.clip(velocity + 0.25 * action, -5, 5)
        velocity = np.where(np.abs(position + 0.02 * velocity) > 2, -bounce * velocity, velocity)
        position = position + 0.02 * velocity
        successors[row] = *position, *velocity
    return {
        "observations": states[:-1].astype(np.float32),
        "next_observations": successors.astype(np.float32),
        "actions": actions.astype(np.float32),
        "rewards": random.integers(0, 3, rows).astype(np.float32),
        "terminals": flags(rows, terminals),
        "timeouts": flags(rows, timeouts),
    }


def clean():
    """Four episodes: a terminal, a timeout that runs on, a timeout with a reset, and a timeout on the last row."""
    return without(ball(400, resets=[100, 300], terminals=[99], timeouts=[199, 299, 399]), "next_observations")


def flags(rows, where):
    return np.isin(np.arange(rows), list(where))


def without(arrays, *keys):
    return {key: values for key, values in arrays.items() if key not in keys}


def save(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file.create_dataset(key, data=values, **options)
    return path


def load(path):
    """Every dataset in a file, as D4RL's own loader gathers them."""
    arrays = {}
    with h5py.File(path, "r") as file:
        file.visititems(lambda key, item: arrays.update({key: item[()]}) if isinstance(item, h5py.Dataset) else None)
    return arrays


def episodes(lengths, state_size=4, action_size=2, seed=1):
    """Added episodes. Every second one ends in a terminal, and each begins with one copied row."""
    random, ends = np.random.default_rng(seed), np.cumsum(lengths) - 1
    rows = sum(lengths)
    states = random.normal(size=(rows + 1, state_size)).astype(np.float32)
    synthetic = ~flags(rows, ends - lengths + 1)
    return Episodes(
        observations=states[:-1],
        next_observations=states[1:],
        actions=random.uniform(-1, 1, (rows, action_size)).astype(np.float32),
        rewards=random.uniform(5, 6, rows).astype(np.float32),
        terminals=flags(rows, ends[1::2]),
        timeouts=flags(rows, ends[::2]),
        synthetic=synthetic,
        source_row=np.zeros(rows, np.int64),
        filter_error=(random.random(rows) * synthetic).astype(np.float32),
    )


def assert_same_rows(dataset, expected):
    for name in ARRAY_FIELDS:
        array = getattr(dataset, name)
        np.testing.assert_array_equal(array, getattr(expected, name), err_msg=name, strict=True)
        assert array.flags.c_contiguous and array.flags.writeable and array.dtype.isnative
    np.testing.assert_array_equal(dataset.next_observations, expected.next_observations)


def trips(count=30, length=40, seed=0):
    """A damped point that steers for random spots: states (E, T + 1, 4), actions (E, T, 2) and rewards (E, T)."""
    random = np.random.default_rng(seed)
    states, actions = np.zeros((count, length + 1, 4), np.float32), np.zeros((count, length, 2), np.float32)
    states[:, 0, :2], aims = random.uniform(-3, 3, (2, count, 2))
    for step in range(length):
        position, velocity = states[:, step, :2], states[:, step, 2:]
        actions[:, step] = np.tanh(aims - position - velocity + random.normal(0, 0.7, (count, 2)))
        velocity = 0.9 * velocity + 0.3 * actions[:, step]
        states[:, step + 1] = np.c_[position + 0.05 * velocity, velocity]
    return states, actions, (np.linalg.norm(states[:, 1:, :2], axis=-1) < 1).astype(np.float32)


def flat_trips(count=30, length=40):
    """The same in D4RL's layout, with a timeout at the end of each."""
    states, actions, rewards = trips(count, length)
    return {
        "observations": states[:, :-1].reshape(-1, 4),
        "next_observations": states[:, 1:].reshape(-1, 4),
        "actions": actions.reshape(-1, 2),
        "rewards": rewards.ravel(),
        "terminals": np.zeros(rewards.size, bool),
        "timeouts": np.arange(rewards.size) % length == length - 1,
    }


def late_trips(count=30, length=40):
    """The same as ExORL stores them: a dict an episode, whose rows hold the action and reward that led to them."""
    states, actions, rewards = trips(count, length)
    return [
        {
            "observation": states[number],
            "action": np.pad(actions[number], ((1, 0), (0, 0))),
            "reward": np.pad(rewards[number], (1, 0))[:, None],
            "discount": np.ones((length + 1, 1), np.float32),
        }
        for number in range(count)
    ]


def back_to_back(parts):
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
