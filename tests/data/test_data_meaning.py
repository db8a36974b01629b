"""Files whose keys mean something else than D4RL's."""

import numpy as np
import pytest
from data_samples import (
    assert_same_rows,
    back_to_back,
    ball,
    episodes,
    flags,
    flat_trips,
    late_trips,
    load,
    save,
    without,
)

from bgtool.data.dataset import Reading
from bgtool.data.read import fingerprint, original_rows, read_dataset
from bgtool.data.summary import summarise
from bgtool.data.write import write_copy, write_expanded

TRIPS = flat_trips()
LAST, AT_GOAL = TRIPS["timeouts"], TRIPS["rewards"] > 0
UNRECORDED = without(TRIPS, "next_observations")


def said(dataset, words):
    return any(words in note for note in dataset.notes)


def written(dataset, folder):
    """The arrays of an expansion, which must give the same dataset back."""
    write_expanded(folder / "out.hdf5", dataset, [episodes([5])], 5, {})
    assert fingerprint(original_rows(read_dataset(folder / "out.hdf5"))) == fingerprint(dataset)
    return load(folder / "out.hdf5")


@pytest.mark.parametrize("ends", ["terminals", "dones_float"])
def test_masks_give_the_terminals(ends, tmp_path):
    dataset = read_dataset(without(TRIPS, "terminals", "timeouts") | {ends: LAST * 1.0, "masks": 1.0 - AT_GOAL})
    assert_same_rows(dataset, read_dataset(TRIPS | {"terminals": AT_GOAL}))
    np.testing.assert_array_equal(written(dataset, tmp_path)["terminals"][:-5], AT_GOAL)


def test_masks_that_are_no_flags_are_only_kept():
    dataset = read_dataset(TRIPS | {"masks": np.full(len(LAST), 0.5)})
    assert not dataset.terminals.any() and dataset.info_keys == ("masks",)


def test_ogbenchs_compact_form():
    compact = {"terminals": LAST | np.roll(LAST, -1), "valids": 1.0 - LAST, "masks": np.ones(len(LAST))}
    assert_same_rows(read_dataset(without(UNRECORDED, "timeouts") | compact), read_dataset(UNRECORDED))


@pytest.mark.parametrize("key", ["terminals", "dones"])
def test_terminals_that_pile_up_at_one_length_are_timeouts(key):
    early, limit = [24, 99], [64, 139, 179, 219, 259]
    truth = ball(260, resets=[end + 1 for end in early + limit], terminals=early, timeouts=limit)
    dataset = read_dataset(without(truth, "terminals", "timeouts") | {key: flags(260, early + limit)})
    assert_same_rows(dataset, read_dataset(truth))
    assert said(dataset, "5 terminals come after exactly 40 steps")


def test_terminals_at_one_length_stand_if_they_are_paid_or_timeouts_are_stored():
    paid = read_dataset(without(TRIPS, "timeouts") | {"terminals": LAST, "rewards": LAST * 10.0})
    stored = read_dataset(TRIPS | {"terminals": LAST, "timeouts": LAST & False})
    assert paid.terminals.sum() == stored.terminals.sum() == 30
    assert "store them as 'timeouts'" in stored.problems[0]


@pytest.mark.parametrize("limit", [None, 40, 1000])
@pytest.mark.parametrize("timeouts", [{}, {"timeouts": LAST & False}])
def test_a_file_with_no_timeouts_gets_them(timeouts, limit, tmp_path):
    dataset = read_dataset(without(UNRECORDED, "timeouts") | timeouts, Reading(episode_limit=limit))
    assert_same_rows(dataset, read_dataset(UNRECORDED))
    assert not dataset.problems
    np.testing.assert_array_equal(written(dataset, tmp_path)["timeouts"][:-5], LAST)


def test_the_limit_cuts_an_unbroken_run_and_counts_from_each_terminal():
    arrays = without(ball(400, resets=[130], terminals=[129]), "timeouts", "next_observations")
    dataset = read_dataset(arrays, Reading(episode_limit=100))
    assert dataset.episode_ends.tolist() == [100, 130, 230, 330, 400] and dataset.resets.tolist() == [0, 130]
    assert read_dataset(TRIPS, Reading(episode_limit=7)).episode_lengths.tolist() == [40] * 30


