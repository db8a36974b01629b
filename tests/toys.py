"""Small worlds with known answers, and ways to run bgtool on them."""

import json
import subprocess
import sys

import numpy as np
from data_samples import load

COMMAND = [sys.executable, "-P", "-m", "bgtool"]


def run_cli(*arguments, stdin="", check=True, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    if check:
        assert done.returncode == 0, done.stderr
        (line,) = done.stdout.splitlines()
        done.record = json.loads(line)
    return done


def assert_same_arrays(first, second):
    first, second = load(first), load(second)
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_array_equal(first[key], second[key], err_msg=key)


def corridor(episodes=150, limit=40, seed=0, goal=0.6):
    """A walk x += 0.05 a from near 0, with a in [-2, 2]. Stepping past `goal` earns 1 and terminates.

    The second column is constant, and the third is constant within each episode.
    """
    random, rows = np.random.default_rng(seed), []
    for _ in range(episodes):
        x, tag, drift = random.uniform(-0.1, 0.1), random.uniform(-1, 1), random.normal(0, 0.5)
        for step in range(limit):
            action = np.clip(drift + random.normal(), -2, 2)
            arrived = x + 0.05 * action > goal
            rows.append(([x, 7.0, tag], [action], float(arrived), arrived, step == limit - 1 and not arrived))
            x += 0.05 * action
            if arrived:
                break
    keys = {"observations": "f4", "actions": "f4", "rewards": "f4", "terminals": bool, "timeouts": bool}
    return {
        key: np.array(column, kind) for (key, kind), column in zip(keys.items(), zip(*rows, strict=True), strict=True)
    }


def added_episodes(path, original_rows):
    arrays = {key: column[original_rows:] for key, column in load(path).items()}
    ends = np.flatnonzero(arrays["terminals"] | arrays["timeouts"]) + 1
    return [
        {key: column[start:end] for key, column in arrays.items()} for start, end in zip([0, *ends], ends, strict=False)
    ]


def circling(episodes=30, limit=40, failures=True):
    """A walk around the unit circle. One episode in three lasts, and the others sink inwards until they end early.

    The third column is constant.
    """
    random, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        lasts, angle, radius = episode % 3 == 0, random.uniform(0, 0.6), 1.0
        length = limit if lasts else limit // 2
        for step in range(length):
            action, ends = random.normal(0 if lasts else -1, 0.1), step == length - 1
            falls = ends and failures and not lasts
            state = [radius * np.cos(angle), radius * np.sin(angle), 7.0]
            rows.append((state, [action], radius + random.uniform(0, 0.1), falls, ends and not falls))
            angle, radius = angle + 0.6, radius + 0.03 * action
    keys = "observations", "actions", "rewards", "terminals", "timeouts"
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))
