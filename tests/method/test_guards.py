"""Toy problems that one part of the method must solve. Each test also takes that part out, and sees it go wrong."""

import numpy as np
from data_samples import load
from toys import added_episodes

import bgtool
from bgtool.config import merged
from bgtool.training import places

BRIEF = {
    "preset": "smoke",
    "value": {"steps": 300, "batch": 256, "scouts": 300, "scout_length": 20, "refit_steps": 300, "refits": 0},
    "denoiser": {"steps": 100, "batch": 64},
    "world": {"steps": 300, "batch": 256, "learning_rate": 0.01},
    "branches": {"gated": True, "keep_steps": 5, "variants": 16, "anchors": 20_000, "spread": 1.4, "delta": np.inf},
}


def walks(start, step, act, outcome, allowed=lambda state: True, episodes=400, limit=40):
    """Recordings of `act`, which are cut off before a state that is not `allowed`."""
    random, rows = np.random.default_rng(0), []
    for _ in range(episodes):
        state = start(random)
        drift = random.normal(0, 0.5, len(state))
        for time in range(limit):
            action = act(random, drift)
            following = step(state, action)
            reward, ends = outcome(following)
            cut = not ends and (time == limit - 1 or not allowed(following))
            rows.append((state, action, following, float(reward), ends, cut))
            state = following
            if ends or cut:
                break
    keys = "observations", "actions", "next_observations", "rewards", "terminals", "timeouts"
    return dict(zip(keys, map(np.array, zip(*rows, strict=True)), strict=True))


def glide(state, action):
    return state + 0.05 * action


def wander(random, drift):
    return np.clip(drift + random.normal(0, 0.5, len(drift)), -1, 1)


def generated(arrays, **branches):
    bgtool.expand(out="out.hdf5", rows=2000, config={"branches": branches}, force=True)
    written = load("out.hdf5")
    return {key: column[written["infos/synthetic"]] for key, column in written.items()}


def test_chains_stay_out_of_a_wall_that_no_recording_touches(folder):
    def is_free(state):
        return np.abs(state).max() < 1 and (abs(state[0]) > 0.15 or state[1] > 0.6)

    def start(random):
        return next(filter(is_free, random.uniform(-1, 1, (50, 2))))

    arrays = walks(start, glide, wander, lambda state: (state[0], False), is_free, episodes=800)
    bgtool.fit(arrays, config=BRIEF)

    def crossings(support):
        rows = generated(arrays, support=support)
        before, after = rows["observations"], rows["next_observations"]
        return np.sum((before[:, 0] < 0) & (after[:, 0] >= 0) & (after[:, 1] < 0.5))

    assert crossings(support=True) == 0
    assert crossings(support=False) >= 3


def test_chains_keep_to_the_actions_whose_effect_the_data_shows(folder):
    """A wheel slips at actions above 1, which hardly any row has. The first world model takes them for faster."""

    def slip(state, action):
        return state + 0.05 * np.where(action > 1, 1 - 2 * (action - 1), action)

    def cautious(random, drift):
        return random.uniform(1, 2, 1) if random.random() < 0.003 else wander(random, drift)

    arrays = walks(lambda random: random.uniform(-1, 1, 1), slip, cautious, lambda state: (state[0], False))
    bgtool.fit(arrays, config=merged(BRIEF, {"world": {"learning_rate": 0.003}, "branches": {"support": False}}))

    def false_steps(**branches):
        rows = generated(arrays, **branches)
        return np.mean(np.abs(slip(rows["observations"], rows["actions"]) - rows["next_observations"]) > 0.01)

    assert false_steps() < 0.02
    assert false_steps(trust=1e9) > 0.2


def test_refitting_joins_two_halves_that_no_recording_joins(folder, monkeypatch):
    """The left half ends in a small prize, and the right half in a large one. No recording crosses the middle."""
    monkeypatch.setattr(places, "STEADY_SHARE", 2)  # A table of places would join them too.

    def prize(state):
        return (state[0] > 1) + 0.3 * (state[0] < -1), abs(state[0]) > 1

    halves = [
        walks(lambda random, s=side: s * random.uniform(0, 1, 1), glide, wander, prize, lambda x, s=side: s * x[0] > 0)
        for side in (-1, 1)
    ]
    arrays = {key: np.concatenate([half[key] for half in halves]) for key in halves[0]}

    def joined(refits):
        bgtool.fit(arrays, episode_limit=200, config=merged(BRIEF, {"value": {"refits": refits}}))
        bgtool.expand(out="out.hdf5", rows=4000, config={"branches": {"openings": 0}}, force=True)
        episodes = added_episodes("out.hdf5", len(arrays["rewards"]))
        return np.mean([each["rewards"].sum() == 1 for each in episodes if -0.8 < each["observations"][0, 0] < -0.5])

    assert joined(refits=2) > 0.8
    assert joined(refits=0) < 0.2


def test_chains_are_skipped_where_a_copy_without_the_noise_earns_more(folder):
    """Every action costs, and the recordings only add noise to the best one. So do chains that aren't ranked."""
    arrays = walks(
        lambda random: random.uniform(-1, 1, 1), glide, lambda random, _: random.normal(0, 0.5, 1), lambda _: (0, False)
    )
    arrays["rewards"] = -(arrays["actions"][:, 0] ** 2)
    fitted = bgtool.fit(arrays, config=merged(BRIEF, {"branches": {"variants": 2, "spread": 0.1}}))
    assert fitted["gain"] > 0
    assert fitted["verdict"] == "skip" and "plain copy" in fitted["reasons"][0]


def test_a_wider_unit_drops_fewer_chains_where_every_recording_is_good(folder, monkeypatch):
    def steady(random, drift):
        return np.clip(0.7 + random.normal(0, 0.15, 1), -1, 1)

    arrays = walks(lambda random: random.uniform(-1, 0, 1), glide, steady, lambda state: (state[0], False))

    def dropped_share():
        bgtool.fit(arrays, "run", config=merged(BRIEF, {"branches": {"delta": 0.5, "unique_rows": 4000}}), force=True)
        record = bgtool.expand("run", "out.hdf5", rows=4000, force=True)
        return record["dropped_chains"] / record["chains"]

    widened = dropped_share()
    monkeypatch.setattr("bgtool.methods.diffusion.constants.MOST_FILTERED", 1)
    assert widened < dropped_share() - 0.05
