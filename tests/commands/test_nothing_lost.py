import resource
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from data_samples import save
from toys import COMMAND, assert_same_arrays, corridor, run_cli

import bgtool
from bgtool import BgtoolError
from bgtool.expansion import blocks
from bgtool.files import exclusive
from bgtool.runs import store
from bgtool.runs.run import Run
from bgtool.training import loop
from bgtool.training.world_loss import WorldLoss

SAMPLES = Path(__file__).parent / "samples"


def interrupt_after(monkeypatch, module, saves):
    """Ctrl-C just after the given number of checkpoints."""
    save, count = module.save_tensors, iter(range(1, 10**6))

    def save_then_stop(*arguments):
        save(*arguments)
        if next(count) == saves:
            raise KeyboardInterrupt

    monkeypatch.setattr(module, "save_tensors", save_then_stop)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)


@pytest.mark.parametrize("saves", [1, 3, 6, 9])
def test_fit_resumes_to_the_same_weights(maze, folder, monkeypatch, saves):
    interrupt_after(monkeypatch, loop, saves)
    with pytest.raises(KeyboardInterrupt):
        bgtool.fit(maze.data, "run", preset="smoke")
    assert not Path("run").exists()
    for run in None, "run":
        with pytest.raises(BgtoolError, match="unfinished"):
            bgtool.expand(run)
    bgtool.fit(maze.data, "run", preset="smoke")
    assert Path("run/models.safetensors").read_bytes() == (maze.run / "models.safetensors").read_bytes()
    assert sorted(path.name for path in folder.iterdir()) == [".bgtool", "run"]


def test_an_actors_practice_resumes_to_the_same_weights(maze, folder, monkeypatch):
    fit = partial(
        bgtool.fit, maze.data, preset="smoke", episode_limit=50, config={"actor": {"above_error": 0, "steps": 60}}
    )
    assert fit("unbroken")["proposer"] == "actor"
    interrupt_after(monkeypatch, loop, 14)
    with pytest.raises(KeyboardInterrupt):
        fit("resumed")
    assert list(Path(".resumed.work").glob("actor-*"))
    fit("resumed")
    assert Path("resumed/models.safetensors").read_bytes() == Path("unbroken/models.safetensors").read_bytes()


def test_expand_resumes_to_the_same_arrays(maze, folder, monkeypatch, capsys):
    monkeypatch.setitem(blocks.BLOCK_CHAINS, "cpu", 3)
    monkeypatch.setitem(blocks.BLOCK_ROWS, "cpu", 1)
    interrupt_after(monkeypatch, blocks, 2)
    with pytest.raises(KeyboardInterrupt):
        bgtool.expand(maze.run, "out.hdf5")
    with pytest.raises(BgtoolError, match="unfinished"):
        bgtool.train_dt()
    bgtool.expand(maze.run, "out.hdf5")
    assert "Resuming" in capsys.readouterr().err
    assert_same_arrays("out.hdf5", maze.expanded)


def test_train_dt_resumes_to_the_same_weights(maze, folder, monkeypatch):
    bgtool.train_dt(maze.data, "unbroken", preset="smoke")
    interrupt_after(monkeypatch, loop, 1)
    with pytest.raises(KeyboardInterrupt):
        bgtool.train_dt(maze.data, "resumed", preset="smoke")
    bgtool.train_dt(maze.data, "resumed", preset="smoke")
    assert Path("resumed/policy.safetensors").read_bytes() == Path("unbroken/policy.safetensors").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_writing_leaves_the_earlier_output_whole(maze, folder, number):
    Path("out.hdf5").write_text("earlier")
    command = [*COMMAND, "expand", maze.run, "--out", "out.hdf5", "--force", "--rows", "20000000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        while not Path(".out.hdf5.partial").exists():
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.send_signal(number)
        output, messages = process.communicate()
    assert (process.returncode != 0, output, "Traceback" in messages) == (True, "", False), messages
    assert Path("out.hdf5").read_text() == "earlier"
    bgtool.expand(maze.run, "out.hdf5", force=True)
    assert_same_arrays("out.hdf5", maze.expanded)
    assert sorted(path.name for path in folder.iterdir()) == [".bgtool", "out.hdf5"]


MISHANDLED_SIGNAL = """
import signal, time, weakref
from bgtool.cli import commands, main

def replaced():
    try:
        signal.raise_signal(signal.SIGINT)
    except SystemExit:
        raise TypeError("a callback failed")

def app(prog_name):
    {}
    time.sleep(60)

commands.app = app
main()
"""


@pytest.mark.parametrize(
    "landing",
    ["replaced()", "weakref.finalize(set(), signal.raise_signal, signal.SIGINT)", "weakref.finalize(set(), replaced)"],
)
def test_a_signal_stops_quietly_though_a_library_drops_or_replaces_the_exit(landing):
    script = MISHANDLED_SIGNAL.format(landing)
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (128 + signal.SIGINT, "")


@pytest.mark.parametrize("stage", ["fit", "expand"])
def test_a_full_disk_is_one_message_and_no_half_file(maze, folder, stage):
    arguments = {"fit": [maze.data, "--preset", "smoke", "--run"], "expand": [maze.run, "--out"]}[stage]
    limit = (resource.RLIMIT_FSIZE, (200_000, 200_000))
    done = run_cli(stage, *arguments, "result", check=False, preexec_fn=lambda: resource.setrlimit(*limit))
    assert done.returncode == 1
    assert "space" in done.stderr.splitlines()[-1]
    assert not Path("result").exists()


def test_two_commands_never_write_the_same_result(maze, folder):
    with exclusive(store.work_folder(folder / "out.hdf5")), pytest.raises(BgtoolError, match="Another command"):
        bgtool.expand(maze.run, "out.hdf5")


def test_nothing_is_replaced_without_force_and_an_input_never(maze, folder):
    shutil.copytree(maze.run.parent, ".", dirs_exist_ok=True)
    Path("notes").mkdir()
    Path("notes/thesis.tex").write_text("mine")
    Path("link.hdf5").symlink_to("maze.hdf5")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".bgtool" not in path.parts}
    for attempt, message in [
        (lambda: bgtool.expand("run", "expanded.hdf5"), "--force"),
        (lambda: bgtool.expand("run", "maze.hdf5", force=True), "input"),
        (lambda: bgtool.expand("run", "link.hdf5", force=True), "input"),
        (lambda: bgtool.expand("run", "run/models.safetensors", force=True), "input"),
        (lambda: bgtool.expand("run", "notes", force=True), "folder"),
        (lambda: bgtool.fit("maze.hdf5", "run", preset="smoke", seed=5), "--force"),
        (lambda: bgtool.fit("maze.hdf5", "notes", preset="smoke", force=True), "never replaced"),
        (lambda: bgtool.train_dt("maze.hdf5", "run", preset="smoke", force=True), "never replaced"),
        (lambda: bgtool.collect("maze2d-umaze", "maze.hdf5"), "--force"),
        (lambda: bgtool.collect("maze2d-umaze", "notes", rows=10, force=True), "folder"),
        (lambda: bgtool.report("run", "maze.hdf5", force=True), "input"),
        (lambda: bgtool.export("maze.hdf5", "dt-pickle", "maze.hdf5", force=True), "input"),
    ]:
        with pytest.raises(BgtoolError, match=message):
            attempt()
    assert before == {path: path.read_bytes() for path in before}


