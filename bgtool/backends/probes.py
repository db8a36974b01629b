"""First-use checks of a kernel against its torch definition. Each raises where the two disagree.

They catch a faulty driver or compiler, and a model that was edited while its kernel wasn't. They draw from torch's
generator, so the caller seeds them apart.
"""

import copy
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from bgtool.branches.filter import Candidates
from bgtool.branches.operations import Filter, Sampler
from bgtool.branches.support import support_excess
from bgtool.models.actor import Actor
from bgtool.models.decision_transformer import Context, DecisionTransformer
from bgtool.models.denoiser import Denoiser
from bgtool.models.mlp import Mlp
from bgtool.models.world import WorldModel
from bgtool.training.rollout import RollOut, roll_out

ROWS = 37  # Fills no tile exactly.
FEW_ROWS, DT_STEPS = 3, 5
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.1}
Network = Callable[[Tensor], Tensor]


def _require_small(error: Tensor, precision: torch.dtype = torch.float32) -> None:
    if not error < TOLERANCES[precision]:
        raise ArithmeticError(f"it differs from the torch definition, by a relative error of {error:.3g}")


def _require_close(got: Iterable[Tensor], expected: Iterable[Tensor]) -> None:
    for ours, theirs in zip(got, expected, strict=True):
        if ours.shape != theirs.shape:
            raise ArithmeticError(f"it gives shape {tuple(ours.shape)}, and the torch definition {tuple(theirs.shape)}")
        _require_small((ours - theirs).norm() / (theirs.norm() + 0.01))


def _shaken[Model: nn.Module](model: Model) -> Model:
    """A copy with other weights: those that start at zero would hide all that comes before them."""
    twin = copy.deepcopy(model).requires_grad_()
    for weight in twin.parameters():
        weight.add_(torch.randn_like(weight), alpha=0.5 * weight.shape[-1] ** -0.5)
    return twin


def random_candidates(segments: int, count: int, horizon: int, device: torch.device) -> Candidates:
    q, reward = torch.randn(2, segments, device=device)
    rewards, q_values, chance = torch.randn(3, segments, count, horizon, device=device)
    return Candidates(q, reward, rewards, q_values, chance > 2, torch.randn(segments, count, device=device))


def check_sampler(denoiser: Denoiser, precision: torch.dtype, definition: Sampler, kernel: Sampler) -> None:
    device = denoiser.position.device
    rows = FEW_ROWS if precision == torch.float32 else ROWS
    modulation = denoiser.condition_modulation(torch.randn(rows, denoiser.condition_encoder.inputs, device=device))
    inputs = modulation, torch.randn(rows, 3, denoiser.horizon, denoiser.channels, device=device)
    got, expected = kernel(*inputs), definition(*inputs)
    # Rounding can tip the odd branch into another mode, so the check is on all but the worst few.
    errors = (got - expected).flatten(2).norm(dim=-1) / expected.flatten(2).norm(dim=-1)
    _require_small(errors.quantile(0.9, interpolation="lower"), precision)


def check_filter(device: torch.device, definition: Filter, kernel: Filter) -> None:
    arguments = random_candidates(ROWS, 35, 10, device), 0.97, 0.5
    (errors, best), (expected_errors, expected_best) = kernel(*arguments), definition(*arguments)
    _require_close([errors, best.float()], [expected_errors, expected_best.float()])


def check_support(anchors: Tensor, radius: float, kernel: Network) -> None:
    """In float64, as in `check_mlp`: where TF32 is on, torch's float32 errs by more than a right kernel does."""
    points = anchors[:ROWS] + 3 * torch.randn_like(anchors[:ROWS])
    expected = support_excess(anchors.double(), radius, points.double())
    torch.testing.assert_close(kernel(points).double(), expected, atol=1e-2, rtol=1e-3)


def mlp_inputs(mlp: Mlp) -> list[Tensor]:
    return [2 * torch.randn(ROWS, mlp.inputs, device=mlp.frequencies.device)]


def denoiser_inputs(denoiser: Denoiser) -> list[Tensor]:
    shapes = (denoiser.horizon, denoiser.channels), (denoiser.slots, denoiser.width)
    return [0.5 * torch.randn(FEW_ROWS, *shape) for shape in shapes]


def check_mlp(mlp: Mlp, kernel: Network) -> None:
    (inputs,) = mlp_inputs(mlp)
    _require_close([kernel(inputs)], [copy.deepcopy(mlp).double().forward(inputs.double())])


def check_gradients[Model: nn.Module](
    model: Model, inputs: Sequence[Tensor], build: Callable[[Model], Callable[..., Tensor]]
) -> None:
    """Of the kernel that `build` makes for a model: its outputs, and its gradients for inputs and weights."""
    twin, results = _shaken(model).train(), []
    with torch.enable_grad():
        sources = [*(part.requires_grad_() for part in inputs), *twin.parameters()]
        for forward in build(twin), twin.forward:
            outputs = forward(*inputs)
            results.append([outputs, *torch.autograd.grad(outputs.square().sum(), sources, materialize_grads=True)])
    _require_close(*results)


def check_rollout(actor: Actor, world: WorldModel, kernel: RollOut) -> None:
    actor, world, scales, results = _shaken(actor), _shaken(world).requires_grad_(False), world.scales, []
    start = scales.state_mean + 0.3 * scales.state_std * torch.randn(FEW_ROWS, scales.state_size)
    misreadings, jolts = scales.change_std[0] * torch.randn(2, 2, *start.shape)
    errors = scales.action_std * torch.randn(2, FEW_ROWS, scales.action_size)
    units = scales.state_std, scales.action_std, scales.state_std
    with torch.enable_grad():
        for run in kernel, roll_out:
            parts = run(actor, world, start, misreadings, errors, jolts)
            total = torch.cat([(part / unit).flatten() for part, unit in zip(parts, units, strict=True)]).sum()
            results.append([*parts, *torch.autograd.grad(total, list(actor.parameters()))])
    _require_close(*results)


def _dt_context(model: DecisionTransformer) -> Context:
    shape = FEW_ROWS, DT_STEPS
    return Context(
        torch.randn(shape),
        torch.randn(*shape, model.embed_state.in_features),
        torch.randn(*shape, model.embed_action.in_features).tanh(),
        torch.randint(model.embed_timestep.num_embeddings, shape),
    )


def check_dt_gradients(
    model: DecisionTransformer, build: Callable[[DecisionTransformer], Callable[[Context, Tensor, int], float]]
) -> None:
    """Without dropout, whose masks differ."""
    twin, context = _shaken(model).eval(), _dt_context(model)
    mask, weights = torch.arange(DT_STEPS) < DT_STEPS - torch.arange(FEW_ROWS)[:, None], list(twin.parameters())
    with torch.enable_grad():
        loss = twin.loss(context, mask)
        expected = [loss, *torch.autograd.grad(loss, weights)]
    got = torch.tensor(build(twin)(context, mask, 0))
    _require_close([got, *(weight.grad for weight in weights if weight.grad is not None)], expected)


def check_dt_act(model: DecisionTransformer, kernel: Callable[[Context], Tensor]) -> None:
    context = _dt_context(model)
    _require_close([kernel(context)], [model.act(context)])
