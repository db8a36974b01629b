"""Tell resets from ordinary steps by the statistics of a file's own observations.

Step i leads from row i to row i + 1. A collision changes velocities as abruptly as a reset does, but only a reset
moves positions further than the velocities explain. So each step is regressed on the state halfway through it, and
the columns that this predicts well (the positions, in whatever order they come) bear witness to resets. Under a
spring or gravity a velocity is predicted well too, but it gives itself away as the rate of a better predicted column.
"""

from dataclasses import dataclass

import numpy as np

from bgtool.data.limits import row_blocks

_SAMPLE_STEPS = 50_000
_SAMPLE_VALUES = 2_000_000
FEWEST_STEPS = 8
_MISMATCHED_PAIRS = 4_000
_SHORTEST_PERIOD, _LONGEST_PERIOD = 5, 5_000
_USUAL = 0.9  # The quantile that stands for a usual step. Unflagged resets must be rarer than its complement.
_JUMP_IN_USUAL_STEPS = 4.0
_JUMP_IN_DEVIATIONS = 0.05
_RATE_CORRELATION = 0.9
_NEIGHBOURS = (-3, -2, -1, 1, 2, 3)


@dataclass(frozen=True)
class _StepModel:
    centre: np.ndarray  # (S,)
    weights: np.ndarray  # (S, S): from the centred halfway state to the step
    drift: np.ndarray  # (S,)
    angles: np.ndarray  # columns that wrap around at 2π
    usual_change: np.ndarray  # (S,): 0 for a column that mostly stands still
    smallest_jump: np.ndarray  # (S,)
    positions: np.ndarray  # bool (S,): columns whose change the halfway state explains, and that are no rate

    def surprise(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The size of each column's unexplained change."""
        change = _change(before, after, self.angles)
        return np.abs(change - (before + change / 2 - self.centre) @ self.weights - self.drift)


def _change(before: np.ndarray, after: np.ndarray, angles: np.ndarray) -> np.ndarray:
    change = after - before
    change[:, angles] = (change[:, angles] + np.pi) % (2 * np.pi) - np.pi
    return change


def sample_steps(usable: np.ndarray, width: int, random: np.random.Generator, most: int = _SAMPLE_STEPS) -> np.ndarray:
    size = min(most, _SAMPLE_VALUES // width)
    sample = np.arange(len(usable)) if len(usable) <= size else np.sort(random.integers(len(usable), size=size))
    return sample[usable[sample]]


def find_jumps(
    observations: np.ndarray, terminals: np.ndarray, timeouts: np.ndarray, skip: np.ndarray, first_rules: bool = False
) -> np.ndarray:
    """Mark which of the N - 1 steps are resets. Steps in `skip` are known to be odd, and are left unmarked."""
    flagged = (terminals | timeouts)[:-1] & ~skip
    inner = ~flagged & ~skip
    random = np.random.default_rng(0)
    sample = sample_steps(inner, observations.shape[1], random)
    if len(sample) < FEWEST_STEPS:
        return flagged

    # Values near float32's limit overflow to an infinite surprise, which is the right answer.
    with np.errstate(over="ignore", invalid="ignore"):
        model = _fit(observations, sample, first_rules)
        in_terminal_run = terminals[:-1] & terminals[1:] & flagged
        jumps = _large_jumps(observations, inner | in_terminal_run, model, first_rules)
        if not first_rules:
            steps = np.flatnonzero(jumps & inner)
            jumps[steps] = ~_amid_violence(observations, steps, inner, model)
        judge = _Judge(observations, sample[~jumps[sample]], model, random)
        if not timeouts[:-1].any():
            jumps |= judge.time_limit_resets(flagged) & inner
        # Terminals in a row are steps like any other, spent on a goal, unless most look like one-row episodes.
        unheard_of = judge.unheard_of(np.flatnonzero(in_terminal_run))
        if 2 * unheard_of.sum() > len(unheard_of):
            jumps[in_terminal_run] = True
        for kind in (terminals[:-1] & ~terminals[1:], timeouts[:-1]):
            steps = np.flatnonzero(kind & flagged)
            jumps[steps] = judge.unheard_of(steps) if judge.some_run_on(steps) else True
    return jumps


def impossible_steps(
    observations: np.ndarray, ordinary: np.ndarray, rows: np.ndarray, successors: np.ndarray
) -> np.ndarray:
    """Whether the step from each of `rows` to its successor goes well beyond those marked as `ordinary`."""
    random = np.random.default_rng(0)
    sample = sample_steps(ordinary, observations.shape[1], random, _SAMPLE_STEPS // 5)
    if len(sample) < FEWEST_STEPS:
        return np.zeros(len(rows), bool)
    with np.errstate(over="ignore", invalid="ignore"):
        model = _fit(observations, sample, False)
        # A column that stands still, such as a goal or a flag of success, may well change on a last step.
        surprise = model.surprise(observations[rows], successors) * (model.usual_change > 0)
        return _Judge(observations, sample, model, random).is_beyond(surprise)


def _fit(observations: np.ndarray, sample: np.ndarray, first_rules: bool) -> _StepModel:
    before, after = observations[sample].astype(np.float64), observations[sample + 1].astype(np.float64)
    width = before.shape[1]
    low, high, deviation = before.min(0), before.max(0), before.std(0)
    full_turn = (high - low > 6.0) & (high - low < 2 * np.pi + 1e-3) & ((abs(low + np.pi) < 0.2) | (abs(low) < 0.2))
    angles = np.flatnonzero(full_turn)
    change = _change(before, after, angles)
    usual = np.quantile(np.abs(change), _USUAL, axis=0)
    smallest_jump = np.maximum(_JUMP_IN_USUAL_STEPS * usual, _JUMP_IN_DEVIATIONS * deviation)

    centre, weights, drift, positions = before.mean(0), np.zeros((width, width)), np.zeros(width), np.zeros(width, bool)
    calm = (np.abs(change) <= smallest_jump)[:, usual > 0].all(1)
    if calm.sum() >= 10 * width:
        halfway, change = (before + change / 2)[calm], change[calm]
        centre, drift, scale = halfway.mean(0), change.mean(0), np.where(deviation > 0, deviation, 1)
        inputs = (halfway - centre) / scale
        weights = np.linalg.solve(inputs.T @ inputs + 1e-4 * len(inputs) * np.eye(width), inputs.T @ (change - drift))
        unexplained = (change - drift - inputs @ weights).var(0)
        positions = (usual > 0) & (unexplained < 0.5 * change.var(0))
        weights, drift = weights / scale[:, None] * positions, drift * positions
        if not first_rules:
            positions &= ~_rates(inputs, change, unexplained, positions)
    return _StepModel(centre, weights, drift, angles, usual, smallest_jump, positions)


def _rates(states: np.ndarray, change: np.ndarray, unexplained: np.ndarray, explained: np.ndarray) -> np.ndarray:
    """The columns whose value follows the change of a column that is explained better than they are."""
    share = np.where(explained, unexplained / np.where(explained, change.var(0), 1), np.inf)
    covariance = states.T @ (change - change.mean(0)) / len(states)
    follows = np.abs(covariance) > _RATE_CORRELATION * np.outer(states.std(0), change.std(0))
    return (follows & (share < share[:, None])).any(1)


def _large_jumps(observations: np.ndarray, inner: np.ndarray, model: _StepModel, first_rules: bool) -> np.ndarray:
    """Which of the steps in `inner` are resets by their size alone."""
    limit, witnesses, quorum = model.smallest_jump, model.positions, 1
    if not witnesses.any():  # Then one column's jump may be a collision or a sensor, and several must agree.
        witnesses = model.usual_change > 0
        quorum = max(1, min(2, count := int(witnesses.sum())), count // 8)
    screen = np.where(witnesses, limit / 2, np.inf).astype(np.float32)
    found, beyond, far_beyond = [], [], []
    near_misses = np.zeros(len(limit), np.int64)
    for rows in row_blocks((len(inner), len(limit))):
        changes: np.ndarray = observations[1:][rows] - observations[rows]
        large = np.abs(changes) > screen
        steps = np.unique(np.flatnonzero(large) // len(limit)) + rows.start
        steps = steps[inner[steps]]
        surprise = model.surprise(observations[steps], observations[steps + 1])
        over = (surprise > limit) & witnesses
        near_misses += ((surprise > limit / 2) & ~over)[~over.any(1)].sum(0)
        found.append(steps[over.any(1)])
        beyond.append(over[over.any(1)])
        far_beyond.append(((surprise / 2 > limit) & witnesses)[over.any(1)].sum(1) >= quorum)
    steps, over, far = map(np.concatenate, (found, beyond, far_beyond))
    # Resets stand apart from a column's other steps, whereas impacts come in all sizes, and more often small.
    stands_apart = near_misses <= over.sum(0) / 3
    jumps = np.zeros(len(inner), bool)
    jumps[steps[over[:, stands_apart].sum(1) >= quorum]] = True
    # Jumps of several columns at once may stand apart although no column's own do.
    if not first_rules and quorum > 1 and np.count_nonzero((over.sum(1) >= quorum) & ~far) <= far.sum() / 3:
        jumps[steps[far]] = True
    return jumps


def _amid_violence(observations: np.ndarray, steps: np.ndarray, inner: np.ndarray, model: _StepModel) -> np.ndarray:
    """Whether positions stray nearly as far on two steps near each of these, as in a fall. A reset takes one step."""

    def stray(rows: np.ndarray) -> np.ndarray:
        surprise = model.surprise(observations[rows], observations[rows + 1])[:, model.positions]
        return (surprise / model.smallest_jump[model.positions]).max(1, initial=0)

    bar, violent = stray(steps) / 4, np.zeros(len(steps), int)
    for offset in _NEIGHBOURS:
        near = (steps + offset).clip(0, len(inner) - 1)
        violent += (stray(near) > np.maximum(bar, 1 / 3)) & inner[near] & (near == steps + offset)
    return violent >= 2


class _Judge:
    """Compares steps that may be resets with a sample of steps that are not."""

    def __init__(self, observations: np.ndarray, sample: np.ndarray, model: _StepModel, random: np.random.Generator):
        self.observations, self.model, self.random = observations, model, random
        surprise = self._surprise(sample, sample + 1)
        rounding = 1e-6 * np.abs(observations[sample]).max(0) + 1e-30
        self.ceiling = 1.5 * surprise.max(0) + rounding
        # A collision may be harder than any in the sample, but it leaves positions within a usual step of their course.
        free = (model.usual_change > 0) & ~model.positions & model.positions.any()
        self.collision_ceiling = np.where(free, np.inf, model.usual_change + rounding)
        self.scale = np.quantile(surprise, 0.99, axis=0) + rounding
        self.usual_score = np.quantile((surprise / self.scale).max(1), _USUAL)

    def _surprise(self, rows: np.ndarray, successors: np.ndarray) -> np.ndarray:
        return self.model.surprise(self.observations[rows], self.observations[successors])

    def _looks_usual(self, rows: np.ndarray, successors: np.ndarray) -> np.ndarray:
        return (self._surprise(rows, successors) / self.scale).max(1) <= self.usual_score

    def unheard_of(self, steps: np.ndarray) -> np.ndarray:
        """Whether each step surprises, in some column, well beyond every sampled step and any collision."""
        result = np.zeros(len(steps), bool)
        for block in row_blocks((len(steps), len(self.scale))):
            result[block] = self.is_beyond(self._surprise(steps[block], steps[block] + 1))
        return result

    def is_beyond(self, surprise: np.ndarray) -> np.ndarray:
        return ~((surprise <= self.ceiling).all(1) | (surprise <= self.collision_ceiling).all(1))

    def some_run_on(self, steps: np.ndarray) -> bool:
        """Whether these steps look usual more often than chance has it.

        A reset can land near the last state, but no more often than near the last state of another episode.
        """
        if not len(steps):
            return False
        if len(steps) > _MISMATCHED_PAIRS:
            steps = self.random.choice(steps, _MISMATCHED_PAIRS, replace=False)
        by_chance = self._looks_usual(*self._mismatched(steps)).mean() * len(steps)
        return bool(
            self._looks_usual(steps, steps + 1).sum() > max(2 * by_chance, by_chance + 4 * by_chance**0.5 + 0.5)
        )

    def time_limit_resets(self, flagged: np.ndarray) -> np.ndarray:
        """Resets that come a fixed number of steps after each start, which shows even those that land nearby."""
        steps = np.arange(len(flagged))
        age = steps + 1 - np.maximum.accumulate(np.where(np.append(False, flagged[:-1]), steps, 0))
        # The start of the file is enough to find the period.
        early = np.flatnonzero(~flagged[: _SAMPLE_VALUES // len(self.scale)])
        total = np.bincount(age[early])
        unusual = np.bincount(age[early], ~self._looks_usual(early, early + 1))
        for period in range(_SHORTEST_PERIOD, min(_LONGEST_PERIOD, len(total) // 2) + 1):
            # The first multiple is left out: episodes that start alike may all meet one obstacle at one age.
            count = total[2 * period :: period].sum()
            if count >= 2 * FEWEST_STEPS and unusual[2 * period :: period].sum() >= 0.8 * count:
                due = early[age[early] % period == 0]
                # After a reset, no column is nearer to the last state than to another episode's.
                own, others = self._surprise(due, due + 1), self._surprise(*self._mismatched(due))
                if (np.median(own, axis=0) >= 0.5 * np.median(others, axis=0)).all():
                    return age % period == 0
        return np.zeros(len(flagged), bool)

    def _mismatched(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pair these steps' first rows with rows that did not follow them."""
        first = self.random.integers(len(steps), size=_MISMATCHED_PAIRS)
        if len(steps) < FEWEST_STEPS:
            return steps[first], self.random.integers(len(self.observations), size=len(first))
        return steps[first], steps[(first + self.random.integers(1, len(steps), size=len(first))) % len(steps)] + 1
