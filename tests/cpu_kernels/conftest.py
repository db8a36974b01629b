import pytest
import torch

from bgtool.backends.cpu_native import PATHS


@pytest.fixture(params=PATHS, autouse=True)
def instruction_set(request, monkeypatch):
    """Every test here runs on every path of this CPU."""
    monkeypatch.setenv("BGTOOL_ISA", request.param)
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def threads(monkeypatch):
    """Sets the kernels' thread count, and leaves torch's own alone."""
    return lambda count: monkeypatch.setattr(torch, "get_num_threads", lambda: count)
