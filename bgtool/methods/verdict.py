"""Whether chains should be added to a dataset, from the data and the models alone."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from bgtool import console
from bgtool.branches.calibration import Calibration
from bgtool.methods import constants


class Verdict(NamedTuple):
    verdict: Literal["use", "skip"]
    reasons: list[str]

    def show(self) -> None:
        say = console.note if self.verdict == "use" else console.warn
        say("\n  ".join([f"Verdict: {self.verdict}.", *self.reasons]))


def judge(found: Calibration) -> Verdict:
    if faults := list(_faults(found)):
        return Verdict("skip", faults)
    reasons = [
        f"{_comparison(found)} A trained policy may do less well."
        if _beats_recordings(found)
        else f"{_comparison(found)} That is no clear gain, but {found.recorded_rows:,} rows are too few for a DT.",
        f"On held-out rows the median step errs by {found.held_out_error:.1%} of a typical one.",
    ]
    if found.disputed_steps > constants.NOTABLE_DISPUTES:
        reasons.append(
            f"The two world models differ by over a fifth of a typical step on {found.disputed_steps:.0%} of the "
            "trial's steps, and more may be false. Such rows can teach a policy, but don't fit dynamics to them."
        )
    return Verdict("use", reasons)


def _beats_recordings(found: Calibration) -> bool:
    return found.gain > constants.CLEAR_GAIN * found.gain_error


def _adds_examples(found: Calibration) -> bool:
    """A DT can't copy a few recordings well, so there chains help even if they are no better."""
    about_as_good = found.gain + constants.CLEAR_GAIN * found.gain_error >= -constants.TOLERATED_LOSS * abs(
        found.earned
    )
    return about_as_good and found.recorded_rows < constants.FEW_ROWS


def _faults(found: Calibration) -> Iterator[str]:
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
    elif not (_beats_recordings(found) or _adds_examples(found)):
        yield f"Nothing to gain here. {_comparison(found)} More varied data would give them more to combine."


def _comparison(found: Calibration) -> str:
    return (
        f"In the world model, trial chains earn {found.earned:.4g}: {found.gain:+.3g} ± {found.gain_error:.2g} "
        "against the recordings from the same starts."
    )
