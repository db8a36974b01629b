"""What can be checked of the CUDA filter without a GPU."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from gpu_kernels import checks

from bgtool.backends import gpu

HERE = Path(__file__).parent
SOURCE = HERE.parents[1] / "csrc" / "cuda"


@pytest.fixture(scope="module")
def host_filter(tmp_path_factory):
    program = tmp_path_factory.mktemp("cuda") / "host_filter"
    flags = ["-std=c++20", "-pthread", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["c++", *flags, "-I", SOURCE, HERE / "host_filter.cpp", "-o", program], check=True)
    return program


@pytest.mark.parametrize(
    ("shape", "offset"),
    [((37, 7, 10), 0), ((37, 7, 10), 1), ((131, 1, 1), 0), ((5, 131, 3), 0), ((9, 32, 42), 0), ((45, 3, 43), 0)],
)
def test_kernels_match_the_definition_on_the_host(host_filter, shape, offset):
    candidates = checks.random_candidates(*shape)
    output = subprocess.check_output(
        [host_filter, *map(str, (*shape, 0.97, 0.8, offset))],
        input=b"".join(array.numpy().tobytes() for array in candidates),
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    )
    best = torch.frombuffer(bytearray(output), dtype=torch.int64, count=shape[0])
    errors = torch.frombuffer(bytearray(output), dtype=torch.float32, offset=best.nbytes).view(shape[:2])
    checks.assert_filtered((errors, best), candidates, 0.97, 0.8)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_kernels_compile_without_spills(tmp_path, architecture):
    source = tmp_path / "kernels.cu"
    source.write_text('#include "filter_kernels.cuh"\nvoid use() { bgtool::run_filter({}, [](auto...) {}); }\n')
    command = ["nvcc", "-std=c++17", "-cubin", "-arch", architecture, "--resource-usage", "-I", SOURCE, source]
    log = subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.STDOUT, text=True)
    assert re.findall(r"(\d+) bytes spill stores", log) == ["0"] * 3


def test_host_tensors_never_reach_the_kernel():
    with pytest.raises(ValueError, match="GPU"):
        gpu.filter_branches(checks.random_candidates(2, 3, 4), 0.97, 0.8)
