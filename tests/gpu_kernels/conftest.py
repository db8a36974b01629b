from types import SimpleNamespace

import pytest
import torch
from gpu_kernels.pretend_gpu import pretend_gpu


@pytest.fixture
def pretend(folder):
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("there is a real GPU")
    with pretend_gpu() as state:
        yield state


@pytest.fixture
def any_gpu(request, folder):
    """The real GPU, or else a pretend one."""
    return SimpleNamespace(is_real=True) if torch.cuda.is_available() else request.getfixturevalue("pretend")
