import json
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from data_samples import load, save
from minari_samples import collect_pointmaze
from toys import added_episodes, assert_same_arrays, corridor

import bgtool
from bgtool import BgtoolError
from bgtool.config import read_settings
from bgtool.expansion import blocks, growing
from bgtool.training.dt_job import DtData


def test_the_output_keeps_the_contract(maze):
    original, expanded = load(maze.data), load(maze.expanded)
    assert {len(column) for column in expanded.values()} == {4000 + maze.record["added_rows"]}
    assert 0 < maze.record["unique_rows"] <= maze.record["added_rows"] <= 8 * 4000
    original["timeouts"][-1] = True
    for key, column in original.items():
        np.testing.assert_array_equal(expanded[key][:4000], column)
    assert not (expanded["terminals"] & expanded["timeouts"]).any()
    assert max(len(episode["rewards"]) for episode in added_episodes(maze.expanded, 4000)) == 300
    assert set(expanded["rewards"]) == {0, 1}
    with h5py.File(maze.expanded) as file:
        assert json.loads(file.attrs["bgtool"])["target_return"] == maze.record["target_return"]


@pytest.mark.parametrize("rows", [1, 299, 1001, 20_000])
def test_rows_counts_added_rows_exactly(maze, folder, rows):
    assert bgtool.expand(maze.run, "out.hdf5", rows=rows)["added_rows"] == rows
    assert len(load("out.hdf5")["rewards"]) == 4000 + rows


def test_a_runs_config_repeats_it_and_another_seed_differs(maze, folder):
    state = torch.get_rng_state()
    bgtool.fit(maze.data, config=maze.run / "config.toml")
    bgtool.expand(out="again.hdf5")
    assert_same_arrays("again.hdf5", maze.expanded)
    assert torch.equal(state, torch.get_rng_state())
    bgtool.expand(out="other.hdf5", seed=1)
    assert not np.array_equal(load("other.hdf5")["actions"][4000:4100], load("again.hdf5")["actions"][4000:4100])


def test_the_block_size_changes_nothing(maze, folder, monkeypatch):
    monkeypatch.setitem(blocks.BLOCK_CHAINS, "cpu", 3)
    monkeypatch.setitem(blocks.BLOCK_ROWS, "cpu", 1)
    bgtool.expand(maze.run, "out.hdf5")
    assert_same_arrays("out.hdf5", maze.expanded)


def test_running_out_of_gpu_memory_shrinks_the_batch(maze, folder, monkeypatch):
    grow_chains = growing.grow_chains

    def cramped(linker, segments, *rest):
        if len(segments.rewards) > 3:
            raise torch.OutOfMemoryError
        return grow_chains(linker, segments, *rest)

    monkeypatch.setattr(growing, "grow_chains", cramped)
    bgtool.expand(maze.run, "out.hdf5")
    assert_same_arrays("out.hdf5", maze.expanded)


def test_a_quirky_copy_gives_the_same_output(folder):
    clean = corridor()
    quirky = {
        "observations": clean["observations"].astype(">f8"),
        "actions": clean["actions"].astype("f8"),
        "rewards": clean["rewards"][:, None],
        "terminations": clean["terminals"].astype("f4")[:, None],
        "truncations": clean["timeouts"].astype("i8"),
    }
    np.savez("quirky.npz", **quirky)
    for name in save("clean.hdf5", clean), "quirky.npz":
        bgtool.fit(name, preset="smoke")
        bgtool.expand(out=f"{name}.out")
    assert_same_arrays("clean.hdf5.out", "quirky.npz.out")


@pytest.mark.parametrize("method", ["chain", "paper"])
def test_window_sizes_and_sampling_steps_can_be_set(maze, folder, method):
    sizes = {"denoiser": {"history": 3, "horizon": 4}, "branches": {"sampling_steps": 5}}
    bgtool.fit(maze.data, method=method, preset="smoke", episode_limit=50, config=sizes)
    bgtool.expand(out="out.hdf5")
    assert len(added_episodes("out.hdf5", 4000)[0]["rewards"]) == {"chain": 50, "paper": 7}[method]


def test_fit_and_expand_need_no_simulator(maze, folder, monkeypatch):
    for name in "mujoco", "gymnasium", "minari":
        monkeypatch.setitem(sys.modules, name, None)
    bgtool.fit(maze.data, preset="smoke")
    assert bgtool.expand(out="out.hdf5")["added_rows"] > 0


