from dataclasses import replace

import pytest

from bgtool.branches.calibration import Calibration
from bgtool.methods.verdict import judge

SOUND = Calibration(0.99, 400, recorded_rows=10**6, held_out_error=0.01, earned=100, gain=30, gain_error=2)


@pytest.mark.parametrize(
    ("changes", "verdict", "said"),
    [
        ({}, "use", "+30 ± 2"),
        ({"disputed_steps": 0.3}, "use", "30% of the trial's steps"),
        ({"held_out_error": 0.5}, "skip", "physics was not learned"),
        ({"wrong_rewards": 0.2}, "skip", "--reward"),
        ({"trust": 0.1}, "skip", "Only 10%"),
        ({"lead": -2, "lead_error": 0.3, "held_out_error": 0}, "skip", "-2 ± 0.3 against a plain copy"),
        ({"lead": -2, "lead_error": 3, "held_out_error": 0}, "use", "+30 ± 2"),
        ({"lead": 3, "lead_error": 0.5}, "skip", "+3 ± 0.5 against a plain copy"),
        ({"lead": 5, "lead_error": 0.5}, "use", "+30 ± 2"),
        ({"lead": 18, "lead_error": 3, "held_out_error": 0.1}, "skip", "err by 10.0%"),
        ({"lead": 60, "lead_error": 3, "held_out_error": 0.1}, "use", "+30 ± 2"),
        ({"held_out_error": 0.1}, "use", "+30 ± 2"),
        ({"gain": 1}, "use", "no clear gain"),
        ({"gain": -8}, "skip", "Nothing to gain"),
        ({"gain": -8, "recorded_rows": 9000}, "use", "the weaker half"),
        ({"gain": -30, "recorded_rows": 9000}, "skip", "Nothing to gain"),
        ({"gain": 0, "gain_error": 0, "recorded_rows": 9000}, "skip", "Nothing to gain"),
    ],
)
def test_each_finding_has_its_verdict_and_its_sentence(changes, verdict, said):
    found = judge(replace(SOUND, **changes))
    assert found.verdict == verdict
    assert said in " ".join(found.reasons)


def test_physics_that_was_not_learned_is_the_only_reason_where_it_also_hides_the_lead():
    (reason,) = judge(replace(SOUND, held_out_error=0.5, lead=18, lead_error=3)).reasons
    assert "physics was not learned" in reason


def test_where_only_arriving_is_paid_chains_may_arrive_a_little_less_often():
    assert [judge(replace(SOUND, gain=gain), sparse=True).verdict for gain in (-8, -30)] == ["use", "skip"]
