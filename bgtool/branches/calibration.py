"""What `fit` measures on recorded rows, and on trial chains, in order to judge generated ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    gamma: float
    episode_limit: int
    recorded_rows: int = 0
    delta_unit: float = 1.0  # in reward units: the usual size of Eq. 12's error
    support_radius: float = 0.0
    slow_radius: float = 0.0  # the same for the slow columns alone
    held_out_error: float = 0.0  # the median step error of the world model, or without one of the denoiser
    held_out_doubt: float = 0.0  # the two world models' mean disagreement over a held-out branch
    wrong_rewards: float = 0.0  # the share of held-out rows whose reward the world models get wrong
    chain_doubt: float = 0.0  # their median disagreement on chains made with `spread`
    actor_doubt: float = 0.0  # a high quantile of it on an actor's chains
    spread: float = 0.0  # of the variants' shifts, in deviations of the actions
    tracked: bool = False  # whether an actor practised keeping to the best episodes' states
    # Of the trial chains, which run through every test to the episode's end:
    trust: float = 1.0  # the share that got there
    reach: int = 0  # the steps that most of them got
    disputed_steps: float = 0.0  # the share of their steps on which the world models differ by a false step
    earned: float = 0.0  # the mean of their returns
    gain: float = 0.0  # that, less the recordings' from the same starts
    gain_error: float = 0.0  # its standard error
    lead: float = 0.0  # what they earn beyond a plain copy of the recordings, where one was tried
    lead_error: float = 0.0
