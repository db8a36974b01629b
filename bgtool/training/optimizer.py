"""What the training loop needs of an optimiser. torch's own base class would add seconds of imports to each command."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class Optimizer:
    """All state exists from the start and changes in place, so that a CUDA graph or a checkpoint can hold it."""

    def __init__(self, parameters: Iterable[Tensor], learning_rate: float) -> None:
        self.parameters = list(parameters)
        self.learning_rate = self.parameters[0].new_tensor(learning_rate)
        self.states = [
            {"momentum": torch.zeros_like(parameter), "variance": torch.zeros_like(parameter)}
            for parameter in self.parameters
        ]

    def each(self, name: str) -> list[Tensor]:
        return [state[name] for state in self.states]

    def gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    def step(self) -> None:
        raise NotImplementedError

    def refresh(self) -> None:
        """Work between steps that a CUDA graph can't hold."""


class AdamW(Optimizer):
    def __init__(self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float) -> None:
        super().__init__(parameters, learning_rate)
        self.weight_decay = weight_decay
        for state in self.states:
            state["count"] = self.learning_rate.new_zeros(())

    @torch.no_grad()
    def step(self) -> None:
        adamw(
            self.parameters,
            self.gradients(),
            self.each("momentum"),
            self.each("variance"),
            [],
            self.each("count"),
            fused=True,
            capturable=self.learning_rate.is_cuda,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.learning_rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )
