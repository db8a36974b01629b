"""The C++ kernels, each a drop-in for a torch definition."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from bgtool.backends.cpu_native import chosen_path, dense, empty, is_dense
from bgtool.backends.cpu_networks import FusedDenoiser, FusedMlp, denoiser_layers
from bgtool.backends.cpu_rollout import fused_roll_out as fused_roll_out
from bgtool.backends.cpu_soap import FusedSoap as FusedSoap
from bgtool.backends.neighbours import Neighbours, NeighbourSearch
from bgtool.branches.filter import Candidates
from bgtool.models.decision_transformer import Context, DecisionTransformer
from bgtool.models.denoiser import Denoiser
from bgtool.models.mlp import Mlp


def instruction_set() -> str:
    """The fastest path that this CPU runs, or the one that BGTOOL_ISA names."""
    return str(chosen_path().name)


def fast_precision() -> torch.dtype:
    """What the sampler's linear layers, and those of a DT's blocks in training, round their operands to."""
    return torch.bfloat16 if chosen_path().has_bf16 else torch.float32


def covers(module: nn.Module) -> bool:
    """Whether a kernel here can stand in for `module`. Any sizes will do."""
    return type(module) in (Mlp, Denoiser, DecisionTransformer) and all(map(is_dense, module.parameters()))


def mlp(module: Mlp) -> Callable[[Tensor], Tensor]:
    """`module`'s forward, with gradients. Each call reads the weights afresh."""
    _require_covered(module)
    return FusedMlp(module)


def denoiser(module: Denoiser) -> Callable[[Tensor, Tensor], Tensor]:
    """`module`'s forward, with gradients. Each call reads the weights afresh."""
    _require_covered(module)
    return FusedDenoiser(module)


def support(anchors: Tensor, radius: float) -> Callable[[Tensor], Tensor]:
    """`support_excess` with a copy of these anchors."""
    tree, size = _tree(anchors), anchors.shape[1]

    def excess(points: Tensor) -> Tensor:
        leading = points.shape[:-1]
        points = dense("points", points, (*leading, size))
        result = empty(*leading)
        tree.excess(points.data_ptr(), radius, result.data_ptr(), leading.numel(), torch.get_num_threads())
        return result

    return excess


def neighbours(anchors: Tensor) -> NeighbourSearch:
    """`nearest_anchors` with a copy of these anchors."""
    tree, (count, size) = _tree(anchors), anchors.shape

    def nearest(points: Tensor, k: int) -> Neighbours:
        leading = points.shape[:-1]
        points = dense("points", points, (*leading, size))
        if not 1 <= k <= count:
            raise ValueError(f"k must be from 1 to the {count} anchors, not {k}")
        found = Neighbours(empty(*leading, k, dtype=torch.int64), empty(*leading, k))
        tree.neighbours(points.data_ptr(), k, *map(Tensor.data_ptr, found), leading.numel(), torch.get_num_threads())
        return found

    return nearest


def _tree(anchors: Tensor) -> Any:
    anchors = dense("anchors", anchors, (None, None))
    if anchors.numel() == 0 or len(anchors) >= 2**31 or not anchors.isfinite().all():
        raise ValueError("anchors must be finite, not empty and fewer than 2**31")
    return chosen_path().search(anchors.data_ptr(), *anchors.shape)


