import pytest
import torch
from cpu_kernels.accuracy import assert_as_accurate, assert_gradient_as_accurate, in_float64, randomised

from bgtool.backends import cpu
from bgtool.errors import BgtoolError
from bgtool.models.mlp import Mlp

SHAPES = [
    ((6, 1, 64, 2, 2, True), (301,)),
    ((70, 40, 256, 3, 0, False), (3, 11)),
    ((61, 960, 128, 2, 4, False), (19,)),
    ((1, 7, 13, 1, 1, True), (2, 3, 17)),
    ((5, 99, 9, 2, 5, False), (18,)),
]


@pytest.mark.parametrize(("sizes", "leading"), SHAPES)
@torch.no_grad()
def test_matches_float64(sizes, leading):
    module = randomised(Mlp(*sizes))
    inputs = 2 * torch.randn(*leading, sizes[0])
    assert_as_accurate(cpu.mlp(module)(inputs), module(inputs), in_float64(module)(inputs.double()))


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 30.0, 400.0, 1e7])
@torch.no_grad()
def test_waves_hold_at_any_scale(scale):
    module = randomised(Mlp(2, 8, 16, 1, waves=2))
    module.hidden[0].weight[:, :2] = 0  # Leaves only the sines and cosines.
    inputs = scale * torch.randn(200, 2)
    torch.testing.assert_close(cpu.mlp(module)(inputs), module(inputs), atol=5e-7, rtol=0)


@torch.no_grad()
def test_saturated_units_stay_accurate():
    module = randomised(Mlp(3, 5, 32, 2))
    inputs = 1e4 * torch.randn(100, 3)
    assert_as_accurate(cpu.mlp(module)(inputs), module(inputs), in_float64(module)(inputs.double()))


def test_a_row_depends_on_nothing_else(threads):
    forward = cpu.mlp(randomised(Mlp(6, 5, 128, 2, 2, True)))
    inputs = torch.randn(1501, 6)
    inputs[40, 3] = torch.nan
    threads(1)
    whole = forward(inputs)
    threads(3)
    assert whole.isnan().any(-1).nonzero().tolist() == [[40]]
    for rows in slice(None), slice(3, 4), slice(37, 62), slice(1, None, 7):
        torch.testing.assert_close(forward(inputs[rows]), whole[rows], atol=0, rtol=0, equal_nan=True)


def gradients(forward, module, inputs, upstream):
    inputs = inputs.clone().requires_grad_()
    sources = [inputs, *(weight for weight in module.parameters() if weight.requires_grad)]
    return torch.autograd.grad(forward(inputs), sources, upstream)


@pytest.mark.parametrize("leading", [(), (1,)])
@pytest.mark.parametrize("sizes", [sizes for sizes, _ in SHAPES])
def test_a_lone_row_and_its_gradients_match_float64(sizes, leading):
    """Torch is no yardstick here: it sums a lone row in lanes, which rounds less than its batches do."""
    module = randomised(Mlp(*sizes))
    exact, inputs, upstream = in_float64(module), 2 * torch.randn(*leading, sizes[0]), torch.randn(*leading, sizes[1])
    ours = cpu.mlp(module)(inputs), *gradients(cpu.mlp(module), module, inputs, upstream)
    truths = exact(inputs.double()), *gradients(exact, exact, inputs.double(), upstream.double())
    for found, truth in zip(ours, truths, strict=True):
        assert found.shape == truth.shape
        assert (found - truth).norm() <= 1e-5 * truth.norm()


@pytest.mark.parametrize(("sizes", "leading"), SHAPES)
def test_gradients_match_float64(sizes, leading):
    module = randomised(Mlp(*sizes))
    exact, inputs, upstream = in_float64(module), 2 * torch.randn(*leading, sizes[0]), torch.randn(*leading, sizes[1])
    for ours, theirs, truth in zip(
        gradients(cpu.mlp(module), module, inputs, upstream),
        gradients(module, module, inputs, upstream),
        gradients(exact, exact, inputs.double(), upstream.double()),
        strict=True,
    ):
        assert_gradient_as_accurate(ours, theirs, truth)


def test_gradients_are_the_same_for_any_threads_and_frozen_layers(threads):
    module = randomised(Mlp(6, 5, 128, 3, 2, True))
    arguments = cpu.mlp(module), module, torch.randn(700, 6), torch.randn(5).expand(700, 5)
    threads(1)
    whole = gradients(*arguments)
    threads(3)
    assert all(map(torch.equal, gradients(*arguments), whole))
    module.hidden[1].requires_grad_(False)
    module.head.weight.requires_grad_(False)
    assert all(map(torch.equal, gradients(*arguments), whole[:3] + whole[5:7] + whole[8:]))
    module.requires_grad_(False)
    assert torch.equal(gradients(*arguments)[0], whole[0])


def test_a_gradient_can_be_differentiated():
    module, inputs = randomised(Mlp(3, 1, 8, 2, 1, True)), torch.randn(5, 3, requires_grad=True)

    def penalty_gradient(forward):
        (slope,) = torch.autograd.grad(forward(inputs).square().sum(), inputs, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(module.parameters()))

    torch.testing.assert_close(penalty_gradient(cpu.mlp(module)), penalty_gradient(module), atol=1e-4, rtol=1e-4)


def test_leaves_to_torch_what_it_cannot_take():
    module = Mlp(3, 2, 8, 1)
    forward = cpu.mlp(module)
    assert forward(torch.zeros(0, 3)).shape == (0, 2)
    for wrong in torch.zeros(4, 2), torch.zeros(()), torch.zeros(4, 3).double():
        with pytest.raises((RuntimeError, IndexError)):
            forward(wrong)
    inputs = torch.randn(4, 3).double()
    assert torch.equal(module.double()(inputs), forward(inputs))
    assert not cpu.covers(Mlp(3, 2, 8, 1).double()) and not cpu.covers(torch.nn.Linear(3, 2))
    with pytest.raises(ValueError, match="no CPU kernel covers"):
        cpu.mlp(Mlp(3, 2, 8, 1).double())


def test_the_variable_chooses_the_path(instruction_set, monkeypatch):
    assert cpu.instruction_set() == instruction_set
    monkeypatch.setenv("BGTOOL_ISA", "avx3")
    with pytest.raises(BgtoolError, match="portable"):
        cpu.instruction_set()


def test_leaves_the_callers_denormals_alone():
    cpu.mlp(Mlp(3, 2, 8, 1))(torch.zeros(1, 3))
    assert (torch.tensor(1e-30) * 1e-10).item() > 0
