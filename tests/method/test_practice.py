"""An actor's practice."""

import pytest
import torch
from toys import corridor

from bgtool.backends.dispatch import Backends
from bgtool.config import resolve
from bgtool.data.read import read_dataset
from bgtool.methods.actor.method import ActorChains
from bgtool.methods.actor.practice import PracticeLoss
from bgtool.methods.actor.recipe import Recipe
from bgtool.methods.workshop import Workshop
from bgtool.training.rollout import roll_out


@pytest.mark.parametrize(("careful", "batch", "shares"), [(False, 9, [9, 0]), (True, 9, [5, 4]), (True, 1, [1, 0])])
def test_careful_practice_is_shared_with_the_witness(tmp_path, careful, batch, shares):
    config = resolve({"preset": "smoke", "actor": {"batch": batch}})
    backends = Backends(torch.device("cpu"))
    workshop = Workshop(read_dataset(corridor(40)), config, 100, tmp_path, tmp_path / "log", backends, None)
    models = ActorChains.networks(workshop.scales, config)
    practice, rows = PracticeLoss(models, workshop, workshop.experience.rows(), 0.5, careful), [0, 0]

    def counted(actor, world, start, *noises):
        rows[world.dynamics.head.in_features == config.world.width] += len(start)
        return roll_out(actor, world, start, *noises)

    practice.roll_out = counted
    practice().backward()
    assert rows == shares
    assert models.actor.net.head.weight.grad.isfinite().all()


def test_a_poor_world_model_calls_for_care_except_on_a_route():
    free, routed = (Recipe(1, 1.0, zeal=0.0, boldness=0.05, charted=charted) for charted in (False, True))
    assert [recipe.is_careful(error) for recipe in (free, routed) for error in (0.04, 0.2)] == [
        False,
        True,
        False,
        False,
    ]
    assert [free.restarts_at_beginnings(careful) for careful in (False, True)] == [0, 0.25]
    assert [free.departure(error) for error in (0.04, 0.2)] == pytest.approx([0.8, 0.2])
