"""Sharing work among the processes that `torchrun` starts. They must all see one file system."""

import atexit
import json
import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from bgtool.errors import BgtoolError

LONGEST_WAIT = timedelta(days=7)  # A rank may idle while another trains.


def is_launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def own_gpu() -> str | None:
    if is_launched() and torch.cuda.is_available():
        return f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
    return None


def _leave() -> None:
    """The group's threads would otherwise outlive the interpreter, and now and then abort the process."""
    if dist.is_initialized():
        dist.destroy_process_group()


class Ranks:
    """All launched processes, or with `alone` just this one."""

    def __init__(self, alone: bool = False) -> None:
        self.number, self.count = 0, 1
        if is_launched() and not alone:
            if not dist.is_initialized():
                dist.init_process_group("gloo", timeout=LONGEST_WAIT)  # Only small messages pass; tensors go by file.
                atexit.register(_leave)
            self.number, self.count = dist.get_rank(), dist.get_world_size()

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.number :: self.count]

    def each[Item](self, work: Callable[[], Item]) -> list[Item]:
        """Run `work` on every rank and give all their results, which are JSON values. An error is raised on all."""
        if self.count == 1:
            return [work()]
        try:
            outcome: dict[str, Any] = {"result": work()}
        except BgtoolError as error:
            outcome = {"error": str(error)}
        outcomes = self._exchange(outcome)
        for outcome in outcomes:
            if "error" in outcome:
                raise BgtoolError(outcome["error"])
        return [outcome["result"] for outcome in outcomes]

    def first(self, work: Callable[[], Any]) -> Any:
        """Run `work` on the first rank, and give every rank its result."""
        return self.each(lambda: work() if self.number == 0 else None)[0]

    def _exchange(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        """As JSON, since torch's own gathering of objects unpickles."""
        encoded = json.dumps(message).encode()
        longest = torch.tensor(len(encoded))
        dist.all_reduce(longest, dist.ReduceOp.MAX)
        own = torch.frombuffer(bytearray(encoded.ljust(int(longest))), dtype=torch.uint8)
        gathered = [torch.empty_like(own) for _ in range(self.count)]
        dist.all_gather(gathered, own)
        return [json.loads(part.numpy().tobytes()) for part in gathered]
