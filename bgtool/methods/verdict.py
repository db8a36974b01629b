"""Whether chains should be added to a dataset, from the data and the models alone."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from bgtool import console
from bgtool.branches.calibration import Calibration
from bgtool.methods import constants


class Verdict(NamedTuple):
    verdict: Literal["use", "skip"]
    reasons: list[str]

    def show(self) -> None:
        say = console.note if self.verdict == "use" else console.warn
        say("\n  ".join([f"Verdict: {self.verdict}.", *self.reasons]))


def judge(found: Calibration, sparse: bool = False) -> Verdict:
    """`sparse` says that rewards take few values."""
    if faults := list(_faults(found, sparse)):
        return Verdict("skip", faults)
    is_clear = found.gain > constants.CLEAR_GAIN * found.gain_error
    caveat = "A trained policy may do less well." if is_clear else "It is no clear gain, but may be easier to copy."
    reasons = [
        f"{_comparison(found)} {caveat}",
        f"On held-out rows the median step errs by {found.held_out_error:.1%} of a typical one.",
    ]
    if found.disputed_steps > constants.NOTABLE_DISPUTES:
        reasons.append(
            f"The two world models differ by over a fifth of a typical step on {found.disputed_steps:.0%} of the "
            "trial's steps, and more may be false. Such rows can teach a policy, but don't fit dynamics to them."
        )
    return Verdict("use", reasons)


def _matches_recordings(found: Calibration, sparse: bool) -> bool:
    """A DT copies one steady policy better than it does recordings, so chains help even if they earn no more."""
    tolerated = constants.TOLERATED_LOSS * abs(found.earned) * (sparse or found.recorded_rows < constants.FEW_ROWS)
    differs = (found.gain, found.gain_error) != (0, 0)
    return differs and found.gain + constants.CLEAR_GAIN * found.gain_error + tolerated > 0


def _faults(found: Calibration, sparse: bool) -> Iterator[str]:
    if found.held_out_error > constants.WORST_ERROR:
        yield (
            f"The physics was not learned: on held-out rows the median step errs by {found.held_out_error:.0%} of a "
            "typical one. More data would help, or any part of the state that the observations leave out."
        )
    if found.wrong_rewards > constants.MOST_WRONG_REWARDS:
        yield (
            f"The rewards were not learned: {found.wrong_rewards:.0%} of held-out rows get a wrong one, and chains "
            "would seek those errors out. More data would help, or the reward function itself, with --reward."
        )
    if found.trust < constants.FEWEST_SURVIVORS:
        yield (
            f"Only {found.trust:.0%} of the trial chains reached an episode's end. The others left the recorded states "
            "or came to where the world models disagree. Data that covers more of the task would help."
        )
    elif not _matches_recordings(found, sparse):
        yield f"Nothing to gain here. {_comparison(found)} More varied data would give them more to combine."
    elif found.held_out_error <= constants.WORST_ERROR and _lead_is_within_error(found):
        yield (
            "No gain that can be trusted. In the world model, trial chains earn "
            f"{_rounded(found.earned, 3)}, which is {_with_error(found.lead, found.lead_error)} against a plain copy "
            f"of the recorded actions, and its steps err by {found.held_out_error:.1%}. A plain DT is such a copy, and "
            "added rows could spoil it. More varied data might help."
        )


def _lead_is_within_error(found: Calibration) -> bool:
    """Chains seek out the world model's errors, and one that has seen few failures foresees few."""
    compared, best_lead = (found.lead, found.lead_error) != (0, 0), found.lead + constants.CLEAR_GAIN * found.lead_error
    return compared and best_lead < constants.LEAD_PER_ERROR * found.held_out_error * abs(found.earned)


def _comparison(found: Calibration) -> str:
    earned, gain = _rounded(found.earned, 3), _with_error(found.gain, found.gain_error)
    weaker = "weaker half of the " * (found.recorded_rows < constants.FEW_ROWS)
    return (
        f"In the world model, trial chains earn {earned}. That is {gain} against the {weaker}recordings "
        "from the same starts."
    )


def _with_error(value: float, error: float) -> str:
    return f"{_rounded(value, 2, signed=True)} ± {_rounded(error, 1)}"


def _rounded(value: float, digits: int, signed: bool = False) -> str:
    return np.format_float_positional(value, digits, fractional=False, trim="-", sign=signed)