@pytest.mark.parametrize("limit", [None, 40])
def test_transitions_with_each_last_row_dropped(limit):
    arrays = {key: values[~LAST] for key, values in without(TRIPS, "timeouts").items()}
    dataset = read_dataset(arrays, Reading(episode_limit=limit))
    assert dataset.episode_lengths.tolist() == [39] * 30 and not dataset.problems
    np.testing.assert_array_equal(dataset.next_observations, arrays["next_observations"])


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
@pytest.mark.parametrize("bounce", [0, 0.8])
def test_a_swinging_body_that_hits_a_wall_is_not_reset(order, bounce):
    """The spring explains the velocity's change as well as the velocity explains the position's."""
    random, states = np.random.default_rng(0), []
    actions = random.uniform(-1, 1, (6000, 1))
    for row, (action,) in enumerate(actions):
        if row % 600 == 0:
            position, velocity = random.uniform(-0.1, 0.1), 0.0
        states.append((position, velocity))
        velocity += 0.0005 * (action + np.sign(velocity)) - 0.005 * position
        position += velocity
        if position < -0.7:
            position, velocity = -0.7, -bounce * velocity
    states = np.array(states)
    assert np.count_nonzero(states[:, 0] == -0.7) > 20
    arrays = {"observations": states[:, order], "actions": actions, "rewards": states[:, 0]}
    dataset = read_dataset(arrays | {"timeouts": flags(6000, range(599, 6000, 600))})
    assert dataset.resets.tolist() == list(range(0, 6000, 600)) and not dataset.problems


def test_a_goal_that_is_redrawn_a_step_after_each_flag_stays_constant_in_every_window():
    arrays = without(ball(1000, timeouts=[*range(49, 1000, 50), 500]), "next_observations")
    goals = np.append([0, 0], arrays["timeouts"].cumsum()[:-2])
    dataset = read_dataset(arrays | {"observations": np.c_[arrays["observations"], goals]})
    assert not np.diff(goals)[dataset.continues[:-1]].any() and not dataset.problems
    assert np.flatnonzero(~dataset.modelled).tolist() == sorted([*range(50, 1000, 50), 501])
    assert dataset.resets.tolist() == [0]


@pytest.mark.parametrize("flag", ["terminals", "timeouts", None])
@pytest.mark.parametrize("episodes_on", [1, 7])
def test_successors_from_another_episode_are_unknown(flag, episodes_on, tmp_path):
    """The next episode's first state, or that of one which the file doesn't hold next."""
    successors = TRIPS["next_observations"].copy()
    successors[LAST] = np.roll(TRIPS["observations"][::40], -episodes_on, 0)
    ends = {"terminals": LAST & (flag == "terminals"), "timeouts": LAST & (flag == "timeouts")}
    dataset = read_dataset(TRIPS | ends | {"next_observations": successors})
    expected = np.where(LAST[:, None], TRIPS["observations"], TRIPS["next_observations"])
    np.testing.assert_array_equal(written(dataset, tmp_path)["next_observations"][:-5], expected)
    np.testing.assert_array_equal(dataset.continues, ~LAST)


def test_resets_after_terminals_are_found_among_true_successors():
    """As in `qlearning_dataset`, which shifts observations by a row and drops the rows that time out."""
    ends = np.flatnonzero(LAST)
    arrays = without(TRIPS, "timeouts") | {"next_observations": np.roll(TRIPS["observations"], -1, 0)}
    arrays |= {"terminals": flags(1200, ends[::2]), "rewards": flags(1200, ends[::2])}
    dataset = read_dataset({key: np.delete(values, ends[1::2], 0) for key, values in arrays.items()})
    assert dataset.episode_lengths.tolist() == [40, 39] * 15 and len(dataset.resets) == 30
    np.testing.assert_array_equal(dataset.next_observations[dataset.terminals], dataset.observations[dataset.terminals])


