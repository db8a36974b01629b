"""Retries, backing up and terminals, with a scripted link in place of the models."""

from collections import Counter
from types import SimpleNamespace

import numpy as np
import torch

from bgtool.branches.candidates import Branches
from bgtool.branches.chain import grow_chains
from bgtool.branches.link import Link
from bgtool.config import resolve
from bgtool.expansion import tails
from bgtool.expansion.assembly import assemble
from bgtool.models.steps import Steps

HISTORY, HORIZON, REJECTED = 3, 10, -99.0


def grow(passes, length=40, terminal_at=-1):
    """One chain whose state counts its steps. `passes(state, call)` says whether a link has a candidate."""
    asked = []

    def link(segment, state, keys, wandering):
        assert segment.states[0, -1, 0] + 1 == state[0, 0]
        asked.append(int(state))
        found = passes(int(state), len(asked))
        states = state[:, None] + torch.arange(HORIZON)[:, None]
        rewards = torch.full((1, HORIZON), 1.0 if found else REJECTED)
        branch = Branches(Steps(states, states, rewards, states[..., 0] == terminal_at), states + 1, rewards * 0)
        return Link(branch, torch.tensor([found]), torch.tensor([0.25]), torch.tensor([0.75])), Counter()

    linker = SimpleNamespace(config=resolve({"preset": "small"}).branches, keep=5, link=link)
    past = torch.arange(-HISTORY, 0.0).view(1, -1, 1)
    segment = Steps(past, past, torch.zeros(1, HISTORY), torch.zeros(1, HISTORY, dtype=torch.bool))
    chains, tally = grow_chains(linker, segment, torch.zeros(1, 1), torch.tensor([0]), length)
    return chains, tally, asked


def episode(chains, prefix=0):
    return assemble(chains, HISTORY, prefix, torch.tensor([100]))


def with_tail(written):
    return tails.by_recorded_ratio(written, lambda states: 5 * states[:, 0], np.array([0, 200]), torch.tensor([50.0]))


def test_a_failed_link_is_drawn_again_and_never_written():
    chains, _, asked = grow(lambda state, call: call not in (2, 3), length=13)
    assert asked == [0, 5, 5, 5, 10]
    written = episode(chains)
    assert written.observations[:, 0].tolist() == list(range(13))
    assert (written.rewards == 1).all()
    assert written.timeouts.tolist() == [False] * 12 + [True]


def test_a_chain_backs_up_before_it_is_dropped():
    chains, tally, asked = grow(lambda state, call: state != 20 or call > 9)
    assert asked[:9] == [0, 5, 10, 15, 20, 20, 20, 20, 10]
    assert (tally["backups"], chains.lengths.item()) == (1, 40)


def test_a_chain_that_cannot_go_on_is_dropped():
    chains, tally, _ = grow(lambda state, call: state != 20)
    assert (tally["dropped_chains"], len(episode(chains, prefix=2))) == (1, 0)
    assert chains.blocked_error.item() == 0.75


def test_a_chain_that_is_stuck_near_its_start_is_dropped_sooner():
    backups = [grow(lambda state, call, at=at: state != at, length=400)[1]["backups"] for at in (10, 40)]
    assert backups == [3, 5]


def test_a_terminal_cuts_the_chain_and_takes_no_tail():
    written = with_tail(episode(grow(lambda state, call: True, terminal_at=7)[0]))
    assert written.terminals.tolist() == [False] * 7 + [True]
    assert not written.timeouts.any()
    assert written.rewards.sum() == 8


def test_the_segment_is_joined_to_its_branch_and_the_tail_goes_last():
    written = with_tail(episode(grow(lambda state, call: True, length=5)[0], prefix=2))
    assert written.rewards.tolist() == [0, 0, 1, 1, 1, 1, 51]
    assert written.synthetic.tolist() == [False] * 2 + [True] * 5
    assert written.source_row.tolist() == [99] + [100] * 6
    np.testing.assert_array_equal(written.next_observations, written.observations + 1)
