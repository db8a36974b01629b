"""The Triton kernels compile for Ampere and Hopper at the presets' shapes, and fit on the chip."""

import pytest
from gpu_kernels import checks

offline = pytest.importorskip("gpu_kernels.offline")

# sm_86 and sm_89 run sm_80's code with 99 KB to a block. On sm_90, two blocks should share a multiprocessor.
SHARED_BYTES = {80: 99 * 1024, 90: 113 * 1024}
# Bytes to a thread. At width 128 the sampler's tiles leave too few registers for its addresses; nothing else may spill.
WIDEST_SAMPLER_SPILL = 192


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with checks.worker(TRITON_INTERPRET="0", TRITON_CACHE_DIR=str(tmp_path_factory.mktemp("triton"))) as pool:
        yield pool


@pytest.mark.parametrize("capability", SHARED_BYTES)
@pytest.mark.parametrize(
    "launch",
    [
        pytest.param((checks.launch_sampler, (8, 10, 128, 4, 4)), id="sampler-full-8"),
        pytest.param((checks.launch_sampler, (70, 10, 128, 4, 4)), id="sampler-full-70"),
        pytest.param((checks.launch_sampler, (8, 10, 64, 2, 4)), id="sampler-small-8"),
        pytest.param((checks.launch_sampler, (70, 10, 64, 2, 4)), id="sampler-small-70"),
        pytest.param((checks.launch_heun_step,), id="heun-step"),
        pytest.param((checks.launch_mlp, (4, 2, 256, 3, 4, True)), id="mlp-value"),
        pytest.param((checks.launch_mlp, (67, 39, 256, 3, 39, False)), id="mlp-world"),
        pytest.param((checks.launch_support, 4), id="support-4"),
        pytest.param((checks.launch_support, 39), id="support-39"),
    ],
)
def test_kernel_fits_on_chip(worker, capability, launch):
    (report,) = worker.submit(offline.compile_launches, capability, *launch).result()
    print(report.log, report.shared)
    is_widest_sampler = launch[0] is checks.launch_sampler and launch[1][2] == 128
    assert max(offline.spilled_bytes(report.log)) <= (WIDEST_SAMPLER_SPILL if is_widest_sampler else 0)
    assert report.shared <= SHARED_BYTES[capability]
    assert "Performance Loss" not in report.log  # ptxas has had to serialise the matrix instructions.
