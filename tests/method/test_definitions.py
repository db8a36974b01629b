import math
from functools import partial

import pytest
import torch

from bgtool.branches.filter import Candidates, filter_branches
from bgtool.branches.sampler import heun_sample, noise_levels
from bgtool.models.denoiser import Denoiser
from bgtool.randomness import normal, seeded, subkeys, uniform
from bgtool.training.loop import descend
from bgtool.training.optimizer import AdamW
from bgtool.training.soap import Soap


def candidates(rewards, q_values, terminals, rank):
    parts = (torch.tensor([part]) for part in (rewards, q_values, terminals, rank))
    return Candidates(torch.tensor([5.0]), torch.tensor([1.0]), *parts)


def test_the_filter_is_equation_12():
    two = candidates([[2.0, 4.0, 9.0]] * 2, [[3.0, 6.0, 8.0]] * 2, [[False] * 3, [True, False, False]], [0.0, 0.0])
    errors, _ = filter_branches(two, 0.5, 1.0)
    whole = [1 + 3 / 2, 1 + 2 / 2 + 6 / 4, 1 + 2 / 2 + 4 / 4 + 8 / 8]
    cut = [1 + 3 / 2, 1 + 2 / 2, 1 + 2 / 2]
    assert errors[0].tolist() == pytest.approx([5 - sum(whole) / 3, 5 - sum(cut) / 3])


@pytest.mark.parametrize(("delta", "best"), [(0.1, -1), (0.6, 0), (2.0, 1), (math.inf, 1)])
def test_the_best_ranked_passing_branch_is_chosen(delta, best):
    three = candidates([[0.0]] * 3, [[7.0], [6.0], [8.0]], [[False]] * 3, [1.0, 2.0, -math.inf])
    assert filter_branches(three, 0.5, delta)[1].item() == best


@torch.no_grad()
def test_the_sampler_is_second_order_on_a_gaussian():
    """A new network outputs zero, which is the ideal denoiser for unit Gaussian data."""
    denoiser, noise = Denoiser(3, 4, 5, 0, 8, 1, 2), torch.ones(1, 1, 4, 3)
    modulation = denoiser.condition_modulation(torch.zeros(1, 5))
    exact = 20 / math.sqrt(401) / math.sqrt(1 + 0.01**2)
    coarse, fine = (
        abs(heun_sample(denoiser, noise_levels(steps), modulation, noise).mean() - exact) for steps in (20, 40)
    )
    assert 3.5 < coarse / fine < 5


def test_keyed_numbers_are_splitmix64_and_well_spread():
    assert subkeys(0, torch.arange(1)).item() % 2**64 == 0xE220A8397B1DCDAF
    keys = subkeys(1, torch.arange(300))
    values = normal(keys, 300)
    assert (values.mean().item(), values.std().item()) == pytest.approx((0, 1), abs=0.01)
    assert torch.equal(uniform(keys[7:9], 5), uniform(keys, 9)[7:9, :5])


def regress(make_optimizer):
    torch.manual_seed(0)
    inputs = torch.randn(256, 8) * torch.logspace(0, -2, 8) @ torch.linalg.qr(torch.randn(8, 8)).Q
    targets, layer = inputs @ torch.randn(8, 4), torch.nn.Linear(8, 4, bias=False)
    optimizer = make_optimizer(layer.parameters(), 0.1)
    for step in range(300):
        optimizer.learning_rate.fill_(0.1 * (1 - step / 300))
        loss = descend(optimizer, (layer(inputs) - targets).square().mean())
        if step % 20 == 0:
            optimizer.refresh()
    return loss.item()


def test_soap_beats_adam_on_an_ill_conditioned_regression():
    assert regress(Soap) < regress(partial(AdamW, weight_decay=0.0)) / 1.5


def test_adamw_takes_torchs_steps():
    ours, theirs = (torch.linspace(-1, 1, 12).requires_grad_() for _ in range(2))
    optimizer, reference = AdamW([ours], 0.1, 0.05), torch.optim.AdamW([theirs], 0.1, weight_decay=0.05)
    for _ in range(5):
        descend(optimizer, ours.exp().sum())
        reference.zero_grad()
        theirs.exp().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_soap_leaves_a_parameter_without_a_gradient_alone():
    used, unused = (torch.ones(3, 2, requires_grad=True) for _ in range(2))
    descend(Soap([unused, used], 0.1), used.sum())
    assert (unused == 1).all() and (used < 1).all()


def test_a_new_basis_leaves_soaps_momentum_the_same_matrix():
    torch.manual_seed(0)
    weight = torch.randn(5, 4, requires_grad=True)
    optimizer = Soap([weight], 0.1)
    (state,) = optimizer.states
    descend(optimizer, weight.exp().sum())
    optimizer.refresh()
    assert not torch.allclose(state["left"].abs(), torch.eye(5), atol=0.1)
    torch.testing.assert_close(state["left"] @ state["momentum"] @ state["right"].T, 0.1 * weight.grad)


def test_a_seeded_block_repeats_itself_and_leaves_no_seed_behind(monkeypatch):
    """A GPU that the caller starts later would take any seed that was left for it."""
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    monkeypatch.setattr(torch.cuda.random, "_lazy_call", lambda *_, **__: pytest.fail("a seed was left for the GPU"))
    before, draws = torch.get_rng_state(), []
    for key in "one", "one", "other":
        with seeded(key):
            draws.append(torch.rand(()).item())
    assert draws[0] == draws[1] != draws[2]
    assert torch.equal(torch.get_rng_state(), before)
