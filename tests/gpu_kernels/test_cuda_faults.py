"""Graphs, seeds, devices and memory, on a pretend GPU."""

import gc
import weakref

import pytest
import torch
from gpu_kernels.pretend_gpu import GpuFault

from bgtool.backends import gpu
from bgtool.backends.devices import choose_device
from bgtool.backends.dispatch import Backends
from bgtool.benchmarking.walker import walker_like
from bgtool.branches.sampler import heun_sample, noise_levels
from bgtool.config import resolve
from bgtool.errors import BgtoolError
from bgtool.evaluation.policies import train_policies
from bgtool.models.denoiser import Denoiser
from bgtool.models.mlp import Mlp
from bgtool.training import loop
from bgtool.training.graphs import GraphedStep, capturing

CUDA = torch.device("cuda:0")


def wait_in_backward(values):
    weights = values.clone().requires_grad_()
    weights.register_hook(lambda gradient: gradient * gradient.sum().item())
    weights.sum().backward()


FAULTS = {
    "item": lambda x: x.sum().item(),
    "if": lambda x: x if x.any() else -x,
    "mask": lambda x: x[x > 0],
    "list as index": lambda x: x[[0, 1]],
    "new tensor": lambda x: torch.tensor(1.0, device="cuda"),
    "draw on the CPU": lambda x: x + torch.rand(()),
    "qr": lambda x: torch.linalg.qr(x[:, None]),
    "wait in backward": wait_in_backward,
    "mixed devices": lambda x: x + torch.ones(4),
    "index on the GPU": lambda x: torch.ones(4)[x.long()],
    "numpy": lambda x: x.numpy(),
    "module on the CPU": lambda x: torch.nn.Linear(4, 1)(x),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_pretence_catches_a_planted_fault(fault, pretend):
    values = torch.ones(4, device="cuda")
    with pytest.raises(GpuFault):
        GraphedStep(lambda: FAULTS[fault](values), CUDA)


def test_a_graphed_step_holds_its_memory_where_a_bare_graph_does_not(pretend):
    step = GraphedStep(torch.ones(4, device="cuda").sum, CUDA)
    assert step.start(3, 0)() == 12
    graph, step = step.graph, None
    with pytest.raises(GpuFault, match="freed memory"):
        graph.replay()


@torch.no_grad()
def test_the_step_sampler_is_right_and_is_freed_without_the_collector(pretend):
    denoiser, sigmas = Denoiser(3, 4, 5, 0, 48, 1, 2).to(CUDA), noise_levels(2).to(CUDA)
    backends = Backends(CUDA)
    sampler = backends.sampler(denoiser, sigmas)
    inputs = torch.randn(5, denoiser.slots, 48, device=CUDA), torch.randn(5, 2, 4, 3, device=CUDA)
    assert backends.used == {"sampler": "Triton (Heun step)"}
    assert (sampler(*inputs) - heun_sample(denoiser, sigmas, *inputs)).abs().max() < 1e-3
    graph = weakref.ref(sampler.run.graphs[64])
    del sampler
    assert graph() is None


def test_the_collector_rests_during_a_capture(pretend):
    with capturing(torch.cuda.Stream()):
        assert not gc.isenabled()
    assert gc.isenabled()


@pytest.mark.parametrize(
    ("during", "at_end"),
    [(torch.OutOfMemoryError(), "operation failed due to a previous error during capture"), (None, "out of memory")],
)
def test_a_capture_that_runs_out_of_memory_says_so(during, at_end, pretend):
    with pytest.raises(torch.OutOfMemoryError), capturing(torch.cuda.Stream()):
        try:
            if during:
                raise during
        finally:
            raise RuntimeError(f"CUDA error: {at_end}")


def second_seeds_weights(runs, folder, device=CUDA):
    folder.mkdir()
    config = resolve({"preset": "smoke", "dt": {"steps": 3}}).dt
    policies = train_policies(walker_like(500), config, 500, [(seed, 0.01) for seed in runs], folder, Backends(device))
    return policies[runs.index(1)].model.head.weight.cpu()


@pytest.mark.parametrize("device", [CUDA, torch.device("cpu")])
def test_a_dt_is_the_same_in_any_company(device, pretend, folder):
    alone, first, second = (second_seeds_weights(runs, folder / str(runs), device) for runs in ([1], [1, 2], [0, 1]))
    assert torch.equal(alone, first) and torch.equal(alone, second)


def test_jobs_that_do_not_fit_together_train_in_turn(pretend, folder, monkeypatch):
    expected, alive = second_seeds_weights([1], folder / "roomy"), weakref.WeakSet()

    def with_room_for_one(step, device):
        if alive:
            step()
            raise torch.OutOfMemoryError
        alive.add(graphed := GraphedStep(step, device))
        return graphed

    monkeypatch.setattr(loop, "GraphedStep", with_room_for_one)
    assert torch.equal(second_seeds_weights([0, 1], folder / "tight"), expected)


def test_a_later_call_captures_on_its_own_gpu(pretend):
    for name in "cuda:0", "cuda:1":
        device = choose_device(name)
        assert GraphedStep(torch.ones(2, device=device).sum, device).start(1, 0)() == 2


@pytest.mark.parametrize(("name", "chosen"), [(None, 1), ("cuda", 1), ("cuda:0", 0)])
def test_a_rank_takes_its_own_gpu_unless_one_is_named(name, chosen, pretend, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert choose_device(name).index == torch.cuda.current_device() == chosen


def test_a_card_that_torch_has_no_code_for_is_not_the_default(pretend, monkeypatch, capsys):
    def no_code(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAnd advice.")

    monkeypatch.setattr(torch, "ones", no_code)
    assert choose_device(None).type == "cpu" and "no kernel image" in capsys.readouterr().err
    with pytest.raises(BgtoolError, match=r"no kernel image.*--device cpu"):
        choose_device("cuda")


def test_without_nvcc_there_is_one_warning(pretend, monkeypatch, capsys):
    monkeypatch.setattr(gpu, "find_spec", lambda name: None)
    backends = Backends(CUDA)
    for _ in range(3):
        backends.filter()
    assert capsys.readouterr().err.count("without nvcc") == 1 and backends.used == {"filter": "torch"}


def test_a_right_kernel_passes_where_torch_multiplies_in_tf32(pretend, monkeypatch):
    linear = torch.nn.functional.linear

    def coarse(inputs, weight, bias):
        return linear(inputs, weight, bias) * (1.01 if inputs.dtype == torch.float32 else 1)

    def exact(module):
        twin = Mlp(3, 2, 16, 2).to(CUDA).double()
        twin.load_state_dict(module.state_dict())
        return lambda inputs: twin(inputs.double()).float()

    monkeypatch.setattr(torch.nn.functional, "linear", coarse)
    monkeypatch.setattr(gpu, "mlp", exact)
    backends = Backends(CUDA)
    backends.for_inference(Mlp(3, 2, 16, 2).to(CUDA))
    assert backends.used == {"MLP": "Triton"}


def test_before_ampere_all_is_torch_in_float32(pretend, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 5))
    backends = Backends(CUDA)
    backends.filter()
    assert backends.fast_precision == torch.float32 and backends.used == {"filter": "torch"}
