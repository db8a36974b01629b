import pytest
import torch
from cpu_kernels.accuracy import assert_as_accurate, in_float64, randomised

from bgtool.backends import cpu
from bgtool.models.decision_transformer import Context, DecisionTransformer

# state, action, width, depth, heads, batch, steps
SHAPES = [
    (4, 2, 64, 2, 1, 9, 20),
    (17, 6, 128, 3, 4, 3, 11),
    (39, 28, 21, 2, 3, 19, 7),
    (1, 1, 10, 1, 10, 35, 1),
    (3, 5, 12, 0, 1, 20, 3),
    (5, 3, 34, 2, 2, 4, 37),
]


def problem(state, action, width, depth, heads, batch, steps, dropout=0.0):
    model = randomised(DecisionTransformer(state, action, 50, width, depth, heads, dropout))
    window = batch, steps
    actions = 2 * torch.rand(*window, action) - 1
    context = Context(torch.randn(window), torch.randn(*window, state), actions, torch.randint(50, window))
    mask = torch.arange(steps) < torch.randint(steps + 1, (batch, 1))  # Some windows are empty.
    mask &= torch.rand(window) < 0.9
    mask[0] = True
    return model, context, mask


def precise(context):
    return Context(*(field.double() for field in context[:3]), context.timesteps)


