"""The MLP's and the DT's training steps on the CPU against jitted JAX versions of the same maths.

Needs `pip install jax`. Before timing, each JAX loss is checked against torch's on the same weights.
"""

import argparse
import json
from functools import partial

import bgtool  # noqa: F401 (before torch)

# isort: split
import jax
import jax.numpy as jnp
import numpy as np
import torch

from bgtool.backends.dispatch import Backends
from bgtool.benchmarking import steps
from bgtool.benchmarking.timing import Stopwatch
from bgtool.benchmarking.walker import walker_like
from bgtool.config import Config, resolve
from bgtool.models.mlp import FREQUENCIES, Mlp
from bgtool.training import soap
from bgtool.training.dt_job import DtData, new_policy

Tree = dict[str, jax.Array]
CPU = torch.device("cpu")


def arrays(tensors: dict[str, torch.Tensor]) -> Tree:
    return {name: jnp.array(tensor.detach().numpy()) for name, tensor in tensors.items()}


def linear(weights: Tree, name: str, inputs: jax.Array) -> jax.Array:
    return inputs @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def standardise(values: jax.Array) -> jax.Array:
    return (values - values.mean(-1, keepdims=True)) * jax.lax.rsqrt(values.var(-1, keepdims=True) + 1e-5)


def mlp_loss(depth: int, weights: Tree, inputs: jax.Array, targets: jax.Array) -> jax.Array:
    angles = (inputs[:, : steps.WAVES, None] * jnp.array(FREQUENCIES)).reshape(len(inputs), -1)
    features = jnp.concatenate([inputs, jnp.sin(angles), jnp.cos(angles)], -1)
    for layer in range(depth):
        features = jax.nn.silu(standardise(linear(weights, f"hidden.{layer}", features)))
    return jnp.square(linear(weights, "head", features) - targets).mean()


def soap_update(weight: jax.Array, gradient: jax.Array, state: Tree, size: jax.Array) -> tuple[jax.Array, Tree]:
    state, decay = dict(state), soap.VARIANCE_DECAY
    rotated = state["left"].T @ gradient if "left" in state else gradient
    rotated = rotated @ state["right"] if "right" in state else rotated
    state["momentum"] += (1 - soap.MOMENTUM) * (rotated - state["momentum"])
    state["variance"] += (1 - decay) * (rotated**2 - state["variance"])
    update = state["momentum"] / (jnp.sqrt(state["variance"]) + soap.EPSILON)
    if "left" in state:
        update, state["left_gram"] = state["left"] @ update, decay * state["left_gram"] + gradient @ gradient.T
    if "right" in state:
        update, state["right_gram"] = update @ state["right"].T, decay * state["right_gram"] + gradient.T @ gradient
    return weight - size * update, state


def stepping(step, state):
    """Each call takes one step from the last one's state, whose memory it may reuse."""
    jitted, held = jax.jit(step, donate_argnums=0), [state]

    def run() -> None:
        held[0] = jax.block_until_ready(jitted(held[0]))

    return run


def mlp_step(config: Config):
    sizes = config.value
    model = Mlp(steps.WAVES + steps.STATE_SIZE, 2, sizes.width, sizes.depth, steps.WAVES, norm=True)
    inputs, targets = torch.randn(sizes.batch, model.inputs), torch.randn(sizes.batch, 2)
    weights, batch = arrays(dict(model.named_parameters())), (jnp.array(inputs.numpy()), jnp.array(targets.numpy()))
    states = dict(zip(weights, map(arrays, soap.Soap(model.parameters(), 1e-3).states), strict=True))
    loss = partial(mlp_loss, sizes.depth)
    np.testing.assert_allclose(loss(weights, *batch), (model(inputs) - targets).square().mean().item(), rtol=1e-4)

    def step(state):
        weights, states, count, batch = state
        gradients, size = jax.grad(loss)(weights, *batch), 1e-3 * soap.bias_correction(count + 1)
        new = {name: soap_update(weights[name], gradients[name], states[name], size) for name in weights}
        return *({name: pair[part] for name, pair in new.items()} for part in range(2)), count + 1, batch

    return stepping(step, (weights, states, jnp.zeros(()), batch))


