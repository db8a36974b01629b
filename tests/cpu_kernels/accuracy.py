import copy

import torch


def randomised(module):
    """`module` with no weight left at zero or one, and activations of about unit size."""
    with torch.no_grad():
        for weight in module.parameters():
            if weight.ndim == 2:
                weight.normal_(std=0.7 * weight.shape[1] ** -0.5)
            else:
                weight.add_(0.2 * torch.randn_like(weight))
    return module


def in_float64(module):
    return copy.deepcopy(module).double()


def assert_as_accurate(ours, theirs, exact, name=""):
    """Our RMS error is at most twice torch's. On a few numbers torch can be exact by luck, hence the floor."""
    assert ours.shape == exact.shape and ours.dtype == torch.float32

    def rms(values):
        return values.square().mean().sqrt().item()

    floor = torch.finfo(torch.float32).eps * rms(exact) * (4 if exact.numel() < 64 else 0)
    assert rms(ours - exact) <= max(2 * rms(theirs - exact), floor), name


def assert_gradient_as_accurate(ours, theirs, exact, name=""):
    """Within a few units in the last place, luck decides, and whether torch cuts a long sum into blocks."""
    if (ours - exact).norm() > 8 * torch.finfo(torch.float32).eps * exact.norm():
        assert_as_accurate(ours, theirs, exact, name)
