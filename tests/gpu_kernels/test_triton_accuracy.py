"""Each Triton kernel's error against float64 is at most twice PyTorch's, in the interpreter and on a GPU."""

import pytest
import torch
from gpu_kernels import checks

pytest.importorskip("triton")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def assert_accurate(request):
    with checks.worker(TRITON_INTERPRET=str(int(request.param == "cpu"))) as worker:

        def run(check, *arguments):
            kernel_error, torch_error = worker.submit(check, request.param, *arguments).result()
            print(f"kernel {kernel_error:.2e}, PyTorch {torch_error:.2e}")
            assert kernel_error <= 2 * torch_error

        yield run


# A denoiser's shape is (channels, horizon, width, depth, heads).
@pytest.mark.parametrize(
    ("shape", "conditions", "repeats", "steps"),
    [
        ((70, 10, 128, 4, 4), 2, 2, 2),
        ((8, 10, 64, 2, 4), 3, 3, 2),
        ((7, 10, 32, 1, 2), 5, 1, 4),
        ((17, 3, 32, 1, 8), 17, 1, 2),
        ((16, 64, 32, 1, 1), 1, 2, 1),
        ((1, 1, 32, 1, 2), 9, 5, 1),
    ],
)
def test_fused_sampler(assert_accurate, shape, conditions, repeats, steps):
    assert_accurate(checks.sampler_errors, "fused", shape, conditions, repeats, steps)


@pytest.mark.parametrize(
    ("shape", "conditions", "repeats", "steps", "precision"),
    [
        ((7, 5, 24, 2, 3), 11, 3, 10, torch.float32),
        ((3, 65, 32, 1, 2), 2, 1, 1, torch.float32),
        ((2, 2, 8, 1, 1), 1400, 3, 2, torch.float32),
        ((9, 10, 64, 1, 1), 4, 2, 4, torch.bfloat16),
    ],
)
def test_step_sampler(assert_accurate, shape, conditions, repeats, steps, precision):
    assert_accurate(checks.sampler_errors, "step", shape, conditions, repeats, steps, precision)


# An MLP's shape is (inputs, outputs, width, depth, waves, norm).
@pytest.mark.parametrize(
    ("shape", "leading", "rows_at_once"),
    [
        ((4, 2, 256, 3, 4, True), (70,), None),
        ((67, 39, 96, 2, 39, False), (3, 5, 7), 64),
        ((5, 1, 20, 1, 0, True), (129,), None),
    ],
)
def test_mlp(assert_accurate, shape, leading, rows_at_once):
    assert_accurate(checks.mlp_errors, shape, leading, rows_at_once)


@pytest.mark.parametrize(("anchors", "size", "leading"), [(101, 4, (3, 200)), (19, 39, (300,)), (1, 1, (2, 3, 7))])
def test_support(assert_accurate, anchors, size, leading):
    assert_accurate(checks.support_errors, anchors, size, leading)