def flat_gradient(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


def autograd(model, context, mask):
    loss = model.loss(context, mask)
    return loss.item(), torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("shape", SHAPES)
def test_gradients_match_float64(shape):
    model, context, mask = problem(*shape, dropout=0.3)
    model.eval()
    exact_loss, exact = autograd(in_float64(model), precise(context), mask)
    _, theirs = autograd(model, context, mask)
    assert cpu.dt_gradients(model)(context, mask, 0) == pytest.approx(exact_loss, rel=3e-7)
    assert_as_accurate(flat_gradient(model), *map(torch.nn.utils.parameters_to_vector, (theirs, exact)))
    for (name, weight), expected in zip(model.named_parameters(), exact, strict=True):
        assert (weight.grad - expected).norm() <= 3e-6 * expected.norm(), name


@pytest.mark.parametrize("shape", SHAPES)
def test_rounded_gradients_are_as_accurate_as_autocast(shape, threads):
    model, context, mask = problem(*shape)
    _, exact = autograd(in_float64(model), precise(context), mask)
    with torch.autocast("cpu", torch.bfloat16, enabled=cpu.fast_precision() == torch.bfloat16):
        loss = model.loss(context, mask)
    theirs, results = torch.autograd.grad(loss, list(model.parameters())), []
    for count in 1, 3:
        threads(count)
        cpu.dt_gradients(model, rounded=True)(context, mask, 0)
        results.append(flat_gradient(model))
    assert torch.equal(*results)
    assert_as_accurate(results[0], *map(torch.nn.utils.parameters_to_vector, (theirs, exact)))
    for (name, weight), expected in zip(model.named_parameters(), exact, strict=True):
        assert (weight.grad - expected).norm() <= 0.1 * expected.norm(), name


@pytest.mark.parametrize("shape", SHAPES)
@torch.no_grad()
def test_actions_match_float64(shape):
    model, context, _ = problem(*shape, dropout=0.3)
    ours = cpu.dt_act(model)(context)
    model.eval()
    assert_as_accurate(ours, model.act(context), in_float64(model).act(precise(context)))


def test_dropout_gradients_match_finite_differences():
    model, context, mask = problem(4, 3, 20, 2, 2, 6, 7, dropout=0.25)
    gradients = cpu.dt_gradients(model)
    gradients(context, mask, 7)
    for (name, weight), gradient in zip(
        model.named_parameters(), [w.grad.clone() for w in model.parameters()], strict=True
    ):
        original, losses = weight.detach().clone(), []
        for step in 1e-3, -1e-3:
            weight.data = original + step * gradient / gradient.norm()
            losses.append(gradients(context, mask, 7))
        weight.data = original
        assert (losses[0] - losses[1]) / 2e-3 == pytest.approx(gradient.norm().item(), rel=0.02), name


@pytest.fixture(scope="module")
def dropped_out():
    """Copies of one window, and their gradients under 100 of torch's masks, which serve every path."""
    torch.manual_seed(0)
    model, context, mask = problem(2, 2, 8, 2, 2, 1, 3, dropout=0.3)
    with torch.no_grad():
        for block in model.blocks:
            block.mix.weight *= 2  # So that the dropout inside attention shows too.
    context, mask = Context(*(field.repeat_interleave(128, 0) for field in context)), mask.expand(128, -1)
    theirs = [torch.nn.utils.parameters_to_vector(autograd(model, context, mask)[1]) for _ in range(100)]
    return model, context, mask, theirs


def test_dropout_has_torchs_statistics(dropped_out):
    """The gradient has the same mean and the same variance as with torch's masks."""
    model, context, mask, theirs = dropped_out
    gradients, ours = cpu.dt_gradients(model), []
    for seed in range(100):
        gradients(context, mask, seed)
        ours.append(flat_gradient(model))
    ours, theirs = torch.stack(ours), torch.stack(theirs)
    varies = theirs.std(0) > 1e-6
    ours, theirs = ours[:, varies], theirs[:, varies]
    z_scores = (ours.mean(0) - theirs.mean(0)) / ((ours.var(0) + theirs.var(0)) / len(ours)).sqrt()
    assert z_scores.square().mean() < 2
    assert (ours.var(0) / theirs.var(0)).median() == pytest.approx(1, abs=0.15)


def test_the_seed_alone_decides_the_dropout(threads):
    model, context, mask = problem(4, 2, 32, 2, 2, 37, 12, dropout=0.1)
    gradients = cpu.dt_gradients(model)
    threads(1)
    loss, gradient = gradients(context, mask, 2**63 + 5), flat_gradient(model)
    assert gradients(context, mask, 5) != loss
    for count in 2, 5:
        threads(count)
        assert gradients(context, mask, 2**63 + 5) == loss and torch.equal(flat_gradient(model), gradient)


def test_an_action_depends_on_its_window_alone(threads):
    model, context, _ = problem(4, 2, 32, 2, 2, 37, 12)
    act = cpu.dt_act(model)
    context.states[3, 5, 0] = context.actions[:, -1] = torch.nan
    threads(1)
    whole = act(context)
    threads(3)
    assert whole.isnan().any(-1).nonzero().tolist() == [[3]]
    for part in slice(None), slice(4, 5), slice(0, None, 3), slice(0):
        ours = act(Context(*(field[part] for field in context)))
        torch.testing.assert_close(ours, whole[part], atol=0, rtol=0, equal_nan=True)


def test_training_follows_torch():
    model, context, mask = problem(4, 2, 16, 2, 2, 8, 5)
    twin, gradients, act = in_float64(model), cpu.dt_gradients(model), cpu.dt_act(model)
    optimiser = torch.optim.SGD([*model.parameters(), *twin.parameters()], lr=0.1)
    for step in range(5):
        optimiser.zero_grad()
        gradients(context, mask, step)
        twin.loss(precise(context), mask).backward()
        optimiser.step()
    torch.testing.assert_close(act(context), twin.act(precise(context)).float())


def test_checks_its_arguments():
    model, context, mask = problem(4, 2, 16, 1, 2, 3, 5)
    gradients, act = cpu.dt_gradients(model), cpu.dt_act(model)
    for timestep in -1, 50:
        with pytest.raises(IndexError, match="0 to 49"):
            act(context._replace(timesteps=torch.full((3, 5), timestep)))
    for name, field in context._asdict().items():
        for wrong in field[:, 1:], field.double():
            with pytest.raises(ValueError, match="must"):
                gradients(context._replace(**{name: wrong}), mask, 0)
    for wrong in mask[1:], mask.float(), torch.zeros_like(mask):
        with pytest.raises(ValueError, match="mask must"):
            gradients(context, wrong, 0)
    model.half()
    with pytest.raises(ValueError, match="no longer float32"):
        act(context)
