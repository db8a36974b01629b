"""The choice between a kernel and its definition. The GPU's kernels are stand-ins here."""

import copy
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from bgtool.backends.dispatch import Backends, choose_device
from bgtool.branches.filter import filter_branches
from bgtool.branches.sampler import heun_sample, noise_levels
from bgtool.errors import BgtoolError
from bgtool.models.decision_transformer import CausalBlock, Context, DecisionTransformer
from bgtool.models.denoiser import Block, Denoiser
from bgtool.models.mlp import Mlp

CPU = torch.device("cpu")


def as_if_on_gpu(**kernels):
    backends = Backends(torch.device("cpu"))
    backends.on_gpu = backends.gpu_fits_kernels = True
    backends._module = SimpleNamespace(**kernels)
    return backends


def right(denoiser, sigmas):
    return partial(heun_sample, denoiser, sigmas)


def wrong(denoiser, sigmas):
    return lambda modulation, noise: noise * torch.nan


def broken(denoiser, sigmas):
    raise RuntimeError("no driver")


@pytest.mark.parametrize(
    ("covered", "fused", "step", "chosen", "said"),
    [
        (True, right, right, "Triton (whole network)", ""),
        (False, right, right, "Triton (Heun step)", "does not cover"),
        (True, wrong, right, "Triton (Heun step)", "failed its check"),
        (True, wrong, broken, "torch", "no driver"),
    ],
)
def test_a_sampler_is_used_only_if_it_passes_its_check(covered, fused, step, chosen, said, capsys):
    backends = as_if_on_gpu(covers=lambda module: covered, fused_sampler=fused, step_sampler=step)
    backends.sampler(Denoiser(3, 4, 5, 0, 8, 1, 2), noise_levels(3))
    assert backends.report() == {"sampler": chosen}
    assert said in capsys.readouterr().err


def test_a_filter_that_ignores_delta_is_not_used():
    careless = as_if_on_gpu(
        built_filter=lambda: lambda candidates, gamma, delta: filter_branches(candidates, gamma, 1e9)
    )
    assert careless.filter() is filter_branches
    sound = as_if_on_gpu(built_filter=lambda: partial(filter_branches))
    assert sound.filter() is not filter_branches


@pytest.mark.parametrize("name", ["cuda:99", "tpu", "meta"])
def test_a_missing_device_is_named(name):
    with pytest.raises(BgtoolError, match=name):
        choose_device(name)


def test_a_model_in_training_keeps_its_keys_and_its_copies_have_their_own_weights():
    model, inputs = torch.nn.Sequential(Mlp(3, 2, 8, 2, 1)), torch.randn(5, 3)
    plain = copy.deepcopy(model)
    target = copy.deepcopy(Backends(CPU).for_training(model))
    assert model.state_dict().keys() == plain.state_dict().keys()
    assert model(inputs).grad_fn.name() == target(inputs).grad_fn.name() != plain(inputs).grad_fn.name()
    model[0].head.bias.data += 1
    torch.testing.assert_close(target(inputs), plain(inputs))
    torch.testing.assert_close(model(inputs), plain(inputs) + 1)
    model[0].head = torch.nn.Linear(8, 7)
    assert model(inputs).shape == (5, 7)


def use_everything(backends):
    mlp, denoiser, dt = Mlp(3, 2, 8, 1), Denoiser(3, 4, 5, 0, 8, 1, 2), DecisionTransformer(3, 2, 9, 8, 1, 2, 0.1)
    for weight in denoiser.parameters():
        weight.data.normal_(std=0.3)
    torch.nn.init.zeros_(mlp.head.weight)  # As at the start of training, where it hides every layer before it.
    random_state = torch.get_rng_state()
    backends.for_inference(denoiser)
    backends.for_training(mlp)
    backends.sampler(backends.for_training(denoiser), noise_levels(3))
    backends.dt_gradients(dt)
    backends.dt_act(dt)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(weight.grad is None for model in (mlp, denoiser, dt) for weight in model.parameters())
    return {operation for operation, name in backends.used.items() if name == "torch"}


@pytest.mark.parametrize(
    ("edited", "name", "edit", "left_to_torch"),
    [
        (Mlp, "forward", lambda result: result, set()),
        (Mlp, "forward", lambda result: result.tanh(), {"MLP", "MLP step"}),
        (Mlp, "forward", lambda result: (result + result.detach()) / 2, {"MLP step"}),
        (Block, "forward", lambda result: result.relu(), {"sampler", "denoiser step"}),
        (CausalBlock, "forward", lambda result: result.relu(), {"DT step", "DT action"}),
        (DecisionTransformer, "loss", lambda result: result.sqrt(), {"DT step"}),
    ],
)
def test_no_cpu_kernel_replaces_an_edited_model(edited, name, edit, left_to_torch, monkeypatch, capsys):
    original = getattr(edited, name)
    monkeypatch.setattr(edited, name, lambda *arguments: edit(original(*arguments)))
    torch.manual_seed(0)
    assert use_everything(Backends(CPU)) == left_to_torch
    assert capsys.readouterr().err.count("failed its check") == len(left_to_torch)


def test_a_subclass_trains_by_its_own_loss():
    class Constant(DecisionTransformer):
        def loss(self, context, mask):
            return self.head.bias.sum() + 7

    context = Context(torch.zeros(1, 2), torch.zeros(1, 2, 3), torch.zeros(1, 2, 2), torch.zeros(1, 2, dtype=int))
    assert Backends(CPU).dt_gradients(Constant(3, 2, 9, 8, 1, 2, 0.1))(context, torch.ones(1, 2, dtype=bool)) == 7
