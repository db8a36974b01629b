"""Arguments as people really give them."""

import json
import os
from pathlib import Path

import minari
import numpy as np
import pytest
from data_samples import ball, episodes, save, without
from typer.testing import CliRunner

import bgtool
from bgtool import BgtoolError
from bgtool.cli.commands import app
from bgtool.cli.overrides import with_overrides
from bgtool.data.read import read_dataset
from bgtool.data.write import write_expanded
from bgtool.runs import store

SAMPLES = Path(__file__).parent / "samples"


def sized(state_size, action_size):
    arrays = without(ball(200, timeouts=[99]), "next_observations")
    widths = {"observations": state_size, "actions": action_size}
    return arrays | {key: np.tile(arrays[key], 9)[:, :width] for key, width in widths.items()}


def test_numpy_values_whole_floats_and_lone_items_are_taken(maze, folder):
    config = {"branches": {"variants": np.int64(2)}}
    record = bgtool.expand(maze.run, "out.hdf5", rows=1e2, delta=np.float32(0.5), seed=np.int8(1), config=config)
    assert json.loads(json.dumps(record))["added_rows"] == 100
    for targets, expected in (np.arange(1, 3), [1, 2]), (7, [7]):
        scored = bgtool.evaluate(SAMPLES / "format-2/policy", target_returns=targets, episode_limit=np.array(3))
        assert [each["target_return"] for each in json.loads(json.dumps(scored))["scores"]] == expected
    with pytest.raises(BgtoolError, match="Unknown ablation 'no-filtre'"):
        bgtool.compare(maze.data, ablations="no-filtre")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"episode_limit": -5}, "episode_limit must be at least 1"),
        ({"episode_limit": 2.5}, "must be a whole number, not 2.5"),
        ({"episode_limit": float("inf")}, "must be a whole number"),
        ({"episode_limit": True}, "must be a whole number"),
        ({"episode_limit": np.arange(3)}, "must be a whole number, not a ndarray"),
        ({"force": "no"}, "True or False"),
        ({"env": 3}, "env must be text"),
        ({"alignment": "early"}, "Choose 'aligned' or 'late'"),
        ({"out": None}, "out must be a path"),
        ({"out": "-"}, "standard output"),
        ({"out": ""}, "out is empty"),
        ({"out": "steps.npz"}, r"would not be a \.npz file"),
    ],
)
def test_other_values_are_refused(folder, arguments, message):
    with pytest.raises(BgtoolError, match=message):
        bgtool.export(ball(50), "dt-pickle", **{"out": "steps.pkl"} | arguments)
    assert not list(folder.iterdir())


def test_a_pipe_is_never_replaced(folder):
    os.mkfifo("pipe")
    with pytest.raises(BgtoolError, match="a device or a pipe"):
        bgtool.export(ball(50), "dt-pickle", "pipe", force=True)


def test_a_tilde_is_home_and_an_npz_is_an_npz(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder / "home"))
    assert CliRunner().invoke(app, "collect maze2d-umaze --rows 50 --out=~/maze.npz").exit_code == 0
    assert np.load("home/maze.npz")["observations"].shape == (50, 4) and not Path("~").exists()
    assert bgtool.inspect("~/maze.npz")["env"] == "maze2d-umaze"


@pytest.mark.parametrize("line", ["-h", "fit -h"])
def test_short_help(line):
    done = CliRunner().invoke(app, line)
    assert done.exit_code == 0 and "Usage" in done.stdout


def test_set_overrides_the_config_file(maze, folder):
    Path("mine.toml").write_text("[branches]\nrows = 50\nvariants = 2\n")
    line = f"expand {maze.run} --config mine.toml --set branches.rows=70 --set branches.delta=inf"
    assert CliRunner().invoke(app, line).exit_code == 0
    made = read_dataset("expanded.hdf5").provenance
    assert (made["added_rows"], made["delta"], made["config"]["branches"]["variants"]) == (70, None, 2)
    assert with_overrides(None, ["env=Hopper-v4", "kernels = false"]) == {"env": "Hopper-v4", "kernels": False}
    with pytest.raises(BgtoolError, match="key=value"):
        with_overrides(None, ["value.tau"])