def test_the_torch_path_says_so_and_agrees_with_the_kernels(maze, folder):
    record = bgtool.expand(maze.run, "out.hdf5", config={"kernels": False})
    assert set(record["backends"].values()) == {"torch"}
    assert "torch" not in maze.record["backends"].values()
    ours, theirs = (load(path)["observations"][4000:4005] for path in (maze.expanded, "out.hdf5"))
    np.testing.assert_allclose(ours, theirs, atol=0.05)


def test_train_dt_takes_the_files_recommendation_and_eval_repeats_its_score(maze, folder):
    trained = bgtool.train_dt(maze.expanded, preset="smoke")
    assert (trained["target_return"], trained["return_scale"]) == (
        maze.record["target_return"],
        maze.record["return_scale"],
    )
    again = bgtool.evaluate(trained["policy"], target_returns=[trained["target_return"], 5.0])
    assert again["score"] == trained["score"] == pytest.approx(100 * (trained["mean_return"] - 23.85) / 138.01)
    assert [each["target_return"] for each in again["scores"]] == [trained["target_return"], 5.0]


def test_without_an_env_there_is_a_policy_and_no_score(folder):
    trained = bgtool.train_dt(save("walk.hdf5", corridor()), preset="smoke")
    assert trained["score"] is None
    with pytest.raises(BgtoolError, match="--env"):
        bgtool.evaluate(trained["policy"])
    with pytest.raises(BgtoolError, match="4 state and 2 action"):
        bgtool.evaluate(trained["policy"], env="maze2d-umaze")