@pytest.mark.parametrize("padding", [0, 0.5])
@pytest.mark.parametrize("flagged", [True, False])
def test_late_actions_are_shifted_into_line(flagged, padding, tmp_path):
    arrays, step = back_to_back(late_trips()), np.tile(np.arange(41), 30)
    arrays["action"][step == 0] = padding
    arrays |= {"physics": arrays["observation"], "cost": arrays["reward"][:, 0]}
    dataset = read_dataset(arrays | ({"is_first": step == 0, "is_last": step == 40} if flagged else {}))
    assert_same_rows(dataset, read_dataset(TRIPS))
    assert said(dataset, "shifted into line") and not dataset.problems
    output = written(dataset, tmp_path)
    np.testing.assert_array_equal(output["physics"][:-5], TRIPS["observations"])
    np.testing.assert_array_equal(output["cost"][:-5], TRIPS["rewards"])


def test_a_late_terminal_moves_with_its_action():
    parts = [part | {"discount": np.arange(41) < 40 + number % 2} for number, part in enumerate(late_trips())]
    parts = [{key: values[number % 5 :] for key, values in part.items()} for number, part in enumerate(parts)]
    dataset = read_dataset(parts)
    assert dataset.episode_lengths.tolist() == [40, 39, 38, 37, 36] * 6
    assert dataset.terminals[dataset.episode_ends - 1][[2, 1, 4, 3]].tolist() == [True, False, True, False]


def test_a_doubt_about_alignment_names_the_flag_that_settles_it(tmp_path):
    arrays = UNRECORDED | {"actions": np.random.default_rng(0).uniform(-1, 1, (1200, 2)) * ~np.roll(LAST, 1)[:, None]}
    assert "--alignment late" in read_dataset(arrays).problems[0] and len(read_dataset(arrays)) == 1200
    late, aligned = (read_dataset(arrays, Reading(alignment)) for alignment in ("late", "aligned"))
    np.testing.assert_array_equal(late.actions, arrays["actions"][~np.roll(LAST, 1)].astype(np.float32))
    write_copy(tmp_path / "copy.hdf5", aligned)
    assert not late.problems and not aligned.problems and not read_dataset(tmp_path / "copy.hdf5").problems


def test_a_policy_that_reacts_to_noise_is_not_late():
    random, state, rows = np.random.default_rng(0), np.zeros(2), []
    for _ in range(3000):
        action = np.clip(-state + random.normal(0, 0.2, 2), -1, 1)
        rows.append((state, action))
        state = 0.9 * state + 0.05 * action + random.normal(0, 0.3, 2)
    states, actions = map(np.array, zip(*rows, strict=True))
    dataset = read_dataset({"obs": states, "act": actions, "rew": states[:, 0], "timeouts": flags(3000, [999, 1999])})
    assert len(dataset) == 3000 and not dataset.problems


@pytest.mark.parametrize("suffix", ["hdf5", "npz"])
def test_every_per_row_array_is_kept_under_its_own_key(suffix, tmp_path, capsys):
    extras = {"costs": np.arange(1200.0), "sim/qpos": np.ones((1200, 3, 3), np.int16)}
    arrays = TRIPS | extras | {"weights": np.ones(7), "pixels": np.zeros((1200, 4, 4, 3), np.uint8)}
    path = tmp_path / f"in.{suffix}"
    save(path, arrays) if suffix == "hdf5" else np.savez(path, **arrays)
    dataset = read_dataset(path)
    assert said(dataset, "left out of any output: weights") and said(dataset, "left out of any output: pixels")
    output = written(dataset, tmp_path)
    for key, values in extras.items():
        np.testing.assert_array_equal(output[key], np.r_[values, values[:5] * 0], strict=True)
    assert "on added rows: costs, sim/qpos" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("observations", 1e30, "row 123, column 0"),
        ("observations", -99999, "row 123, column 0"),
        ("actions", 1e6, "row 123, column 0"),
        ("rewards", 1e9, "row 123."),
    ],
)
def test_one_huge_value_is_a_problem_of_the_dataset(key, value, message):
    values = TRIPS[key].copy()
    values[123] = value
    dataset = read_dataset(TRIPS | {key: values})
    assert summarise(dataset)["problems"] == list(dataset.problems)
    assert dataset.problems[-1].startswith(f"{key.capitalize()} reach") and message in dataset.problems[-1]


def test_zero_rewards_are_a_problem_of_the_dataset():
    assert "Every reward is 0" in read_dataset(TRIPS | {"rewards": np.zeros(1200)}).problems[0]
