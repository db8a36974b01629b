import pytest
import torch

from bgtool.backends import cpu
from bgtool.training.soap import LONGEST_ROTATED_SIDE, Soap

LONG = LONGEST_ROTATED_SIDE + 1
SHAPES = [(64, 64), (37, 19), (1, 40), (40, 1), (LONG, 9), (9, LONG), (LONG, LONG), (21,), (), (2, 3, 4)]


def trained(kind, shapes, dtype=torch.float32):
    """Six steps in random bases, of which the first parameter sits out the third."""
    torch.manual_seed(0)
    optimizer = kind([torch.zeros(shape, dtype=dtype) for shape in shapes], 0.1)
    for state in optimizer.states:
        for side in sorted({"left", "right"} & state.keys()):
            state[side].copy_(torch.linalg.qr(torch.randn(state[side].shape)).Q)
        state["variance"].fill_(0.01)
    for step in range(6):
        for weight in optimizer.parameters:
            weight.grad = torch.randn(weight.shape).to(dtype)
        if step == 2 and len(shapes) > 1:
            optimizer.parameters[0].grad = None
        optimizer.step()
    return [
        {name: value.tril() if "gram" in name else value for name, value in state.items()} | {"weight": weight}
        for weight, state in zip(optimizer.parameters, optimizer.states, strict=True)
    ]


def test_matches_float64():
    ours, exact = trained(cpu.FusedSoap, SHAPES), trained(Soap, SHAPES, torch.float64)
    torch.testing.assert_close(ours, exact, check_dtype=False, atol=1e-5, rtol=1e-5)


def test_is_the_same_for_any_threads(threads):
    threads(1)
    alone = trained(cpu.FusedSoap, [(128, 128)] * 2)
    threads(3)
    torch.testing.assert_close(trained(cpu.FusedSoap, [(128, 128)] * 2), alone, atol=0, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_leaves_other_types_to_torch(dtype):
    torch.testing.assert_close(trained(cpu.FusedSoap, [(5, 3)], dtype), trained(Soap, [(5, 3)], dtype), atol=0, rtol=0)
