import pytest
import torch
from cpu_kernels.accuracy import assert_gradient_as_accurate, in_float64, randomised

from bgtool.backends import cpu
from bgtool.models.denoiser import Denoiser


def case(batch, channels, horizon, width, depth, heads):
    model = randomised(Denoiser(channels, horizon, 3, 0, width, depth, heads))
    scaled, upstream = torch.randn(2, batch, horizon, channels)
    return model, scaled, 0.5 * torch.randn(batch, model.slots, width), upstream


def results(forward, model, scaled, modulation, upstream):
    """The output, and the gradients of the inputs and of the weights that it depends on."""
    inputs = [part.clone().requires_grad_() for part in (scaled, modulation)]
    weights = [weight for name, weight in model.named_parameters() if "encoder" not in name and weight.requires_grad]
    outputs = forward(*inputs)
    return outputs, *torch.autograd.grad(outputs, inputs + weights, upstream)


@pytest.mark.parametrize(
    "sizes", [(19, 8, 10, 64, 2, 4), (1, 3, 1, 6, 1, 1), (33, 70, 7, 15, 3, 5), (4, 5, 3, 8, 0, 2)]
)
def test_matches_float64(sizes):
    model, *arrays = case(*sizes)
    exact = in_float64(model)
    ours = results(cpu.denoiser(model), model, *arrays)
    assert "Recorded" in ours[0].grad_fn.name()
    truths = results(exact, exact, *(array.double() for array in arrays))
    for number, three in enumerate(zip(ours, results(model, model, *arrays), truths, strict=True)):
        assert_gradient_as_accurate(*three, number)
    with torch.no_grad():
        assert torch.equal(cpu.denoiser(model)(*arrays[:2]), ours[0])


def test_gradients_are_the_same_for_any_threads_and_frozen_weights(threads):
    model, *arrays = case(70, 8, 10, 64, 1, 4)
    threads(1)
    whole = results(cpu.denoiser(model), model, *arrays)
    threads(3)
    assert all(map(torch.equal, results(cpu.denoiser(model), model, *arrays), whole))
    assert all(map(torch.equal, results(cpu.denoiser(model.requires_grad_(False)), model, *arrays), whole))


@torch.no_grad()
def test_leaves_a_shared_modulation_to_torch():
    model, scaled, modulation, _ = case(5, 3, 4, 8, 1, 2)
    assert torch.equal(cpu.denoiser(model)(scaled, modulation[:1]), model(scaled, modulation[:1]))
