"""Train d3rlpy's own Decision Transformer on one HDF5 file, score it in Maze2d and print one JSON line.

d3rlpy pins an older Gymnasium than bgtool needs, so this runs in an environment of its own (see docs/consumers.md).
The file is read with h5py, through D4RL's keys alone. bgtool supplies only the maze.
"""

import argparse
import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import d3rlpy
import h5py
import numpy as np
import torch

from bgtool.envs.tasks import Task, resolve_task

FIRST_EVALUATION_SEED = 1_000_000


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--env", required=True, help="a Maze2d task, or a maze layout file")
    parser.add_argument("--targets", type=float, nargs="+", required=True, help="target returns to score")
    parser.add_argument("--return-scale", type=float, default=0.01, help="multiplies rewards and returns")
    parser.add_argument("--steps", type=int, default=2000, help="training steps")
    parser.add_argument("--batch", type=int, default=64, help="windows in a training step")
    parser.add_argument("--layers", type=int, default=2, help="transformer blocks")
    parser.add_argument("--width", type=int, default=64, help="embedding size")
    parser.add_argument("--heads", type=int, default=1, help="attention heads")
    parser.add_argument("--context", type=int, default=20, help="steps in a window")
    parser.add_argument("--dropout", type=float, default=0.1, help="on embeddings, attention and residuals")
    parser.add_argument("--learning-rate", type=float, default=1e-3, help="reached after a twentieth of the steps")
    parser.add_argument("--episodes", type=int, default=32, help="evaluation episodes for each target")
    parser.add_argument("--seed", type=int, default=0, help="for training; evaluation starts are always the same")
    parser.add_argument("--device", default="cpu:0", help="in d3rlpy's spelling, such as cuda:0")
    return parser.parse_args()


def train(options: argparse.Namespace, limit: int) -> Any:
    with h5py.File(options.dataset, "r") as file:
        arrays = {key: file[key][:] for key in ("observations", "actions", "rewards", "terminals", "timeouts")}
    data = d3rlpy.dataset.MDPDataset(**arrays, action_space=d3rlpy.ActionSpace.CONTINUOUS)
    observations = arrays["observations"]
    warm_up = d3rlpy.optimizers.WarmupSchedulerFactory(max(1, options.steps // 20))
    d3rlpy.seed(options.seed)
    model = d3rlpy.algos.DecisionTransformerConfig(
        batch_size=options.batch,
        learning_rate=options.learning_rate,
        optim_factory=d3rlpy.optimizers.AdamWFactory(
            weight_decay=1e-4, clip_grad_norm=0.25, lr_scheduler_factory=warm_up
        ),
        encoder_factory=d3rlpy.models.VectorEncoderFactory([options.width], exclude_last_activation=True),
        # Given outright, since d3rlpy would otherwise find them in a Python loop over the rows.
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(
            mean=observations.mean(0, np.float64), std=observations.std(0, np.float64)
        ),
        reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(options.return_scale),
        context_size=options.context,
        num_heads=options.heads,
        num_layers=options.layers,
        attn_dropout=options.dropout,
        resid_dropout=options.dropout,
        embed_dropout=options.dropout,
        max_timestep=max(limit, *(episode.size() for episode in data.episodes)),
    ).create(device=options.device)
    quiet = d3rlpy.logging.NoopAdapterFactory()
    model.fit(data, options.steps, options.steps, logger_adapter=quiet, show_progress=sys.stderr.isatty())
    return model


@torch.no_grad()
def episode_returns(model: Any, task: Task, limit: int, target: float, episodes: int, device: str) -> np.ndarray:
    """Step all episodes together. d3rlpy's own one-episode wrapper shadows the first, and must agree."""
    config, network = model.config, model.impl.modules.transformer.eval()
    shadow = model.as_stateful_wrapper(target)
    env = task.make(episodes)
    observations = env.reset(range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + episodes))
    rewards, returns = np.zeros(episodes), np.zeros(episodes)
    # As in d3rlpy, a window is padded on the left before it is scaled, and timesteps count from 1.
    states, actions, to_go, timesteps = (
        torch.zeros(episodes, config.context_size, width, device=device)
        for width in (task.state_size, task.action_size, 1, 1)
    )
    for step in range(limit):
        states, actions, to_go, timesteps = (window.roll(-1, 1) for window in (states, actions, to_go, timesteps))
        states[:, -1], to_go[:, -1, 0] = torch.from_numpy(observations), torch.from_numpy(target - returns)
        actions[:, -1], timesteps[:, -1] = 0, step + 1
        scaled = config.observation_scaler.transform(states), actions, config.reward_scaler.transform(to_go)
        chosen = network(*scaled, timesteps[..., 0].long(), (timesteps[..., 0] == 0).float())[:, -1]
        if step < 2 * config.context_size:
            np.testing.assert_allclose(shadow.predict(observations[0], rewards[0]), chosen[0].cpu(), atol=1e-2)
        actions[:, -1] = chosen
        observations, rewards, _ = env.step(chosen.cpu().numpy())
        returns += rewards
    return returns


def main() -> None:
    options = parse_arguments()
    task = resolve_task(options.env)
    if task.limit is None:
        sys.exit(f"{options.env} has no episode limit. Name a Maze2d task or a layout file.")
    started = time.process_time()
    with redirect_stdout(sys.stderr):  # d3rlpy logs to stdout.
        model = train(options, task.limit)
    trained = time.process_time()
    results = []
    for target in options.targets:
        returns = episode_returns(model, task, task.limit, target, options.episodes, options.device)
        score, error = np.mean(task.score(returns)), np.std(task.score(returns)) / np.sqrt(len(returns))
        results.append({"target_return": target, "return": returns.mean(), "score": score, "standard_error": error})
    record = {
        **vars(options),
        "d3rlpy": d3rlpy.__version__,
        "results": results,
        "best": max(results, key=lambda result: result["score"]),
        "training_cpu_seconds": round(trained - started, 1),
        "evaluation_cpu_seconds": round(time.process_time() - trained, 1),
    }
    print(json.dumps(record, default=str))


if __name__ == "__main__":
    main()