def test_the_envs_limit_cuts_a_file_with_no_timeouts(folder):
    arrays = without(ball(900), "timeouts", "next_observations")
    assert bgtool.inspect(arrays, episode_limit=100)["episodes"] == 9
    assert bgtool.inspect(arrays, env="maze2d-medium")["episodes"] == 2
    assert bgtool.inspect(save("maze2d-umaze-v1.hdf5", arrays))["episodes"] == 3
    assert "--episode-limit" in bgtool.inspect(arrays)["problems"][0]


def test_a_refused_command_leaves_the_latest_results(maze, folder):
    bgtool.expand(maze.run, "out.hdf5", rows=50)
    for refused in (
        lambda: bgtool.expand(maze.run, "out.hdf5"),
        lambda: bgtool.expand("no-run", "other.hdf5"),
        lambda: bgtool.fit("missing.hdf5"),
        lambda: bgtool.fit(maze.data, preset="smok"),
    ):
        with pytest.raises(BgtoolError):
            refused()
        assert store.latest("expansion") == Path("out.hdf5")


def test_a_working_directory_that_cant_be_written_stops_nothing(maze, folder, capsys):
    Path(".bgtool").touch()  # Permissions would not hold back root.
    assert bgtool.fit(maze.data, maze.run, preset="smoke")["run"] == str(maze.run)
    assert bgtool.expand(maze.run, "out.hdf5", rows=50)["added_rows"] == 50
    assert capsys.readouterr().err.count("name this result") == 2


@pytest.mark.parametrize(
    ("file", "env", "sizes", "stock_name"),
    [
        ("a", "antmaze-umaze-v0", (29, 8), "Ant_maze_u-maze_noisy_multistart_False_multigoal_False_sparse"),
        ("antmaze-large-play-v1", None, (29, 8), "Ant_maze_large_noisy_multistart_True_multigoal_False_sparse"),
        ("antmaze-umaze", None, (29, 8), "Ant_maze_u-maze_noisy_multistart_False_multigoal_False_sparse_fixed"),
        ("walker2d-medium-replay-v0", None, (17, 6), "walker_mixed"),
        ("hopper_expert-v1", "hopper-expert-v2", (11, 3), "hopper_expert-v2"),
    ],
)
def test_a_d4rl_export_has_its_versions_name(folder, file, env, sizes, stock_name):
    plain = read_dataset(save(f"{file}.hdf5", sized(*sizes)))
    write_expanded(Path("more.hdf5"), plain, [episodes([3], *sizes)], 3, {"env": bgtool.inspect(plain.path)["env"]})
    for data in plain.path, "more.hdf5":
        assert bgtool.export(data, "d4rl-dir", "d4rl", env=env, force=True)["dataset"] == f"d4rl/{stock_name}.hdf5"


@pytest.mark.parametrize(
    ("to", "env", "message"),
    [
        ("d4rl-dir", "hopper-medium", "has 11 state and 3 action dimensions"),
        ("dt-pickle", "MountainCarContinuous-v0", "has 2 state"),
        ("d4rl-dir", "Pendulum-v1", "no D4RL file for Pendulum-v1"),
        ("d4rl-dir", None, "Name it with --env"),
    ],
)
def test_export_checks_the_env(folder, to, env, message):
    with pytest.raises(BgtoolError, match=message):
        bgtool.export(sized(3, 1), to, "out", env=env)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_minari_export_recovers_its_env_and_scores(folder):
    bgtool.export(sized(3, 1) | {"metadata/env_id": "Pendulum-v1"}, "minari", "swing-v0")
    assert minari.MinariDataset("swing-v0/data").recover_environment().spec.id == "Pendulum-v1"
    bgtool.export(sized(11, 3), "minari", "hop-v0", env="hopper-medium")
    hop = minari.MinariDataset("hop-v0/data")
    assert hop.env_spec.id == "Hopper-v4" and minari.get_normalized_score(hop, 3234.3) == 1
    assert bgtool.inspect("hop-v0")["env"] == "hopper-medium"
