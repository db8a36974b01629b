"""The one training loop: schedules, checkpoints, resuming, logs and CUDA graphs."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from bgtool import console
from bgtool.errors import BgtoolError
from bgtool.hashing import derive_seed
from bgtool.randomness import seeded
from bgtool.tensors import load_tensors, save_tensors
from bgtool.training.graphs import GraphedStep
from bgtool.training.optimizer import Optimizer

CHUNK = 20  # Steps between reseeding, loss checks and changes of learning rate.
LOG_EVERY = 5 * CHUNK
CHECKPOINT_SECONDS = 20.0
# Starts a number of steps, seeded by a key. The function that it gives waits for them and returns their losses' sum.
Stepper = Callable[[int, tuple[object, ...]], Callable[[], Tensor]]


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
    draws_as: str = ""  # with `seed`, decides the batches; by default the name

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


def with_weight_decay(job: Job, weights: Sequence[Tensor], rate: float) -> Job:
    """These weights shrink by `rate` at each step of the highest learning rate, and in proportion at the others."""

    def step() -> Tensor:
        with torch.no_grad():
            torch._foreach_mul_(list(weights), 1 - rate / job.learning_rate * job.optimizer.learning_rate)
        return job.step()

    return replace(job, step=step)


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
    if (steppers := _steppers(jobs, device)) is None:
        for job in jobs:
            _run([job], start, stop, device, advance)
        return
    saved_at = time.monotonic()
    for done in range(start, stop, CHUNK):
        count = min(CHUNK, stop - done)
        for job in jobs:
            job.set_learning_rate(done)
        started = [
            steps(count, (job.seed, job.draws_as or job.name, done)) for job, steps in zip(jobs, steppers, strict=True)
        ]
        losses = [float(finish() / count) for finish in started]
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


def _steppers(jobs: Sequence[Job], device: torch.device) -> list[Stepper] | None:
    """None where the GPU can't hold the jobs together. In turn they give the same weights."""
    try:
        return [stepper(job, device) for job in jobs]
    except torch.OutOfMemoryError:
        if len(jobs) == 1:
            raise
        return None


def stepper(job: Job, device: torch.device) -> Stepper:
    def in_python(count: int, key: tuple[object, ...]) -> Callable[[], Tensor]:
        with seeded(*key):
            total = torch.stack([job.step() for _ in range(count)]).sum()
        return lambda: total

    if device.type != "cuda":
        return in_python
    before = {name: tensor.clone() for name, tensor in job.tensors().items()}
    try:
        graph = GraphedStep(job.step, device)
    finally:
        _restore(job, before)
    return lambda count, key: graph.start(count, derive_seed(*key))


def _restore(job: Job, tensors: dict[str, Tensor]) -> None:
    """Set a job's state in place, where a CUDA graph will find it."""
    for name, tensor in job.tensors().items():
        tensor.copy_(tensors[name])
