import pytest
import torch
from cpu_kernels.accuracy import assert_as_accurate, in_float64, randomised

from bgtool.backends import cpu
from bgtool.errors import BgtoolError
from bgtool.models.mlp import Mlp


@pytest.mark.parametrize(
    ("sizes", "leading"),
    [
        ((6, 1, 64, 2, 2, True), (301,)),
        ((70, 40, 256, 3, 0, False), (3, 11)),
        ((61, 960, 128, 2, 4, False), (1,)),
        ((1, 7, 13, 1, 1, True), (2, 3, 17)),
        ((5, 99, 9, 2, 5, False), ()),
    ],
)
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


def test_checks_its_arguments():
    forward = cpu.mlp(Mlp(3, 2, 8, 1))
    assert forward(torch.zeros(0, 3)).shape == (0, 2)
    for wrong in torch.zeros(4, 2), torch.zeros(()), torch.zeros(4, 3).double(), torch.zeros(4, 3, device="meta"):
        with pytest.raises(ValueError, match="inputs must"):
            forward(wrong)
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
