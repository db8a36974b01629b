"""The one training loop: schedules, checkpoints, resuming, logs and CUDA graphs."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from bgtool import console
from bgtool.errors import BgtoolError
from bgtool.randomness import seeded
from bgtool.tensors import load_tensors, save_tensors
from bgtool.training.graphs import graphed
from bgtool.training.optimizer import Optimizer

CHUNK = 20  # Steps between reseeding, loss checks and changes of learning rate.
LOG_EVERY = 5 * CHUNK
CHECKPOINT_SECONDS = 20.0


@dataclass
class Job:
    """One model's training. `step` draws a batch with torch's generator, updates the model and returns the loss."""

    name: str
    state: nn.Module  # everything that `step` changes, apart from the optimiser
    optimizer: Optimizer
    step: Callable[[], Tensor]
    steps: int
    learning_rate: float
    seed: int
    checkpoint: Path
    log: Path

    def tensors(self) -> dict[str, Tensor]:
        """Live views of all that a checkpoint holds."""
        tensors = dict(self.state.state_dict())
        for index, entries in enumerate(self.optimizer.states):
            tensors |= {f"optimizer.{index}.{name}": tensor for name, tensor in entries.items()}
        return tensors

    def set_learning_rate(self, done: int) -> None:
        """A short warm-up, then a cosine to zero."""
        middle = min(done + CHUNK / 2, (done + self.steps) / 2) / self.steps
        factor = min(middle / 0.03, 1.0) * (1 + math.cos(math.pi * middle)) / 2
        self.optimizer.learning_rate.fill_(self.learning_rate * factor)


def descend(optimizer: Optimizer, loss: Tensor) -> Tensor:
    for parameter in optimizer.parameters:
        parameter.grad = None
    loss.backward()
    optimizer.step()
    return loss.detach()


def train(jobs: Sequence[Job], device: torch.device) -> None:
    """Train independent jobs to their ends: all at once on a GPU, in turn on a CPU, which one job fills."""
    for group in [jobs] if device.type == "cuda" else [[job] for job in jobs]:
        _train_together(group, device)


def _train_together(jobs: Sequence[Job], device: torch.device) -> None:
    saved = {job.name: load_tensors(job.checkpoint) for job in jobs if job.checkpoint.exists()}
    done = {job.name: int(saved[job.name].pop("done")) if job.name in saved else 0 for job in jobs}
    for job in jobs:
        if job.name in saved:
            _restore(job, saved[job.name])
    label = ", ".join(job.name for job in jobs)
    with console.progress(label, sum(job.steps for job in jobs), sum(done.values())) as advance:
        while running := [job for job in jobs if done[job.name] < job.steps]:
            # Jobs that are behind, after an interruption between two checkpoint files, catch up first.
            start = min(done[job.name] for job in running)
            stop = min(job.steps if done[job.name] == start else done[job.name] for job in running)
            running = [job for job in running if done[job.name] == start]
            _run(running, start, stop, device, advance)
            done |= {job.name: stop for job in running}


def _run(jobs: Sequence[Job], start: int, stop: int, device: torch.device, advance: Callable[[int], None]) -> None:
    step_all = stepper(jobs, device)
    saved_at = time.monotonic()
    for done in range(start, stop, CHUNK):
        count = min(CHUNK, stop - done)
        for job in jobs:
            job.set_learning_rate(done)
        with seeded(jobs[0].seed, jobs[0].name, done):
            losses = (sum(step_all() for _ in range(count)) / torch.tensor(count)).tolist()
        finished = done + count == stop
        for job, loss in zip(jobs, losses, strict=True):
            if not math.isfinite(loss):
                raise BgtoolError(
                    f"The loss of the {job.name} model became {loss} by step {done + count}. "
                    "Lower its learning_rate in a --config file, and look for extreme values with `bgtool inspect`."
                )
            job.optimizer.refresh()
            if finished or (done + count) % LOG_EVERY == 0:
                with job.log.open("a") as log:
                    log.write(json.dumps({"model": job.name, "step": done + count, "loss": loss}) + "\n")
        if finished or time.monotonic() - saved_at > CHECKPOINT_SECONDS:
            for job in jobs:
                save_tensors(job.checkpoint, job.tensors() | {"done": torch.tensor(done + count)})
            saved_at = time.monotonic()
        advance(count * len(jobs))


def stepper(jobs: Sequence[Job], device: torch.device) -> Callable[[], Tensor]:
    """A function that takes one step of every job and gives their losses."""
    if device.type != "cuda":
        return lambda: torch.stack([job.step() for job in jobs])
    before = [_snapshot(job) for job in jobs]
    with seeded("warm-up"):
        replay = graphed([job.step for job in jobs])
    for job, tensors in zip(jobs, before, strict=True):
        _restore(job, tensors)
    return replay


def _snapshot(job: Job) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in job.tensors().items()}


def _restore(job: Job, tensors: dict[str, Tensor]) -> None:
    """Set a job's state in place, where a CUDA graph will find it."""
    for name, tensor in job.tensors().items():
        tensor.copy_(tensors[name])
