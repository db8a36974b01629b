import pytest
import torch
from cpu_kernels.accuracy import in_float64, randomised

from bgtool.backends import cpu
from bgtool.backends.dispatch import Backends
from bgtool.models.actor import Actor
from bgtool.models.scales import Scales
from bgtool.models.world import WorldModel
from bgtool.training.rollout import roll_out

STATE, ACTION = 5, 2


def problem(rows, horizon, slow):
    """With bounds that are often met, and a column that never moves."""
    statistics = {"change_std": 0.1 + 0.2 * torch.rand(horizon, STATE), "moving": (torch.arange(STATE) != 2).float()}
    statistics |= {"slow_columns": torch.tensor(slow, dtype=torch.long), "slow_gain": 0.5 + torch.rand(len(slow))}
    for name, size in ("state", STATE), ("action", ACTION):
        mean, std, low, high = torch.rand(4, size)
        statistics |= {f"{name}_mean": mean, f"{name}_std": 0.5 + std, f"{name}_low": -low, f"{name}_high": 1 + high}
    scales = Scales(statistics)
    actor, world = randomised(Actor(scales, 19, 2)), randomised(WorldModel(scales, 24, 2)).requires_grad_(False)
    world.linear.normal_(std=0.3)
    noises = (0.4 * torch.randn(horizon, rows, size) for size in (STATE, ACTION, STATE))
    return actor, world, torch.rand(rows, STATE), *noises


def with_gradients(run, actor, world, *given):
    parts = run(actor, world, *given)
    weights = [weight for model in (actor, world) for weight in model.parameters() if weight.requires_grad]
    return [*parts, *torch.autograd.grad(sum(part.sin().mean() for part in parts), weights, materialize_grads=True)]


@pytest.mark.parametrize("sizes", [(131, 10, [3, 0]), (1, 1, []), (17, 4, [])])
def test_the_path_and_its_gradients_match_float64(sizes):
    actor, world, *given = problem(*sizes)
    exact = with_gradients(roll_out, in_float64(actor), in_float64(world), *(part.double() for part in given))
    ours = with_gradients(cpu.fused_roll_out, actor, world, *given)
    assert "Recorded" in ours[0].grad_fn.name()
    torch.testing.assert_close(ours, exact, check_dtype=False, atol=1e-5, rtol=1e-4)


def test_a_world_model_that_learns_is_left_to_torch():
    actor, world, *given = problem(3, 2, [1])
    arguments = actor, world.requires_grad_(), *given
    assert all(map(torch.equal, with_gradients(cpu.fused_roll_out, *arguments), with_gradients(roll_out, *arguments)))


def test_it_does_not_replace_an_edited_actor(monkeypatch):
    actor, world, *_ = problem(3, 2, [1])
    assert Backends(torch.device("cpu")).rollout(actor, world) is cpu.fused_roll_out
    monkeypatch.setattr("bgtool.models.actor.OVERREACH", 0.5)
    assert Backends(torch.device("cpu")).rollout(actor, world) is roll_out