def test_an_env_named_by_a_file_imports_nothing(folder, monkeypatch):
    Path("surprise.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(folder)
    save("walk.hdf5", corridor() | {"metadata/env_id": "surprise:Env-v0"})
    bgtool.fit("walk.hdf5", preset="smoke")
    bgtool.expand()
    trained = bgtool.train_dt(preset="smoke")
    bgtool.report()
    with pytest.raises(BgtoolError, match="--env"):
        bgtool.evaluate(trained["policy"])
    assert not Path("ran").exists()


def test_minari_dict_observations_keep_their_goal_and_score_in_their_own_env(folder):
    collect_pointmaze(folder / "point-v0")
    rows = bgtool.inspect("point-v0")["rows"]
    bgtool.fit("point-v0", preset="smoke")
    bgtool.expand(out="out.hdf5")
    for episode in added_episodes("out.hdf5", rows):
        assert (episode["observations"][:, 2:4] == episode["observations"][0, 2:4]).all()
    assert 0 <= bgtool.train_dt(preset="smoke")["mean_return"] <= 1


@pytest.mark.parametrize(("name", "rows"), [("door-v0_demos_clipped.hdf5", 6729), ("minari/D4RL/door/human-v2", 6729)])
@pytest.mark.parametrize("above_error", [0, np.inf])
def test_real_files_fit_and_expand(sample_data, folder, name, rows, above_error):
    config = {"actor": {"above_error": above_error}, "episode_limit": 50}
    assert bgtool.fit(sample_data / "real" / name, preset="smoke", config=config)["held_out_error"] < 2
    added = bgtool.expand(out="out.hdf5")["added_rows"]
    assert load("out.hdf5")["observations"].shape == (rows + added, 39)


def test_pendulum_actions_use_their_whole_range(sample_data, folder):
    bgtool.fit(sample_data / "real" / "pendulum_v1.1.0.h5", preset="smoke", env="Pendulum-v1")
    bgtool.expand(out="out.hdf5")
    assert 1.5 < np.abs(load("out.hdf5")["actions"][99_500:]).max() <= 2
    assert bgtool.train_dt(preset="smoke")["env"] == "Pendulum-v1"


def test_an_expanded_file_is_fitted_only_on_its_original_rows(maze, folder):
    with pytest.raises(BgtoolError, match="--use-original-rows"):
        bgtool.fit(maze.expanded, preset="smoke")
    bgtool.fit(maze.expanded, preset="smoke", use_original_rows=True)
    bgtool.expand(out="out.hdf5")
    assert_same_arrays("out.hdf5", maze.expanded)


def test_a_run_moves_with_its_dataset(maze, folder):
    shutil.copytree(maze.run.parent, "moved")
    assert bgtool.expand("moved/run", "out.hdf5")["added_rows"] == maze.record["added_rows"]


def test_compare_sweeps_the_baseline_and_reruns_only_what_is_missing(maze, folder, capsys):
    first = bgtool.compare(maze.data, seeds=2, preset="smoke", episodes=1)
    assert first["plain"]["mean"] == max(option["mean"] for option in first["plain"]["sweep"])
    assert len({(each["return_scale"], each["target_return"]) for each in first["plain"]["first_seed"]}) == 8
    assert first["gain"] == pytest.approx(first["expanded"]["mean"] - first["plain"]["mean"])
    assert first["expanded"]["interval"] == pytest.approx(
        12.706 * abs(np.diff(first["expanded"]["scores"])[0]) / 2, rel=1e-3
    )
    capsys.readouterr()
    second = bgtool.compare(maze.data, seeds=2, preset="smoke", episodes=1, ablations=["paper-w0"])
    assert capsys.readouterr().err.count("Score on") == 2
    assert second["expanded"] == first["expanded"]
    assert len(second["ablations"]["paper-w0"]["scores"]) == 2


def test_the_report_is_one_page_in_which_names_stay_text(maze, folder):
    name = "<script>$x^$ & co.hdf5"
    shutil.copy(maze.expanded, name)
    page = Path(bgtool.report(maze.run, data=name)["report"]).read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert page.count('src="data:image/png') == page.count("src=") == 6


def test_the_demo_ends_with_both_scores(folder):
    record = bgtool.demo(preset="smoke")
    assert record["gain"] == record["score"] - record["plain_score"]
    assert Path(record["dataset"]).exists()


def test_bench_gives_a_ratio_for_each_kernel(folder):
    speedup = bgtool.bench(preset="smoke", config={"episode_limit": 40})["speedup"]
    assert speedup.keys() == {"sampler", "filter", "mlp_step", "denoiser_step", "dt_step", "fit", "expand"}
    assert all(0 < ratio < np.inf for ratio in speedup.values())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("above_error", [0, np.inf])
def test_the_stages_run_on_a_gpu_with_its_kernels(folder, above_error):
    config = {"actor": {"above_error": above_error}}
    bgtool.fit(save("walk.hdf5", corridor()), preset="smoke", device="cuda", config=config)
    assert bgtool.expand(out="first.hdf5")["backends"]["filter"] == "CUDA"
    bgtool.expand(out="second.hdf5")
    assert_same_arrays("first.hdf5", "second.hdf5")
    assert Path(bgtool.train_dt(preset="smoke")["policy"], "policy.safetensors").exists()


def test_running_out_of_gpu_memory_in_training_halves_the_batch(maze, folder, monkeypatch):
    batch = DtData.batch

    def cramped(self, policy, size):
        if size > 8:
            raise torch.OutOfMemoryError
        return batch(self, policy, size)

    monkeypatch.setattr(DtData, "batch", cramped)
    policy = bgtool.train_dt(maze.data, preset="smoke")["policy"]
    assert read_settings(Path(policy, "config.toml"))["dt"]["batch"] == 8


def test_one_endless_episode_needs_a_limit_and_then_starts_chains_all_over(folder):
    actions = np.random.default_rng(0).normal(size=(12_000, 1))
    walk = {"observations": actions.cumsum(0) - actions, "actions": actions, "rewards": actions[:, 0]}
    save("walk.hdf5", walk | {"terminals": np.zeros(12_000, bool)})
    with pytest.raises(BgtoolError, match="--episode-limit"):
        bgtool.fit("walk.hdf5", preset="smoke")
    bgtool.fit("walk.hdf5", preset="smoke", episode_limit=50)
    bgtool.expand(out="out.hdf5")
    assert len(set(load("out.hdf5")["infos/source_row"][12_000:])) > 10


def test_a_minari_export_still_scores_in_its_maze(maze, folder):
    exported = bgtool.export(maze.data, "minari", "maze-v0")["dataset"]
    assert bgtool.train_dt(exported, preset="smoke")["env"] == "maze2d-umaze"


def test_compare_reports_an_arm_in_which_nothing_passes(maze, folder):
    strict = {"branches": {"gated": True, "length": 20, "rows": 1000}}
    record = bgtool.compare(
        maze.data, seeds=1, plain=False, preset="smoke", delta=1e-12, config=strict, ablations=["no-filter"], episodes=1
    )
    assert "Try --delta" in record["expanded"]["failure"]
    assert record["ablations"]["no-filter"]["mean"] is not None
