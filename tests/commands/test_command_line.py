import json
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from toys import COMMAND, assert_same_arrays, run_cli


def test_the_stages_run_as_one_pipeline(folder):
    stages = [
        "collect maze2d-umaze --out m.hdf5 --rows 3000",
        "fit - --preset smoke --episode-limit 50",
        "expand - --out e.hdf5 --delta 0.5",
        "train-dt - --preset smoke",
        "eval - --target-return 7",
    ]
    line = " | ".join(f"{shlex.join(COMMAND)} {stage}" for stage in stages)
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout).keys() >= {"policy", "score", "target_return"}
    assert "quality gates are off" in done.stderr
    assert "Back ends on" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["inspect", "-"], "", "previous stage"),
        (["inspect", "-"], "not json", "not a bgtool record"),
        (["inspect", "[red]missing.hdf5"], "", "[red]missing.hdf5"),
        (["collect", "maze2d-huge", "--out", "x.hdf5"], "", "maze2d-large"),
        (["fit", "x.hdf5", "--config", "bad.toml"], "", "value.gama"),
    ],
)
def test_a_mistake_is_one_message_and_no_record(folder, arguments, stdin, message):
    Path("bad.toml").write_text("[value]\ngama = 0.9\n")
    done = run_cli(*arguments, stdin=stdin, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("command", ["--help", "inspect", "export"])
def test_light_commands_import_no_torch(maze, folder, command):
    arguments = {"--help": [], "inspect": [maze.data], "export": [maze.data, "--to", "d4rl-dir", "--out", "d4rl"]}
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], command, *arguments[command]], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "torch" not in {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert command != "export" or Path("d4rl/maze2d-umaze-sparse-v1.hdf5").exists()


def on_two_ranks(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, *launcher, "-m", "bgtool", *map(str, arguments)]
    done = subprocess.run(["env", "GLOO_SOCKET_IFNAME=lo", *command], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    (line,) = done.stdout.splitlines()
    return json.loads(line)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_expand_to_the_same_arrays(maze, folder):
    import bgtool

    settings = {"branches": {"unique_rows": 45_000, "rows": 50_000, "length": 20}}
    Path("more.toml").write_text(
        "[branches]\n" + "".join(f"{key} = {value}\n" for key, value in settings["branches"].items())
    )
    shared = on_two_ranks("expand", maze.run, "--out", "shared.hdf5", "--config", "more.toml")
    assert shared["candidates"] == bgtool.expand(maze.run, "alone.hdf5", config=settings)["candidates"]
    assert_same_arrays("shared.hdf5", "alone.hdf5")


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_share_a_comparison(maze, folder):
    brief = "--preset", "smoke", "--episodes", "1", "--episode-limit", "50"
    record = on_two_ranks("compare", maze.data, "--seeds", "2", *brief)
    assert len(record["plain"]["scores"]) == len(record["expanded"]["scores"]) == 2
