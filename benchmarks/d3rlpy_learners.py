"""Score d3rlpy's own BC, TD3+BC and IQL on plain against expanded data, and print one JSON line.

Both datasets go through `bgtool export --to transitions`, and the last checkpoint is scored. d3rlpy pins an older
Gymnasium than bgtool needs, so this runs in an environment of its own (see docs/consumers.md).
"""

import argparse
import json
import sys
import time
from contextlib import closing, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import d3rlpy
import numpy as np
from d3rlpy import algos, preprocessing

import bgtool
from bgtool.envs.tasks import Task, resolve_task

FIRST_EVALUATION_SEED = 1_000_000
LEARNERS = ("bc", "td3+bc", "iql")
Arrays = dict[str, np.ndarray]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("plain", type=Path, help="the original dataset")
    parser.add_argument("expanded", type=Path, help="its expansion")
    parser.add_argument("--env", required=True, help="a task, a Gymnasium id or a maze layout file")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=LEARNERS, help="which to train")
    parser.add_argument("--seeds", type=int, default=3, help="training seeds; evaluation starts are always the same")
    parser.add_argument("--steps", type=int, default=5000, help="training steps")
    parser.add_argument("--batch", type=int, default=256, help="transitions in a training step")
    parser.add_argument("--width", type=int, default=64, help="of each network's hidden layers")
    parser.add_argument("--layers", type=int, default=2, help="hidden layers")
    parser.add_argument("--learning-rate", type=float, default=1e-3, help="of every network")
    parser.add_argument("--gamma", type=float, default=0.99, help="the discount")
    parser.add_argument("--tau", type=float, default=0.02, help="target update rate; d3rlpy's 0.005 needs more steps")
    parser.add_argument("--episodes", type=int, default=20, help="evaluation episodes for each seed")
    parser.add_argument("--device", default="cpu:0", help="in d3rlpy's spelling, such as cuda:0")
    return parser.parse_args()


def exported(dataset: Path) -> Arrays:
    with TemporaryDirectory() as folder:
        return dict(np.load(bgtool.export(dataset, "transitions", Path(folder, "steps.npz"))["dataset"]))


def configure(learner: str, plain: Arrays, options: argparse.Namespace) -> Any:
    """d3rlpy's defaults, but for the flags. The scales are the plain data's, so that both arms get the same."""
    encoder, rate = d3rlpy.models.VectorEncoderFactory([options.width] * options.layers), options.learning_rate
    observations, actions = plain["observations"].astype(np.float64), plain["actions"]
    common = {
        "batch_size": options.batch,
        "observation_scaler": preprocessing.StandardObservationScaler(observations.mean(0), observations.std(0)),
        "action_scaler": preprocessing.MinMaxActionScaler(actions.min(0), actions.max(0)),
    }
    if learner == "bc":
        return algos.BCConfig(learning_rate=rate, encoder_factory=encoder, **common)
    common |= {
        "gamma": options.gamma,
        "tau": options.tau,
        "reward_scaler": preprocessing.MultiplyRewardScaler(1 / float(np.abs(plain["rewards"]).max())),
        **{f"{network}_learning_rate": rate for network in ("actor", "critic")},
        **{f"{network}_encoder_factory": encoder for network in ("actor", "critic")},
    }
    return (
        algos.IQLConfig(value_encoder_factory=encoder, **common)
        if learner == "iql"
        else algos.TD3PlusBCConfig(**common)
    )


def train(config: Any, arrays: Arrays, seed: int, options: argparse.Namespace) -> Any:
    """d3rlpy's buffers hold episodes, so batches of single transitions go straight to its `update`."""
    d3rlpy.seed(seed)
    model, random = config.create(device=options.device), np.random.default_rng(seed)
    model.create_impl(arrays["observations"].shape[1:], arrays["actions"].shape[1])
    for _ in range(options.steps):
        rows = random.integers(len(arrays["rewards"]), size=options.batch)
        batch = {key: values[rows].reshape(options.batch, -1).astype(np.float32) for key, values in arrays.items()}
        unused = {"next_actions": np.zeros_like(batch["actions"]), "transitions": []}
        model.update(d3rlpy.dataset.TransitionMiniBatch(**batch, **unused, intervals=np.ones_like(batch["rewards"])))
    return model


def score(model: Any, task: Task, episodes: int) -> float:
    returns = np.zeros(episodes)
    with closing(task.make(episodes)) as env:
        observations = env.reset(range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + episodes))
        for _ in range(task.limit):
            observations, rewards, finished = env.step(model.predict(observations))
            returns += rewards
            if finished.all():
                break
    return float(np.mean(task.score(returns)))


def compare(learner: str, arms: dict[str, Arrays], task: Task, options: argparse.Namespace) -> dict[str, Any]:
    started, scores = time.process_time(), {arm: [] for arm in arms}
    for seed in range(options.seeds):
        for arm, arrays in arms.items():
            model = train(configure(learner, arms["plain"], options), arrays, seed, options)
            scores[arm].append(score(model, task, options.episodes))
            print(f"{learner}, seed {seed}, {arm}: {scores[arm][-1]:.1f}", flush=True)
    gains = np.subtract(scores["expanded"], scores["plain"])
    return {
        **{arm: {"score": np.mean(values), "scores": values} for arm, values in scores.items()},
        "gain": gains.mean(),
        "gain_standard_error": gains.std(ddof=1) / np.sqrt(len(gains)) if len(gains) > 1 else None,
        "cpu_seconds": round(time.process_time() - started, 1),
    }


def main() -> None:
    options = parse_arguments()
    task = resolve_task(options.env)
    if task.limit is None:
        sys.exit(f"{options.env} has no episode limit. Name an env that has one.")
    arms = {"plain": exported(options.plain), "expanded": exported(options.expanded)}
    with redirect_stdout(sys.stderr):  # d3rlpy logs to stdout.
        results = {learner: compare(learner, arms, task, options) for learner in options.learners}
    record = {
        **vars(options),
        "d3rlpy": d3rlpy.__version__,
        "normalised": task.reference is not None,
        "transitions": {arm: len(arrays["rewards"]) for arm, arrays in arms.items()},
        "results": results,
        "mean_gain": np.mean([result["gain"] for result in results.values()]),
    }
    print(json.dumps(record, default=str))


if __name__ == "__main__":
    main()
