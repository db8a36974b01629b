"""Compile the Triton kernels for a GPU that isn't there. It replaces Triton's driver, so it needs its own process."""

import contextlib
import io
import re
from types import SimpleNamespace
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget


def compile_launches(capability, action, *arguments):
    """Run `action`, compiling each launch instead of running it, so that kernels get their real specialisation."""
    target = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: target,
            get_current_device=lambda: capability,  # Triton keeps compiled kernels by device.
            get_current_stream=lambda device: 0,
        )
    )
    triton.knobs.compilation.always_compile = True
    triton.knobs.nvidia.dump_ptxas_log = True
    launch, reports = triton.JITFunction.run, []

    def compile_only(function, *args, warmup, **kwargs):
        with contextlib.redirect_stdout(io.StringIO()) as log:
            kernel = launch(function, *args, warmup=True, **kwargs)
        if log.getvalue():
            reports.append(SimpleNamespace(log=log.getvalue(), shared=kernel.metadata.shared))

    with mock.patch.object(triton.JITFunction, "run", compile_only):
        action(*arguments)
    return reports


def spilled_bytes(ptxas_log):
    """What each function stores from registers to local memory."""
    return [int(size) for size in re.findall(r"(\d+) bytes spill stores", ptxas_log)]
