"""Time each command, through the CLI and the Python API, on synthetic files of several sizes and widths.

The smoke preset keeps the networks tiny, so that what grows with the file shows: reading, splitting, indexing, writing.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

ACTION_SIZES = {4: 2, 17: 6, 39: 28, 512: 6, 2048: 6}  # Maze2d, Walker2d, Adroit's door, and two image encoders
EPISODE, BLOCK = 200, 200_000
# Each command's arguments, and the same as a call.
COMMANDS = {
    "inspect": ("inspect data.hdf5", "inspect('data.hdf5')"),
    "fit": ("fit data.hdf5 --preset smoke --force", "fit('data.hdf5', preset='smoke', force=True)"),
    "expand": ("expand --rows {added} --force", "expand(rows={added}, force=True)"),
    "train-dt": ("train-dt data.hdf5 --preset smoke --force", "train_dt('data.hdf5', preset='smoke', force=True)"),
    "export": (
        "export data.hdf5 --to dt-pickle --out data.pkl --force",
        "export('data.hdf5', 'dt-pickle', 'data.pkl', force=True)",
    ),
}


def write_walks(path: Path, rows: int, state_size: int) -> int:
    """Episodes of a linear system, one block of them repeated. Gives the arrays' size in bytes."""
    random, action_size = np.random.default_rng(0), ACTION_SIZES[state_size]
    actions = random.uniform(-1, 1, (min(rows, BLOCK) // EPISODE, EPISODE, action_size)).astype("f4")
    moves = actions @ random.normal(0, 0.02, (action_size, state_size))
    states = (
        (random.normal(size=(len(moves), 1, state_size)) + moves.cumsum(1) - moves).astype("f4").reshape(-1, state_size)
    )
    block = {
        "observations": states,
        "actions": actions.reshape(-1, action_size),
        "rewards": states[:, 0],
        "terminals": np.zeros(len(states), bool),
        "timeouts": np.arange(len(states)) % EPISODE == EPISODE - 1,
    }
    with h5py.File(path, "w") as file:
        for key, values in block.items():
            stored = file.create_dataset(key, (rows, *values.shape[1:]), values.dtype)
            for start in range(0, rows, len(values)):
                stored[start : start + len(values)] = values[: rows - start]
        return sum(stored.nbytes for stored in file.values())


def measure(arguments: list[str], folder: str) -> dict[str, float]:
    """The wall time and peak memory of a new Python process, imports included."""
    started = time.perf_counter()
    with Path(folder, "messages").open("w") as messages:
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, stdout=messages, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(Path(folder, "messages").read_text())
    return {"seconds": round(time.perf_counter() - started, 2), "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--states", type=int, nargs="+", default=[4, 17, 39], choices=ACTION_SIZES)
    parser.add_argument("--through", nargs="+", default=["cli", "api"], choices=["cli", "api"])
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        print(json.dumps({"--help": measure(["-m", "bgtool", "--help"], folder)}), flush=True)
        for rows in options.rows:
            for state_size in options.states:
                size = write_walks(Path(folder, "data.hdf5"), rows, state_size)
                for through in options.through:
                    results = {}
                    for name, forms in COMMANDS.items():
                        line, call = (form.format(added=3 * rows) for form in forms)
                        arguments = (
                            ["-m", "bgtool", *line.split()]
                            if through == "cli"
                            else ["-c", f"import bgtool; bgtool.{call}"]
                        )
                        results[name] = measure(arguments, folder)
                    case = {"rows": rows, "states": state_size, "arrays_gb": round(size / 1e9, 2), "through": through}
                    print(json.dumps(case | results), flush=True)


if __name__ == "__main__":
    main()