def test_refitting_with_force_keeps_what_the_user_put_in_the_run(maze, folder):
    shutil.copytree(maze.run, "run")
    Path("run/notes.txt").write_text("mine")
    bgtool.fit(maze.data, "run", preset="smoke", seed=5, force=True)
    assert Path("run/notes.txt").read_text() == "mine"
    assert "seed = 5" in Path("run/config.toml").read_text()


def test_the_latest_result_is_never_a_stale_one(folder):
    with pytest.raises(BgtoolError, match="no fit"):
        bgtool.expand()
    bgtool.fit(save("walk.hdf5", corridor()), preset="smoke")
    bgtool.expand(out="out.hdf5")
    shutil.copy("walk.hdf5", "out.hdf5")
    with pytest.raises(BgtoolError, match="has changed"):
        bgtool.train_dt()
    save("walk.hdf5", corridor(seed=1))
    with pytest.raises(BgtoolError, match="has changed"):
        bgtool.expand(out="other.hdf5")
    bgtool.fit("walk.hdf5", preset="smoke")
    with pytest.raises(BgtoolError, match="not been expanded"):
        bgtool.train_dt()


def test_a_nan_loss_stops_the_run_and_names_the_model(maze, folder, monkeypatch):
    forward = WorldLoss.forward
    monkeypatch.setattr(WorldLoss, "forward", lambda self: forward(self) * torch.nan)
    with pytest.raises(BgtoolError, match="world model became nan"):
        bgtool.fit(maze.data, "run", preset="smoke")
    assert not Path("run").exists()


@pytest.mark.parametrize("version", range(1, store.FORMAT_VERSION + 1))
def test_a_run_and_a_policy_of_each_format_open(folder, version):
    stored = SAMPLES / f"format-{version}"
    assert bgtool.expand(stored / "run", "out.hdf5", rows=100)["added_rows"] == 100
    assert Path(bgtool.report(stored / "run", data="out.hdf5", policy=stored / "policy")["report"]).exists()
    assert bgtool.evaluate(stored / "policy", episode_limit=5)["env"] == "maze2d-umaze"


def test_a_fine_world_model_has_norms_from_format_5_on(folder):
    shutil.copytree(SAMPLES / "format-5", "copy")
    assert Run.open("copy/run").fitted(torch.device("cpu")).models.world.dynamics.norm
    manifest, settings = Path("copy/run/run.json"), Path("copy/run/config.toml")
    manifest.write_text(manifest.read_text().replace('"format_version": 5', '"format_version": 4'))
    settings.write_text(settings.read_text().replace("norm = true", ""))
    assert not Run.open("copy/run").fitted(torch.device("cpu")).models.world.dynamics.norm


def test_a_newer_or_damaged_run_is_refused(folder):
    shutil.copytree(SAMPLES / "format-1", "copy")
    weights, manifest = Path("copy/run/models.safetensors"), Path("copy/run/run.json")
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(BgtoolError, match="damaged"):
        bgtool.expand("copy/run")
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(BgtoolError, match="Upgrade"):
        bgtool.expand("copy/run")
