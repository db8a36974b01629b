from importlib import import_module
from pathlib import Path

import pytest

from bgtool.data.read import read_dataset


@pytest.fixture
def field(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("field")


def test_a_new_label_redoes_the_expanded_arm_alone(field, folder, monkeypatch, capsys):
    monkeypatch.setitem(field.CASES, "pendulum", field.CASES["pendulum"]._replace(quick_rows=1000))
    monkeypatch.setattr(field, "QUICK", {"dt": {"episodes": 1}})

    def run(*arguments):
        assert field.main([".", "pend*", "--quick", "--preset", "smoke", *arguments]) == 0
        out, err = capsys.readouterr()
        return [cell.strip() for cell in out.splitlines()[2].split("|")[1:-1]], err.count("Mean return on")

    plain, _ = run("--arm", "plain")
    assert float(plain[1]) < 0
    assert plain[2] == ""
    both, scored = run()
    assert (both[1], scored) == (plain[1], 1)
    assert both[4].endswith("%")
    assert run() == (both, 0)
    assert run("--label", "next", "--arm", "none") == (plain, 0)
    assert field.main([".", "hopper-medium"]) == 1


@pytest.mark.parametrize(("flags", "counts"), [([], [3, 1]), (["--quick"], [1, 1]), (["--seeds", "2"], [2, 2])])
def test_an_ogbench_task_gets_one_seed_unless_more_are_asked_for(field, flags, counts):
    options = field.parse([".", "maze2d-large", "pointmaze-giant-stitch-task2", *flags])
    assert [len(field.Benchmark(options).seeds(name)) for name in options.names] == counts


def test_a_row_shows_each_seeds_score_beside_their_mean(field, folder):
    benchmark = field.Benchmark(field.parse(["."]))
    trials = [{"score": score, "verdict": "use", "replay": None} for score in (0.6, 68.3, 0.2)]
    field.write_json(benchmark.result_path("hopper-medium", "expanded"), {"trials": trials})
    assert benchmark.row("hopper-medium")[2] == "23.0 ± 97.4 (1, 68, 0)"


def test_the_recipes_reach_their_goals(field, folder):
    pytest.importorskip("gymnasium_robotics")
    field.field_data.mountain_car(folder / "car.hdf5", 10_000, 0)
    assert read_dataset("car.hdf5").terminals.any()
    field.field_data.changing_goal(folder / "maze", 2000, 0)
    maze = read_dataset("maze")
    assert maze.episode_limit == 300
    assert set(maze.episode_returns[:-1]) == {1}
    assert 20 < maze.episode_lengths.mean() < 150
