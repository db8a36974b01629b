"""Train Hugging Face's Decision Transformer on one HDF5 file with its Trainer, score it and print one JSON line.

Needs transformers, datasets and accelerate. The file is read with h5py, through D4RL's keys alone; bgtool supplies
only the env. Its actions must lie within ±1, since the model ends in a tanh.
"""

import argparse
import json
import sys
import time
from contextlib import closing, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import h5py
import numpy as np
import torch
import transformers

from bgtool.envs.tasks import Task, resolve_task

FIRST_EVALUATION_SEED = 1_000_000
COLUMNS = {"observations": "observations", "actions": "actions", "rewards": "rewards", "dones": "terminals"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--env", required=True, help="a task, a Gymnasium id or a maze layout file")
    parser.add_argument("--target-return", type=float, help="by default the file's, else its best episode's")
    parser.add_argument("--return-scale", type=float, help="by default the file's, else 1 / its largest return")
    parser.add_argument("--steps", type=int, default=1500, help="training steps")
    parser.add_argument("--batch", type=int, default=64, help="windows in a training step")
    parser.add_argument("--layers", type=int, default=2, help="transformer blocks")
    parser.add_argument("--width", type=int, default=64, help="embedding size")
    parser.add_argument("--context", type=int, default=20, help="steps in a window")
    parser.add_argument("--learning-rate", type=float, default=3e-3, help="reached after a twentieth of the steps")
    parser.add_argument("--episodes", type=int, default=32, help="evaluation episodes")
    parser.add_argument("--seed", type=int, default=0, help="for training; evaluation starts are always the same")
    return parser.parse_args()


def read_episodes(path: Path) -> tuple[datasets.Dataset, dict[str, Any]]:
    """One record an episode, as the Hub's Decision Transformer datasets have, and bgtool's advice if there is any."""
    with h5py.File(path, "r") as file:
        ends = np.flatnonzero(np.logical_or(file["terminals"][:], file["timeouts"][:])[:-1]) + 1
        columns = {name: [part.tolist() for part in np.split(file[key][:], ends)] for name, key in COLUMNS.items()}
        return datasets.Dataset.from_dict(columns), json.loads(file.attrs.get("bgtool", "{}"))


class Windows:
    """A collator that draws a window from anywhere in the data for each record of a batch, padded on the left."""

    def __init__(self, episodes: datasets.Dataset, context: int, return_scale: float | None) -> None:
        records = list(episodes.with_format("numpy"))
        self.states, self.actions = (np.concatenate([each[key] for each in records]) for key in list(COLUMNS)[:2])
        self.to_go = np.concatenate([each["rewards"][::-1].cumsum()[::-1] for each in records])
        self.timesteps = np.concatenate([np.arange(len(each["rewards"])) for each in records])
        self.mean, self.deviation = self.states.mean(0, np.float64), self.states.std(0, np.float64) + 1e-6
        self.context, self.return_scale = context, return_scale or 1 / float(np.abs(self.to_go).max())

    def inputs(
        self, states: np.ndarray, actions: np.ndarray, to_go: np.ndarray, timesteps: np.ndarray
    ) -> dict[str, Any]:
        """The model's arguments for windows whose padding has negative timesteps."""
        real = (timesteps >= 0)[..., None]
        values = {
            "states": (states - self.mean) / self.deviation,
            "actions": actions,
            "returns_to_go": self.return_scale * to_go[..., None],
        }
        tensors = {name: torch.tensor(value * real, dtype=torch.float32) for name, value in values.items()}
        return tensors | {
            "timesteps": torch.tensor(timesteps.clip(0)),
            "attention_mask": torch.tensor(real[..., 0] * 1),
        }

    def __call__(self, records: list[Any]) -> dict[str, Any]:
        last, offsets = np.random.randint(len(self.states), size=(len(records), 1)), np.arange(1 - self.context, 1)
        rows = (last + offsets).clip(0)
        return self.inputs(self.states[rows], self.actions[rows], self.to_go[rows], self.timesteps[last] + offsets)


class ActionTrainer(transformers.Trainer):
    def compute_loss(self, model: Any, inputs: dict[str, Any], *_: Any, **__: Any) -> torch.Tensor:
        errors = (model(**inputs).action_preds - inputs["actions"]).square()
        return errors[inputs["attention_mask"] > 0].mean()


def train(windows: Windows, limit: int, options: argparse.Namespace) -> Any:
    transformers.set_seed(options.seed)
    config = transformers.DecisionTransformerConfig(
        state_dim=windows.states.shape[1],
        act_dim=windows.actions.shape[1],
        hidden_size=options.width,
        n_layer=options.layers,
        max_ep_len=max(limit, int(windows.timesteps.max()) + 1),
        use_cache=False,
    )
    model = transformers.DecisionTransformerModel(config)
    with TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=options.steps,
            per_device_train_batch_size=options.batch,
            learning_rate=options.learning_rate,
            warmup_steps=options.steps // 20,
            weight_decay=1e-4,
            max_grad_norm=0.25,
            seed=options.seed,
            remove_unused_columns=False,
            save_strategy="no",
            report_to="none",
            disable_tqdm=not sys.stderr.isatty(),
        )
        # The collator draws its own rows, so the Trainer's records only set the size of each batch.
        ActionTrainer(model, arguments, windows, range(options.steps * options.batch)).train()
    return model.cpu().eval()


@torch.no_grad()
def episode_returns(model: Any, windows: Windows, task: Task, target: float, episodes: int) -> np.ndarray:
    shape, returns = (episodes, windows.context), np.zeros(episodes)
    states, actions, to_go = np.zeros((*shape, task.state_size)), np.zeros((*shape, task.action_size)), np.zeros(shape)
    with closing(task.make(episodes)) as env:
        observations = env.reset(range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + episodes))
        for step in range(task.limit):
            states, actions, to_go = (np.roll(window, -1, 1) for window in (states, actions, to_go))
            states[:, -1], actions[:, -1], to_go[:, -1] = observations, 0, target - returns
            timesteps = np.broadcast_to(np.arange(step + 1 - windows.context, step + 1), shape)
            actions[:, -1] = model(**windows.inputs(states, actions, to_go, timesteps)).action_preds[:, -1].numpy()
            observations, rewards, finished = env.step(actions[:, -1])
            returns += rewards
            if finished.all():
                break
    return returns


def main() -> None:
    options = parse_arguments()
    task = resolve_task(options.env)
    if task.limit is None:
        sys.exit(f"{options.env} has no episode limit. Name an env that has one.")
    started = time.process_time()
    episodes, advice = read_episodes(options.dataset)
    windows = Windows(episodes, options.context, options.return_scale or advice.get("return_scale"))
    best = float(windows.to_go[windows.timesteps == 0].max())
    target = advice.get("target_return", best) if options.target_return is None else options.target_return
    with redirect_stdout(sys.stderr):  # The Trainer logs to stdout.
        model = train(windows, task.limit, options)
    scores = task.score(episode_returns(model, windows, task, target, options.episodes))
    record = {
        **vars(options),
        "transformers": transformers.__version__,
        "target_return": target,
        "return_scale": windows.return_scale,
        "score": scores.mean(),
        "standard_error": scores.std() / np.sqrt(len(scores)),
        "cpu_seconds": round(time.process_time() - started, 1),
    }
    print(json.dumps(record, default=str))


if __name__ == "__main__":
    main()
