"""A network's forward and backward passes as one C++ call each, which autograd sees as one operation."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from bgtool.backends.cpu_native import chosen_path, empty, is_dense
from bgtool.models.denoiser import Denoiser


class FusedNetwork:
    """Stands in for `module.forward`, and reads the weights at each call. A deep copy follows the copied module."""

    kernel: str  # what the names of its C++ functions start with

    def __init__(self, module: Any) -> None:
        self.module = module

    def layers(self) -> list[Any]:
        raise NotImplementedError

    def outputs(self, inputs: Sequence[Tensor], sizes: list[torch.Size]) -> tuple[int, tuple[int, ...]] | None:
        """The number of rows and the output's shape, if the kernel takes these inputs with weights of these sizes."""
        raise NotImplementedError

    def settings(self) -> tuple[object, ...]:
        """What the kernel takes after the layers."""
        raise NotImplementedError

    def definition(self, *inputs: Tensor) -> Tensor:
        return type(self.module).forward(self.module, *inputs)

    def weights(self) -> list[Tensor]:
        return [tensor for layer in self.layers() for tensor in (layer.weight, layer.bias)]

    def fits(self, inputs: list[Tensor], weights: list[Tensor]) -> tuple[int, tuple[int, ...]] | None:
        """As `outputs`, once every tensor is one whose address the kernel can take."""
        sizes = [weight.shape for weight in weights[::2]]
        paired = [bias.shape for bias in weights[1::2]] == [size[:1] for size in sizes]
        return self.outputs(inputs, sizes) if paired and all(map(is_dense, inputs + weights)) else None

    def run(self, *given: Tensor) -> Tensor:
        inputs, weights = [part.contiguous() for part in given], self.weights()
        tensors = inputs + weights
        if not ((outputs := self.fits(inputs, weights)) and outputs[0]):
            return self.definition(*given)  # It does what the kernel can't, or says why not.
        call = Call(self, len(inputs), *outputs)
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return _Recorded.apply(call, *tensors)
        return call.forward(call.network(weights), inputs, 0)


class FusedMlp(FusedNetwork):
    kernel = "mlp"
    __call__ = FusedNetwork.run

    def layers(self) -> list[Any]:
        return [*self.module.hidden, self.module.head]

    def outputs(self, inputs: Sequence[Tensor], sizes: list[torch.Size]) -> tuple[int, tuple[int, ...]] | None:
        shape, waves, frequencies = inputs[0].shape, self.module.waves, self.module.frequencies
        fits = (
            shape
            and 0 <= waves <= shape[-1]
            and is_dense(frequencies)
            and sizes[0][1] == shape[-1] + 2 * waves * frequencies.numel()
            and all(earlier[0] == later[1] for earlier, later in pairwise(sizes))
        )
        return (shape[:-1].numel(), (*shape[:-1], sizes[-1][0])) if fits else None

    def settings(self) -> tuple[object, ...]:
        frequencies = self.module.frequencies
        return frequencies.data_ptr(), frequencies.numel(), self.module.waves, self.module.norm


class FusedDenoiser(FusedNetwork):
    """The kernel takes the position table as a third input."""

    kernel = "denoiser"

    def layers(self) -> list[Any]:
        return denoiser_layers(self.module)

    def __call__(self, scaled: Tensor, modulation: Tensor) -> Tensor:
        return self.run(scaled, modulation, self.module.position)

    def definition(self, *inputs: Tensor) -> Tensor:
        return super().definition(*inputs[:2])

    def outputs(self, inputs: Sequence[Tensor], sizes: list[torch.Size]) -> tuple[int, tuple[int, ...]] | None:
        model, rows = self.module, len(inputs[0])
        width, shape = model.width, (rows, model.horizon, model.channels)
        block = [(3 * width, width), (width, width), (2 * width, width), (width, 2 * width)]
        fits = (
            [part.shape for part in inputs] == [shape, (rows, model.slots, width), (model.horizon, width)]
            and sizes == [(width, model.channels), *block * model.depth, (model.channels, width)]
            and width % model.heads == 0
        )
        return (rows, shape) if fits else None

    def settings(self) -> tuple[object, ...]:
        return self.module.horizon, self.module.heads


def denoiser_layers(denoiser: Denoiser) -> list[nn.Module]:
    inner = [getattr(block, name) for block in denoiser.blocks for name in ("qkv", "mix", "up", "down")]
    return [denoiser.embed, *inner, denoiser.head]


class Call:
    """One forward pass, and the backward pass that may follow it on the same instruction set."""

    def __init__(self, fused: FusedNetwork, inputs: int, rows: int, shape: tuple[int, ...]) -> None:
        self.fused, self.inputs, self.rows, self.shape = fused, inputs, rows, shape
        self.kernel, self.settings = getattr(chosen_path(), fused.kernel), fused.settings()

    def network(self, weights: Sequence[Tensor], gradients: Sequence[Tensor | None] = ()) -> tuple[object, ...]:
        addresses = _addresses(gradients) or [0] * len(weights)
        layers = [
            (weights[at].data_ptr(), weights[at + 1].data_ptr(), *weights[at].shape, addresses[at], addresses[at + 1])
            for at in range(0, len(weights), 2)
        ]
        return layers, *self.settings

    def forward(self, network: tuple[object, ...], inputs: Sequence[Tensor], memory: int) -> Tensor:
        outputs = empty(*self.shape)
        self.kernel.forward(network, _addresses(inputs), outputs.data_ptr(), memory, self.rows, torch.get_num_threads())
        return outputs


def _addresses(tensors: Sequence[Tensor | None]) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


class _Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor) -> Tensor:
        network = call.network(tensors[call.inputs :])
        memory = empty(call.kernel.memory(network, call.rows))
        ctx.call = call
        ctx.save_for_backward(memory, *tensors)
        return call.forward(network, tensors[: call.inputs], memory.data_ptr())

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        call, (memory, *tensors), (_, *wanted) = ctx.call, ctx.saved_tensors, ctx.needs_input_grad
        if torch.is_grad_enabled():  # The gradient will be differentiated in turn, which takes torch's own graph.
            sources = [tensor for tensor, want in zip(tensors, wanted, strict=True) if want]
            outputs = call.fused.definition(*tensors[: call.inputs])
            found = iter(torch.autograd.grad(outputs, sources, d_outputs, create_graph=True))
            return None, *(next(found) if want else None for want in wanted)

        for at in range(call.inputs, len(tensors), 2):  # A layer's weight and bias get their gradients together.
            wanted[at] = wanted[at + 1] = wanted[at] or wanted[at + 1]
        gradients = [torch.empty_like(tensor) if want else None for tensor, want in zip(tensors, wanted, strict=True)]
        network, d_outputs = call.network(tensors[call.inputs :], gradients[call.inputs :]), d_outputs.contiguous()
        d_inputs, threads = _addresses(gradients[: call.inputs]), torch.get_num_threads()
        call.kernel.backward(network, memory.data_ptr(), d_outputs.data_ptr(), d_inputs, call.rows, threads)
        return None, *gradients
