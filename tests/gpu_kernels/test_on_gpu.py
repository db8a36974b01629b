"""Streams, graphs and memory safety, which only a real GPU can show."""

import importlib.util
import shutil
import subprocess
import sys

import pytest
import torch
from gpu_kernels import checks

from bgtool.backends import gpu
from bgtool.branches.filter import Candidates
from bgtool.branches.sampler import heun_sample, noise_levels

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
needs_module = pytest.mark.skipif(not importlib.util.find_spec("bgtool._cuda"), reason="built without nvcc")


def on_gpu(candidates):
    return Candidates(*(array.cuda() for array in candidates))


@needs_module
@pytest.mark.parametrize("shape", [(37, 7, 10), (131, 1, 1), (5, 131, 3), (9, 32, 42), (45, 3, 43), (2000, 64, 10)])
def test_filter_matches_the_definition(shape):
    candidates = checks.random_candidates(*shape)
    checks.assert_filtered(gpu.filter_branches(on_gpu(candidates), 0.97, 0.8), candidates, 0.97, 0.8)


@needs_module
def test_filter_is_captured_from_a_side_stream():
    candidates = checks.random_candidates(37, 7, 10)
    buffers = Candidates(*map(torch.zeros_like, on_gpu(candidates)))
    gpu.filter_branches(buffers, 0.97, 0.8)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = gpu.filter_branches(buffers, 0.97, 0.8)
    for buffer, array in zip(buffers, candidates, strict=True):
        buffer.copy_(array)
    graph.replay()
    checks.assert_filtered(result, candidates, 0.97, 0.8)


def test_graphs_replay_across_batch_sizes_streams_and_modes():
    denoiser, sigmas = checks.random_denoiser(7, 5, 24, 1, 3, "cuda"), noise_levels(4).cuda()
    with torch.inference_mode():
        sampler = gpu.step_sampler(denoiser, sigmas, torch.float32)
    batches = [checks.sampler_inputs(denoiser, conditions, 3) for conditions in (5, 1500, 40, 6, 700, 5)]
    torch.cuda.synchronize()
    results = []
    for index, batch in enumerate(batches):
        with torch.cuda.stream(torch.cuda.Stream()), torch.inference_mode(index % 2 == 0):
            results.append(sampler(*batch))
    torch.cuda.synchronize()
    assert sorted(sampler.run.graphs) == [64, 128, 512, 4096]
    for batch, result in zip(batches, results, strict=True):
        torch.testing.assert_close(result, heun_sample(denoiser, sigmas, *batch), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("build", [gpu.fused_sampler, gpu.step_sampler])
def test_sampler_joins_the_callers_graph(build):
    denoiser = checks.random_denoiser(8, 10, 128, 4, 4, "cuda")
    sampler = build(denoiser, noise_levels(10))
    modulation, noise = checks.sampler_inputs(denoiser, 1024, 2)
    sampler(modulation, noise)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = sampler(modulation, noise)
    noise.normal_()
    graph.replay()
    assert torch.equal(result, sampler(modulation, noise))


@needs_module
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_filter_under_compute_sanitizer(tool, monkeypatch):
    monkeypatch.setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1")  # Otherwise an overrun lands in torch's own pool.
    tests = [sys.executable, "-P", "-m", "pytest", f"{__file__}::test_filter_matches_the_definition"]
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *tests]
    run = subprocess.run(command, capture_output=True, text=True)
    if "Device not supported" in run.stdout:
        pytest.skip("compute-sanitizer does not support this device")
    assert run.returncode == 0, run.stdout + run.stderr
