"""A link tests few candidates, and chooses the one that testing them all would."""

from types import SimpleNamespace

import pytest
import torch

from bgtool.branches import link
from bgtool.branches.calibration import Calibration
from bgtool.branches.candidates import Branches
from bgtool.branches.filter import Candidates, filter_branches
from bgtool.branches.gates import TrustGate
from bgtool.config import resolve
from bgtool.models.steps import Steps
from bgtool.randomness import normal

SEGMENTS, COUNT, HORIZON, GAMMA = 200, 12, 3, 0.9


def fussy(branches):
    first = branches.steps.states[:, :, 0]
    return first[..., 0] > 0.5, first[..., 1].relu()


fussy.name = "off_support"


def disagreement(steps, next_states):
    return (next_states - steps.states)[..., 0].abs()


def left_blank(branches, rank):
    """The same candidates, which appear only when they are asked for. Their rank hides which are not finite."""
    blanks = [torch.zeros_like(part) for part in (*branches.steps, branches.next_states)]

    def fill(rows, columns):
        for blank, part in zip(blanks, (*branches.steps, branches.next_states), strict=True):
            assert not blank[rows, columns].any()
            blank[rows, columns] = part[rows, columns]
        return rank[rows, columns].isfinite()

    return Branches(Steps(*blanks[:-1]), blanks[-1], disagreement, fill), rank.nan_to_num(9, 9)


@pytest.mark.parametrize("device", link.ROUNDS)
@pytest.mark.parametrize("blank", [False, True])
def test_the_best_passing_candidate_is_chosen(device, blank, monkeypatch):
    table = link.FILLING_ROUNDS if blank else link.ROUNDS
    monkeypatch.setitem(table, "cpu", rounds := table[device])
    torch.manual_seed(0)
    states, next_states = torch.randn(2, SEGMENTS, COUNT, HORIZON, 2)
    steps = Steps(states, states, 0.3 * torch.randn(states.shape[:-1]), torch.rand(states.shape[:-1]) < 0.1)
    branches, rank = Branches(steps, next_states, disagreement), torch.randn(SEGMENTS, COUNT)
    rank[::7, 3], rank[5] = torch.nan, torch.inf
    segment, keys, wandering = steps.at(slice(None), 0), torch.arange(SEGMENTS), torch.rand(SEGMENTS) < 0.3
    value = SimpleNamespace(q=lambda steps, next_states, gamma: steps.rewards + 0.3 * next_states[..., 1])
    config, trust = resolve({"preset": "small"}).branches, TrustGate(2.0)
    proposed = left_blank(branches, rank) if blank else (branches, rank)
    linker = link.Linker(
        lambda *_: proposed, [fussy, trust], filter_branches, value, Calibration(GAMMA, 10), config, HORIZON
    )
    made, tally = linker.link(segment, states[:, 0, 0], keys, wandering)

    failed, penalty = fussy(branches)
    standing = rank.isfinite() & ~failed & ~trust(branches)[0]
    final = torch.where(wandering[:, None], normal(~keys, COUNT), rank - penalty).masked_fill(~standing, -torch.inf)
    last, q_values = segment.at(slice(None), -1), value.q(steps, next_states, GAMMA)
    everything = Candidates(
        value.q(last, states[:, 0, 0], GAMMA), last.rewards, steps.rewards, q_values, steps.terminals, final
    )
    errors, best = filter_branches(everything, GAMMA, config.delta)
    found = best >= 0
    assert torch.equal(made.found, found) and 0.5 < found.float().mean() < 0.99
    assert torch.equal(made.branch.next_states[found], next_states[found, best[found]])
    assert torch.equal(made.branch.doubts[found], branches.doubts[found, best[found]])
    torch.testing.assert_close(made.error[found], errors[found, best[found]])
    least = errors.abs().masked_fill(~standing, torch.inf).amin(-1)
    torch.testing.assert_close(made.least_error[~found], least[~found])
    assert tally["accepted"] >= found.sum()
    assert tally["not_finite"] >= COUNT
    assert (
        tally["candidates"] < (0.8 if blank else 0.6) * rank.numel() if rounds else tally["candidates"] == rank.numel()
    )