def sampler(denoiser: Denoiser, sigmas: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    """`heun_sample` as a function of (modulation, noise), with a copy of the weights as they are now."""
    _require_covered(denoiser)
    sigmas = dense("sigmas", sigmas, (None,))
    if len(sigmas) == 0 or not (sigmas > 0).all():
        raise ValueError("sigmas must be positive and not empty")
    slots, branch = (denoiser.slots, denoiser.width), (denoiser.horizon, denoiser.channels)
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        levels = dense("the noise modulation", denoiser.noise_modulation(sigmas), (len(sigmas), *slots))
    kernel = chosen_path().sampler(
        _addresses(denoiser_layers(denoiser)),
        denoiser.position.data_ptr(),
        levels.data_ptr(),
        sigmas.tolist(),
        denoiser.horizon,
        denoiser.heads,
    )

    def sample(modulation: Tensor, noise: Tensor) -> Tensor:
        modulation = dense("modulation", modulation, (None, *slots))
        noise = dense("noise", noise, (len(modulation), None, *branch))
        branches = empty(*noise.shape)
        kernel.run(
            modulation.data_ptr(), noise.data_ptr(), branches.data_ptr(), *noise.shape[:2], torch.get_num_threads()
        )
        return branches

    return sample


def filter_branches(candidates: Candidates, gamma: float, delta: float) -> tuple[Tensor, Tensor]:
    """`bgtool.branches.filter.filter_branches`."""
    rewards = dense("rewards", candidates.rewards, (None, None, None))
    segments, branches, horizon = shape = rewards.shape
    if branches == 0 or horizon == 0:
        raise ValueError(f"rewards must have at least one branch and one step, not shape {tuple(shape)}")
    inputs = Candidates(
        dense("segment_q", candidates.segment_q, (segments,)),
        dense("segment_reward", candidates.segment_reward, (segments,)),
        rewards,
        dense("q_values", candidates.q_values, shape),
        dense("terminals", candidates.terminals, shape, torch.bool),
        dense("rank", candidates.rank, (segments, branches)),
    )
    errors, best = empty(segments, branches), empty(segments, dtype=torch.int64)
    addresses = [tensor.data_ptr() for tensor in inputs]
    chosen_path().filter(*addresses, *shape, gamma, delta, errors.data_ptr(), best.data_ptr(), torch.get_num_threads())
    return errors, best


def dt_gradients(model: DecisionTransformer, rounded: bool = False) -> Callable[[Context, Tensor, int], float]:
    """`model.loss(context, mask)` and its backward pass, as a function of (context, mask, seed).

    Each call reads the weights and `model.training` afresh, and overwrites every `.grad`. The seed decides the dropout.
    With `rounded`, the blocks' linear layers multiply in `fast_precision()`.
    """
    _require_covered(model)
    path, layers, weights = chosen_path(), _dt_layers(model), list(model.parameters())

    def gradients(context: Context, mask: Tensor, seed: int) -> float:
        context = _checked_context(model, context)
        mask = dense("mask", mask, context.returns.shape, torch.bool)
        if not mask.any():
            raise ValueError("mask must mark at least one step")
        for weight in weights:
            if weight.grad is None or not weight.grad.is_contiguous():
                weight.grad = empty(*weight.shape)
        model.embed_timestep.weight.grad.zero_()  # type: ignore[union-attr]
        rate = model.dropout if model.training else 0.0
        if not 0 <= rate <= 1:
            raise ValueError(f"dropout must be between 0 and 1, not {rate}")
        network, windows = _dt_addresses(model, layers), _context_addresses(context)
        threads = torch.get_num_threads()
        return float(path.dt_gradients(network, windows, mask.data_ptr(), rate, seed % 2**64, rounded, threads))

    return gradients


def dt_act(model: DecisionTransformer) -> Callable[[Context], Tensor]:
    """`model.act` without dropout. Each call reads the weights afresh."""
    _require_covered(model)
    path, layers = chosen_path(), _dt_layers(model)

    def act(context: Context) -> Tensor:
        context = _checked_context(model, context)
        actions = empty(len(context.returns), model.head.out_features)
        path.dt_act(
            _dt_addresses(model, layers), _context_addresses(context), actions.data_ptr(), torch.get_num_threads()
        )
        return actions

    return act


def _require_covered(module: nn.Module) -> None:
    if not covers(module):
        raise ValueError(f"no CPU kernel covers this {type(module).__name__}: it needs float32 weights on the CPU")
    if isinstance(module, Denoiser | DecisionTransformer) and module.width % module.heads:
        raise ValueError(f"{module.heads} heads don't divide a width of {module.width}")


def _addresses(layers: Iterable[nn.Module]) -> list[tuple[int, ...]]:
    """Each linear layer as (weight, bias, outputs, inputs)."""
    pairs = [(layer.get_parameter("weight"), layer.get_parameter("bias")) for layer in layers]
    return [(weight.data_ptr(), bias.data_ptr(), *weight.shape) for weight, bias in pairs]


def _dt_layers(model: DecisionTransformer) -> list[tuple[Tensor, Tensor]]:
    """Weights and biases, in the order of DtWeights in csrc/cpu/interface.h."""
    names = ["embed_return", "embed_state", "embed_action", "embed_norm", "head_norm", "head"]
    for block in range(len(model.blocks)):
        names += [f"blocks.{block}.{name}" for name in ("attention_norm", "qkv", "mix", "mlp_norm", "up", "down")]
    return [(model.get_parameter(f"{name}.weight"), model.get_parameter(f"{name}.bias")) for name in names]


def _dt_addresses(model: DecisionTransformer, layers: list[tuple[Tensor, Tensor]]) -> tuple[object, ...]:
    """Taken at every call, since a weight may have been moved or converted after the last."""

    def value(weight: Tensor) -> int:
        if not is_dense(weight):
            raise ValueError("the weights are no longer float32 on the CPU")
        return weight.data_ptr()

    def gradient(weight: Tensor) -> int:
        return 0 if weight.grad is None else value(weight.grad)

    table = model.embed_timestep.weight
    described = [
        (value(weight), value(bias), bias.numel(), weight.numel() // bias.numel(), gradient(weight), gradient(bias))
        for weight, bias in layers
    ]
    return described, value(table), gradient(table), model.heads


def _checked_context(model: DecisionTransformer, context: Context) -> Context:
    returns = dense("returns", context.returns, (None, None))
    timesteps, limit = (
        dense("timesteps", context.timesteps, returns.shape, torch.int64),
        len(model.embed_timestep.weight),
    )
    if returns.shape[1] == 0:
        raise ValueError("a window must have at least one step")
    if ((timesteps < 0) | (timesteps >= limit)).any():
        raise IndexError(f"timesteps must be from 0 to {limit - 1}")
    states = dense("states", context.states, (*returns.shape, model.embed_state.in_features))
    actions = dense("actions", context.actions, (*returns.shape, model.embed_action.in_features))
    return Context(returns, states, actions, timesteps)


def _context_addresses(context: Context) -> tuple[int, ...]:
    return *(tensor.data_ptr() for tensor in context), *context.returns.shape
