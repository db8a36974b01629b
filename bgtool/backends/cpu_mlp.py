"""An Mlp's forward and backward passes as one C++ call each, which autograd sees as one operation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bgtool.backends.cpu_native import chosen_path, empty, is_dense
from bgtool.models.mlp import Mlp


class FusedMlp:
    """Stands in for `module.forward`, and reads the weights at each call. A deep copy follows the copied module."""

    def __init__(self, module: Mlp) -> None:
        self.module, self.layers = module, [*module.hidden, module.head]

    def __call__(self, inputs: Tensor) -> Tensor:
        weights: list[Any] = [tensor for layer in self.layers for tensor in (layer.weight, layer.bias)]
        inputs = inputs.contiguous()
        if not self._fits(inputs, weights):
            return type(self.module).forward(self.module, inputs)  # It does what the kernel can't, or says why not.
        if torch.is_grad_enabled() and (inputs.requires_grad or any(weight.requires_grad for weight in weights)):
            return _Recorded.apply(self.module, inputs, *weights)
        return _forward(chosen_path(), _described(self.module, weights), inputs, 0)

    def _fits(self, inputs: Tensor, weights: list[Tensor]) -> bool:
        module, frequencies = self.module, self.module.frequencies
        if not (inputs.ndim and all(map(is_dense, (inputs, frequencies, *weights)))):
            return False
        size = inputs.shape[-1] + 2 * module.waves * frequencies.numel()
        for weight, bias in zip(weights[::2], weights[1::2], strict=True):
            if weight.shape != (bias.numel(), size):
                return False
            size = bias.numel()
        return 0 <= module.waves <= inputs.shape[-1] and inputs.numel() > 0


def _described(module: Mlp, weights: Sequence[Tensor]) -> tuple[Any, ...]:
    """MlpWeights of csrc/cpu/interface.h."""
    pairs = zip(weights[::2], weights[1::2], strict=True)
    layers = [(weight.data_ptr(), bias.data_ptr(), *weight.shape, 0, 0) for weight, bias in pairs]
    frequencies = module.frequencies
    return layers, frequencies.data_ptr(), frequencies.numel(), module.waves, module.norm


def _forward(path: Any, network: tuple[Any, ...], inputs: Tensor, memory: int) -> Tensor:
    leading = inputs.shape[:-1]
    outputs = empty(*leading, network[0][-1][2])
    path.mlp_forward(network, inputs.data_ptr(), outputs.data_ptr(), memory, leading.numel(), torch.get_num_threads())
    return outputs


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, module: Mlp, inputs: Tensor, *weights: Tensor) -> Tensor:
        path, network = chosen_path(), _described(module, weights)
        memory = empty(path.mlp_memory(network, inputs.shape[:-1].numel()))
        ctx.module, ctx.path = module, path
        ctx.save_for_backward(memory, inputs, *weights)
        return _forward(path, network, inputs, memory.data_ptr())

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (memory, inputs, *weights), (_, *wanted) = ctx.saved_tensors, ctx.needs_input_grad
        if torch.is_grad_enabled():  # The gradient will be differentiated in turn, which takes torch's own graph.
            sources = [tensor for tensor, want in zip((inputs, *weights), wanted, strict=True) if want]
            outputs = type(ctx.module).forward(ctx.module, inputs)
            found = iter(torch.autograd.grad(outputs, sources, d_outputs, create_graph=True))
            return None, *(next(found) if want else None for want in wanted)

        d_outputs, d_inputs = d_outputs.contiguous(), torch.empty_like(inputs) if wanted[0] else None
        network = _described(ctx.module, weights)
        layers = network[0]
        gradients: list[Tensor | None] = [None] * len(weights)
        for at in range(0, len(weights), 2):
            if wanted[at + 1] or wanted[at + 2]:
                gradients[at : at + 2] = weight, bias = torch.empty_like(weights[at]), torch.empty_like(weights[at + 1])
                layers[at // 2] = *layers[at // 2][:4], weight.data_ptr(), bias.data_ptr()
        ctx.path.mlp_backward(
            network,
            memory.data_ptr(),
            d_outputs.data_ptr(),
            0 if d_inputs is None else d_inputs.data_ptr(),
            inputs.shape[:-1].numel(),
            torch.get_num_threads(),
        )
        return None, d_inputs, *gradients
