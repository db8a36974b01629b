"""Grow a batch of chains link by link. The paper's branch is a chain of one link."""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bgtool.branches.link import Linker
from bgtool.models.steps import Steps
from bgtool.randomness import subkeys

DRAWS_PER_LINK = 2  # With its retries, a chain may draw this many times the links that it needs.


class Chains(NamedTuple):
    """G chains. Each holds its recorded segment of K steps, then `lengths` generated ones, then padding."""

    steps: Steps
    next_states: Tensor
    errors: Tensor  # Eq. 12's, of the link that a step belongs to
    doubts: Tensor
    lengths: Tensor  # 0 for a chain that was dropped
    farthest: Tensor  # the most steps that a chain ever had
    blocked_error: Tensor  # the least |error| among the candidates of the last link that failed


def grow_chains(
    linker: Linker,
    segments: Steps,
    successors: Tensor,
    keys: Tensor,
    length: int,
    advance: Callable[[int], None] = lambda rows: None,
) -> tuple[Chains, Counter[str]]:
    """Continue `segments` (G, K), which lead to `successors`, for `length` steps or up to a terminal.

    A link with no passing candidate is drawn again. When that keeps failing the chain backs up, farther each
    time, and when that keeps failing it is dropped. So is, at once, a chain that can't leave its start.
    """
    config, keep, device = linker.config, linker.keep, keys.device
    count, history = segments.rewards.shape
    steps = Steps(*(torch.cat([part, part.new_zeros(count, length + keep, *part.shape[2:])], 1) for part in segments))
    next_states = steps.states.roll(-1, 1)
    next_states[:, history - 1] = successors
    errors, doubts = torch.zeros_like(steps.rewards), torch.zeros_like(steps.rewards)
    lengths, farthest, failures, backups = torch.zeros(4, count, dtype=torch.long, device=device)
    blocked_error = torch.full((count,), math.inf, device=device)
    behind, ahead = torch.arange(history, device=device), torch.arange(history, history + keep, device=device)
    active, tally, shown = torch.arange(count, device=device), Counter[str](), 0

    for draw in range(DRAWS_PER_LINK * math.ceil(length / keep) + config.retries * config.backups):
        if len(active) == 0:
            break
        place = active[:, None], lengths[active, None] + behind
        link_keys = subkeys(keys[active], torch.tensor(draw, device=device))
        # The best candidates would lead a chain that has backed up into the same dead end again.
        link, counts = linker.link(steps.at(*place), next_states[place][:, -1], link_keys, backups[active] > 1)
        tally.update(counts)

        grown, branch = active[link.found], link.branch.at(link.found)
        place = grown[:, None], lengths[grown, None] + ahead
        parts = *branch.steps, branch.next_states, branch.doubts
        for stored, fresh in zip((*steps, next_states, doubts), parts, strict=True):
            stored[place] = fresh[:, :keep]
        errors[place] = link.error[link.found, None]
        lengths[grown] += branch.steps.alive[:, :keep].sum(-1)
        failures[grown] = 0
        backups[lengths > farthest] = 0
        farthest = torch.maximum(farthest, lengths)

        stuck = active[~link.found]
        blocked_error[stuck] = link.least_error[~link.found]
        failures[stuck] += 1
        retreating = stuck[failures[stuck] > config.retries]
        backups[retreating] += torch.where(farthest[retreating] > 0, 1, config.backups + 1)
        failures[retreating] = 0
        lengths[retreating] = (lengths[retreating] - keep * 2 ** backups[retreating]).clamp_min(0)
        tally.update(links=len(grown), failed_links=len(stuck), backups=len(retreating))

        # One that has twice gone back to its start would only do so again.
        exhausted = (backups[active] > 2) & (keep * 2 ** (backups[active] - 2).clamp_min(0) >= farthest[active])
        dropped = (backups[active] > config.backups) | exhausted
        lengths[active[dropped]] = 0
        terminated = steps.terminals[active, history + lengths[active] - 1]
        active = active[~dropped & ~terminated & (lengths[active] < length)]
        progress = (count - len(active)) * length + int(lengths[active].sum())
        advance(max(progress - shown, 0))
        shown = max(progress, shown)

    lengths[active] = 0
    advance(count * length - shown)
    tally.update(chains=count, dropped_chains=int((lengths == 0).sum()))
    return Chains(steps, next_states, errors, doubts, lengths.clamp_max(length), farthest, blocked_error), tally
