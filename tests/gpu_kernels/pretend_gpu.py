"""bgtool's `cuda` path on the CPU. Tensors stay where they are, and a mark on a storage says that it is on the GPU.

- A function mode rewrites devices in arguments and attributes, and refuses `numpy()`.
- A dispatch mode, which sees backward passes too, hands the mark on and refuses to mix devices.
- A capture records its operations, and a replay runs those again without Python. As on a GPU, it doesn't keep outside
  memory alive. A wait for the GPU, a copy from the host or a draw on the CPU inside a capture is a fault.

It can't see races between streams, autocast, the size of memory, or a wait inside one ATen kernel. The Triton and
CUDA kernels give way to their definitions.
"""

import contextlib
import weakref
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from bgtool.backends import gpu
from bgtool.branches.filter import filter_branches
from bgtool.branches.sampler import heun_sample
from bgtool.branches.support import support_excess

aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.is_nonzero, aten.bincount}
WAITING |= {aten._unique2, aten.unique_dim, aten.unique_consecutive}
GPUS = 2
state = SimpleNamespace(is_real=False, capture=None, making=None, copying=False, current=0, replays=0, faults=[])


class GpuFault(BaseException):
    """Not an Exception, so that no fallback swallows it."""


def tensors(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return [tensor for item in value for tensor in tensors(item)] if isinstance(value, list | tuple) else []


def mapped(value, function, kind):
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: mapped(item, function, kind) for key, item in value.items()}
    return [mapped(item, function, kind) for item in value] if isinstance(value, list | tuple) else value


def storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def on_gpu(tensor):
    return getattr(storage(tensor), "on_gpu", False)


