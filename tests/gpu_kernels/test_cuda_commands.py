"""Every command's `cuda` path, on a pretend GPU where there is no real one."""

import math
from pathlib import Path

import pytest
import torch
from toys import circling

import bgtool
from bgtool.benchmarking.timing import Stopwatch
from bgtool.config import PRESETS, merged
from bgtool.runs.store import read_manifest
from bgtool.tensors import load_tensors
from bgtool.training import loop

BRIEF = merged(
    {name: {"steps": 3} for name, table in PRESETS["smoke"].items() if "steps" in table},
    {"preset": "smoke", "episode_limit": 12, "branches": {"unique_rows": 100, "sampling_steps": 2, "keep_steps": 5}},
    {"value": {"refit_steps": 3}, "actor": {"cloning_steps": 3}},
)
METHODS = {
    "diffusion": BRIEF,
    "actor": merged(BRIEF, {"actor": {"above_error": 0}}),
    "paper": BRIEF | {"method": "paper"},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "maze.hdf5"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)
        bgtool.collect("maze2d-umaze", path, rows=1500)
    return path


def without_graphs(job, device, stepper=loop.stepper):
    return stepper(job, torch.device("cpu"))


def assert_same_weights(first, second):
    torch.testing.assert_close(load_tensors(Path(first)), load_tensors(Path(second)), atol=0, rtol=0)


@pytest.mark.parametrize("method", METHODS)
def test_a_method_fits_and_expands(method, data, any_gpu, monkeypatch):
    record = bgtool.fit(data, "run", config=METHODS[method])
    assert read_manifest(Path("run"), "run")["chosen_method"] == method
    assert any("Triton" in name for name in record["backends"].values())
    assert bgtool.expand("run")["added_rows"] > 0
    if any_gpu.is_real:  # Its sums come in no fixed order.
        return
    # No Python value may be frozen in a graph, and nothing that a step changes may outlast the warm-up.
    assert any_gpu.replays
    monkeypatch.setattr(loop, "stepper", without_graphs)
    bgtool.fit(data, "eager", config=METHODS[method])
    assert_same_weights("run/models.safetensors", "eager/models.safetensors")


def test_an_actor_practises_on_a_track(any_gpu, monkeypatch):
    monkeypatch.setattr("bgtool.methods.actor.recipe.Recipe.keeps_to_track", lambda *_: True)
    record = bgtool.fit(circling(), "run", config=METHODS["actor"] | {"episode_limit": 40})
    assert record["proposer"] == "actor" and math.isfinite(record["earned"])


def test_a_policy_is_trained_scored_and_reported(data, any_gpu):
    bgtool.fit(data, "run", config=METHODS["paper"])
    trained = bgtool.train_dt(data, "policy", config=BRIEF)
    assert bgtool.evaluate("policy")["score"] == trained["score"]
    assert Path(bgtool.report("run", policy="policy")["report"]).exists()


def test_demo_and_compare(data, any_gpu):
    assert math.isfinite(bgtool.demo(config=METHODS["paper"])["gain"])
    assert len(bgtool.compare(data, seeds=2, config=METHODS["paper"])["plain"]["scores"]) == 2


def test_no_room_for_a_dt_is_said_plainly(data, any_gpu, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("bgtool.evaluation.policies.train_policies", full)
    with pytest.raises(bgtool.BgtoolError, match="GPU is out of memory"):
        bgtool.compare(data, seeds=1, config=METHODS["paper"])


def test_bench_keeps_what_its_graphs_replay_on(any_gpu, monkeypatch):
    for limit in "peak_flops", "peak_bytes":
        monkeypatch.setattr(Stopwatch, limit, lambda *_: 1e12)
    speedup = bgtool.bench(["sampler", "filter", "mlp_step", "denoiser_step", "dt_step"], config=BRIEF)["speedup"]
    assert all(0 < ratio < math.inf for ratio in speedup.values())