def dt_loss(config: Config, rate: float, weights: Tree, context: Tree, key: jax.Array) -> jax.Array:
    keys = iter(jax.random.split(key, 1 + 3 * config.dt.depth))

    def dropout(values: jax.Array) -> jax.Array:
        return jnp.where(jax.random.bernoulli(next(keys), 1 - rate, values.shape), values / (1 - rate), 0)

    def norm(name: str, values: jax.Array) -> jax.Array:
        return standardise(values) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    parts = {"return": context["returns"][..., None], "state": context["states"], "action": context["actions"]}
    tokens = jnp.stack([linear(weights, f"embed_{name}", part) for name, part in parts.items()], 2)
    tokens += weights["embed_timestep.weight"][context["timesteps"]][:, :, None]
    tokens = dropout(norm("embed_norm", tokens.reshape(len(tokens), -1, config.dt.width)))
    for block in (f"blocks.{number}" for number in range(config.dt.depth)):
        qkv = linear(weights, f"{block}.qkv", norm(f"{block}.attention_norm", tokens))
        query, keyed, value = qkv.reshape(*tokens.shape[:2], 3, config.dt.heads, -1).transpose(2, 0, 3, 1, 4)
        scores = query @ keyed.swapaxes(-1, -2) / query.shape[-1] ** 0.5
        chances = dropout(jax.nn.softmax(jnp.where(jnp.tri(tokens.shape[1], dtype=bool), scores, -jnp.inf)))
        tokens += dropout(linear(weights, f"{block}.mix", (chances @ value).swapaxes(1, 2).reshape(tokens.shape)))
        hidden = jax.nn.relu(linear(weights, f"{block}.up", norm(f"{block}.mlp_norm", tokens)))
        tokens += dropout(linear(weights, f"{block}.down", hidden))
    errors = jnp.square(jnp.tanh(linear(weights, "head", norm("head_norm", tokens[:, 1::3]))) - context["actions"])
    return (errors.mean(-1) * context["mask"]).sum() / context["mask"].sum()


def dt_step(config: Config):
    """On one fixed batch, where bgtool's step also draws its own."""
    sizes, data = config.dt, DtData(walker_like(steps.DT_ROWS), CPU)
    policy = new_policy(data, sizes, 0.01, steps.DT_LIMIT, 0).eval()
    context, mask = data.batch(policy, steps.DT_BATCH)
    weights, batch = arrays(dict(policy.model.named_parameters())), arrays(context._asdict() | {"mask": mask})
    expected = policy.model.loss(context, mask).item()
    np.testing.assert_allclose(dt_loss(config, 0.0, weights, batch, jax.random.key(0)), expected, rtol=1e-4)

    def step(state):
        weights, momenta, variances, count, batch = state
        key, count = jax.random.fold_in(jax.random.key(0), count), count + 1
        gradients = jax.grad(partial(dt_loss, config, sizes.dropout))(weights, batch, key)
        scale = jnp.minimum(1, sizes.gradient_clip / jnp.sqrt(sum((each**2).sum() for each in gradients.values())))
        momenta = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * scale * new, momenta, gradients)
        variances = jax.tree.map(lambda old, new: 0.999 * old + 0.001 * (scale * new) ** 2, variances, gradients)

        def adamw(weight: jax.Array, momentum: jax.Array, variance: jax.Array) -> jax.Array:
            update = momentum / (1 - 0.9**count) / (jnp.sqrt(variance / (1 - 0.999**count)) + 1e-8)
            return weight - sizes.learning_rate * (update + sizes.weight_decay * weight)

        return jax.tree.map(adamw, weights, momenta, variances), momenta, variances, count, batch

    zeros = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
    return stepping(step, (weights, *zeros, jnp.zeros((), int), batch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="small")
    config, watch = resolve({"preset": parser.parse_args().preset}), Stopwatch(CPU, 8.0)
    jax.config.update("jax_platforms", "cpu")
    for name, theirs, ours in ("mlp_step", mlp_step, steps.mlp_step), ("dt_step", dt_step, steps.dt_step):
        seconds = watch.medians({"jax": theirs(config), "bgtool": ours(config, Backends(CPU))})
        rates = {contender: round(1 / taken, 1) for contender, taken in seconds.items()}
        print(
            json.dumps({name: rates, "speedup": round(seconds["jax"] / seconds["bgtool"], 2), "jax": jax.__version__})
        )


if __name__ == "__main__":
    main()