def is_cuda(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


def index_of(device=None):
    index = torch.device(device).index if is_cuda(device) else device
    return state.current if index is None else index


@contextlib.contextmanager
def setting(**values):
    before = {name: getattr(state, name) for name in values}
    vars(state).update(values)
    try:
        yield
    finally:
        vars(state).update(before)


def outside_capture(what):
    if state.capture is not None:
        raise GpuFault(f"{what} inside a capture")


def moved(tensor, to_gpu):
    if on_gpu(tensor) == to_gpu:
        return tensor
    outside_capture("a copy between host and GPU")
    with setting(making=to_gpu, copying=True):
        return tensor.clone()


class Functions(TorchFunctionMode):
    def __torch_function__(self, func, _, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name in ("__get__", "__set__"):
            field = getattr(func.__self__, "__name__", "")
            if name == "__get__" and field in ("device", "is_cuda", "is_cpu") and on_gpu(args[0]):
                return torch.device("cuda", state.current) if field == "device" else field == "is_cuda"
            return func(*args, **kwargs)
        if name in ("numpy", "__array__") and on_gpu(args[0]):
            raise GpuFault("numpy() of a tensor on the GPU")
        if name == "tolist" and on_gpu(args[0]):
            outside_capture("tolist()")
        if name in ("cpu", "cuda"):
            return moved(args[0], name == "cuda")
        if name == "__deepcopy__" and on_gpu(args[0]):
            return args[0].detach().clone().requires_grad_(args[0].requires_grad)
        if name == "to":
            copy = kwargs.pop("copy", False)
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            result = args[0] if device is None else moved(args[0], is_cuda(device))
            return result.to(dtype or result.dtype, copy=copy)
        if name in ("tensor", "as_tensor", "new_tensor"):
            device = kwargs.pop("device", None)
            wanted = is_cuda(device) or (device is None and isinstance(args[0], Tensor) and on_gpu(args[0]))
            with setting(making=False, copying=True):
                return moved(func(*args, **kwargs), wanted)
        making = any(map(on_gpu, tensors([args, kwargs])))  # For what a composite or a backward pass makes inside.
        if isinstance(kwargs.get("device"), str | torch.device) and name != "_parse_to":
            making, kwargs["device"] = is_cuda(kwargs["device"]), "cpu"
        with setting(making=making):
            return func(*args, **kwargs)


def check_gpu_operation(func, args, host):
    """`host` holds the arguments that are on the CPU."""
    operation = func.overloadpacket
    if state.capture is not None:
        masks = operation in INDEXING and any(index.dtype == torch.bool for index in tensors(args[1]))
        factorises = "linalg" in str(operation) and "norm" not in str(operation)
        if masks or factorises or operation in WAITING or func is aten.repeat_interleave.Tensor:
            outside_capture(f"{func}, which waits for the GPU,")
    arrays_on_host = any(tensor.ndim for tensor in host)
    if host and (operation is aten.copy_ or (operation in INDEXING and on_gpu(args[0]))):
        if arrays_on_host:
            outside_capture("a copy between host and GPU")
        if operation in INDEXING - {aten.index} and not on_gpu(args[2]) and args[2].ndim:
            raise GpuFault(f"{func} puts values from the CPU into a tensor on the GPU")
    elif arrays_on_host or (host and func._schema.is_mutable and not all(map(on_gpu, tensors(args[0])))):
        raise GpuFault(f"{func} mixes tensors on the CPU and the GPU")


class Dispatch(TorchDispatchMode):
    def __torch_dispatch__(self, func, _, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self.run(func, args, kwargs or {})

    def run(self, func, args, kwargs):
        inputs = tensors([args, kwargs])
        host = [tensor for tensor in inputs if not on_gpu(tensor)]
        if not (state.making if state.copying or not inputs else len(host) < len(inputs)):
            if torch.Tag.nondeterministic_seeded in func.tags:
                outside_capture(f"{func}, which draws on the CPU,")
            return func(*args, **kwargs)
        if not state.copying:
            check_gpu_operation(func, args, host)
        result = func(*args, **kwargs)
        given = {id(storage(tensor)) for tensor in inputs}
        made = [memory for memory in map(storage, tensors(result)) if id(memory) not in given]
        for memory in made:
            memory.on_gpu = True
        if state.capture is not None:
            state.capture.pool += made
            if not func.is_view:
                state.capture.tape.append((func, *mapped([args, kwargs, tensors(result)], Address, Tensor)))
        return result


class Address:
    def __init__(self, tensor):
        self.storage, self.dtype = weakref.ref(storage(tensor)), tensor.dtype
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        self.constant = None if on_gpu(tensor) else tensor.clone()

    def view(self):
        if self.constant is not None:
            return self.constant
        if (memory := self.storage()) is None:
            raise GpuFault(f"a graph replays on freed memory of shape {tuple(self.layout[1])}")
        return torch.empty(0, dtype=self.dtype).set_(memory, *self.layout)


class Generator:
    """A handle on a random state. The GPU's first state is the CPU's own, which `seeded` sets."""

    def __init__(self, source=torch.default_generator):
        self.source = source

    def graphsafe_get_state(self):
        return Generator(self.source)

    def graphsafe_set_state(self, other):
        self.source = other.source

    def clone_state(self):
        return Generator(self.source.clone_state())

    def manual_seed(self, seed):
        self.source.manual_seed(seed)


class Graph:
    def __init__(self):
        self.tape, self.pool, self.random = [], [], None

    def replay(self):
        state.replays += 1
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch.no_grad():
            outside = torch.get_rng_state()
            torch.set_rng_state(self.random.get_state())
            for func, *addresses in self.tape:
                args, kwargs, outputs = mapped(addresses, Address.view, Address)
                for output, fresh in zip(outputs, tensors(func(*args, **kwargs)), strict=True):
                    if output.data_ptr() != fresh.data_ptr():
                        output.copy_(fresh)
            drawn = torch.get_rng_state()
            torch.set_rng_state(outside)
            self.random.set_state(drawn)

    def __del__(self):
        if state.capture is not None and state.capture is not self:
            state.faults.append("a graph was destroyed during another's capture")


def capture(graph, pool=None, stream=None, **options):
    if (0 if stream is None else stream.device) != state.current:  # torch's default stream stays on the first GPU.
        raise GpuFault("a capture on another GPU's stream")
    graph.random = torch.cuda.default_generators[state.current].source
    return setting(capture=graph)


def nothing(*arguments, **options):
    return contextlib.nullcontext()


class Stream:
    cuda_stream = 0
    wait_stream = wait_event = record_event = nothing

    def __init__(self, device=None):
        self.device = index_of(device)

    def synchronize(self):
        outside_capture("a wait for a stream")


def heun_step(output, sample, point, next_input, coefficients):
    _, point_weight, output_weight, point_step, sample_step, next_c_in = coefficients
    slope = point_weight * point - output_weight * output
    point.copy_(sample + point_step * slope)
    sample.add_(sample_step * slope)
    next_input.copy_(next_c_in * point)


def built_but_defined(build, definition):
    def both(*arguments):
        assert all(map(on_gpu, tensors(vars(build(*arguments))))), "a kernel's weights were packed on the CPU"
        return torch.no_grad()(definition(*arguments))

    return both


@contextlib.contextmanager
def pretend_gpu():
    import torch._dynamo  # Before the patches, which it would probe.

    from bgtool.backends import gpu_steps

    group = torch._C._group_tensors_by_device_and_dtype  # C++ sees the true device, and AdamW and clipping ask it.
    replacements = {
        torch.cuda: {
            "is_available": lambda: True,
            "device_count": lambda: GPUS,
            "current_device": lambda: state.current,
            "set_device": lambda device: vars(state).update(current=index_of(device)),
            "device": lambda device: setting(current=index_of(device)),
            "get_device_capability": lambda *_: (8, 6),
            "get_device_name": lambda *_: "a pretend GPU",
            "is_bf16_supported": lambda *_, **__: True,
            "is_current_stream_capturing": lambda: state.capture is not None,
            "default_generators": [Generator() for _ in range(GPUS)],
            "Stream": Stream,
            "current_stream": Stream,
            "CUDAGraph": Graph,
            "graph": capture,
            **dict.fromkeys(("synchronize", "empty_cache", "stream", "graph_pool_handle"), nothing),
        },
        Tensor: {"record_stream": nothing},
        torch._C: {
            "_group_tensors_by_device_and_dtype": lambda *arguments: {
                (lists[0][0][0].device, dtype): lists for (_, dtype), lists in group(*arguments).items()
            }
        },
        gpu_steps: {"heun_step": heun_step},
        gpu: {
            "fused_sampler": built_but_defined(gpu.fused_sampler, partial(partial, heun_sample)),
            "support": built_but_defined(gpu.support, partial(partial, support_excess)),
            "mlp": built_but_defined(gpu.mlp, lambda module: module.forward),
            "filter_branches": partial(filter_branches),
            "find_spec": lambda name: True,
        },
    }
    with pytest.MonkeyPatch.context() as patch, setting(current=0, replays=0, faults=[]):
        for owner, values in replacements.items():
            for name, value in values.items():
                patch.setattr(owner, name, value)
        with Functions(), Dispatch():
            yield state
        assert not state.faults
