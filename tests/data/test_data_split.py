"""Where the state runs on, whatever the flags say."""

import gymnasium
import numpy as np
import pytest
from data_samples import ball, flags, without

from bgtool.data import limits


def unrecorded(arrays):
    return without(arrays, "next_observations")


def shifted(arrays):
    """Next observations made up from the following rows, across resets too."""
    return arrays | {"next_observations": np.roll(arrays["observations"], -1, 0)}


def breaks(dataset):
    return np.flatnonzero(~dataset.continues).tolist()


SUCCESSORS = pytest.mark.parametrize("successors", [unrecorded, shifted, dict])


@SUCCESSORS
@pytest.mark.parametrize("bounce", [0.0, 0.5, 1.0])
def test_timeouts_and_wall_hits_are_not_resets(read, successors, bounce):
    arrays = ball(4000, bounce=bounce)
    hits = np.flatnonzero(np.abs(np.diff(arrays["observations"][:, 2:], axis=0)).max(1) > 1.2)
    assert len(hits) > 5
    arrays["timeouts"] = flags(4000, [*range(99, 4000, 100), hits[0]])
    dataset = read(successors(arrays))
    assert breaks(dataset) == [3999] and dataset.resets.tolist() == [0]
    assert len(dataset.episode_ends) >= 40


@SUCCESSORS
def test_resets_without_flags(read, successors):
    starts = [137, 500, 501, 1900, 2750]
    dataset = read(successors(ball(3000, resets=starts, timeouts=[999, 1999])))
    assert dataset.resets.tolist() == [0, *starts]
    assert breaks(dataset) == [start - 1 for start in starts] + [2999]
    assert dataset.episode_ends.tolist() == [1000, 2000, 3000]
    assert "5 resets have no flag, the first after row 136" in dataset.problems[0]


def test_a_flagged_reset_that_lands_nearby_is_a_reset_like_the_rest(read):
    ends = range(49, 2000, 50)
    arrays = unrecorded(ball(2000, resets=[end + 1 for end in ends if end != 999], timeouts=ends))
    arrays["observations"][1000:1050, :2] += 0.02
    assert breaks(read(arrays)) == list(ends)


def test_an_unflagged_reset_that_lands_on_course_is_found_by_the_time_limit(read):
    starts = range(50, 2000, 50)
    arrays = ball(2000, resets=[start for start in starts if start != 1000])
    assert read(without(arrays, "next_observations", "timeouts")).episode_ends.tolist() == [*starts, 2000]


def test_regular_kicks_are_no_time_limit(read):
    kicks = np.random.default_rng(0).normal(0, 1, (3000, 2)) * np.where(np.arange(3000) % 50, 0.02, 3)[:, None]
    velocity = kicks.cumsum(0)
    arrays = unrecorded(ball(3000)) | {"observations": np.c_[0.02 * velocity.cumsum(0), velocity]}
    assert read(arrays).resets.tolist() == [0]


def test_a_wrapping_angle_is_no_reset(read):
    speed = 4 + np.sin(np.arange(2000) / 37) + np.random.default_rng(0).normal(0, 0.1, 2000)
    angle = (0.02 * speed.cumsum() + np.pi) % (2 * np.pi) - np.pi
    assert read(unrecorded(ball(2000)) | {"observations": np.c_[angle, speed]}).resets.tolist() == [0]


def test_a_new_goal_breaks_a_run_so_that_windows_keep_it_constant(read):
    arrays = unrecorded(ball(1000, timeouts=range(99, 1000, 100)))
    arrays["observations"] = np.c_[arrays["observations"], np.arange(1000) // 100]
    assert breaks(read(arrays)) == list(range(99, 1000, 100))


def test_flags_are_resets_where_steps_say_nothing(read):
    noise = np.random.default_rng(0).normal(size=(1000, 3))
    dataset = read(unrecorded(ball(1000, timeouts=range(49, 1000, 50))) | {"observations": noise})
    assert breaks(dataset) == list(range(49, 1000, 50))


@pytest.mark.parametrize("flag", ["timeouts", "terminals"])
def test_the_repeated_row_after_a_flag_is_neither_a_transition_nor_a_reset(read, flag):
    ends = np.arange(99, 900, 100)
    arrays = unrecorded(ball(1000, **{flag: ends}))
    arrays["observations"][ends + 1] = arrays["observations"][ends]
    dataset = read(arrays)
    assert breaks(dataset) == sorted([*ends, *(ends + 1), 999])
    assert np.flatnonzero(~dataset.modelled).tolist() == list(ends + 1)
    assert dataset.resets.tolist() == [0]


def test_a_state_that_often_stands_still_is_no_repeated_row(read):
    arrays = unrecorded(ball(1000, timeouts=range(100, 1000, 100)))
    arrays["observations"] = arrays["observations"][:500].repeat(2, 0)
    assert read(arrays).modelled.all()


@SUCCESSORS
def test_a_run_of_terminals_is_one_arrival(read, successors):
    on_goal = [*range(150, 200), *range(320, 340), *range(360, 400)]
    arrays = ball(800, resets=[200, 400, 600], terminals=on_goal, timeouts=[199, 399, 599, 799])
    dataset = read(successors(arrays))
    assert np.flatnonzero(dataset.terminals & dataset.modelled).tolist() == [150, 320, 360]
    assert dataset.modelled[~dataset.terminals].all()
    assert dataset.resets.tolist() == [0, 200, 400, 600]
    assert breaks(dataset) == [*on_goal, 599, 799]


def test_repeated_observations_mark_unknown_successors_and_not_resets(read):
    arrays = ball(600, resets=[200, 450], timeouts=[99, 199, 299])
    unknown = [99, 199, 299, 449]
    arrays["next_observations"][unknown] = arrays["observations"][unknown]
    assert read(arrays).resets.tolist() == [0, 200, 450]


def test_block_edges_change_nothing(read, monkeypatch):
    monkeypatch.setattr(limits, "_BLOCK_VALUES", 40)
    arrays = ball(600, resets=[10, 201, 459], timeouts=[99, 200])
    assert read(arrays).resets.tolist() == read(unrecorded(arrays)).resets.tolist() == [0, 10, 201, 459]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("env_id", "limit"), [("Hopper-v4", 25), ("Ant-v4", 50), ("Pendulum-v1", 60)])
def test_simulated_contacts_and_resets_are_told_apart(read, env_id, limit):
    options = {"terminate_when_unhealthy": False} if env_id == "Ant-v4" else {}
    env = gymnasium.make(env_id, max_episode_steps=limit, **options)
    env.action_space.seed(0)
    state, steps = env.reset(seed=0)[0], []
    for _ in range(1500):
        action = env.action_space.sample()
        successor, reward, terminated, truncated, _ = env.step(action)
        steps.append((state, action, reward, terminated, truncated))
        state = env.reset()[0] if terminated or truncated else successor
    keys = "observations", "actions", "rewards", "terminals", "timeouts"
    arrays = dict(zip(keys, map(np.array, zip(*steps, strict=True)), strict=True))
    starts = [0, *(np.flatnonzero(arrays["terminals"][:-1] | arrays["timeouts"][:-1]) + 1)]
    assert read(arrays).resets.tolist() == starts
    assert read(without(arrays, "timeouts")).resets.tolist() == starts


def test_positions_that_outrun_their_clipped_velocities_are_no_resets(read):
    arrays = unrecorded(ball(3000, timeouts=[1499]))
    arrays["observations"][:, 0] += flags(3000, [*range(700, 706), *range(2100, 2108)]).cumsum()
    assert read(arrays).resets.tolist() == [0]
