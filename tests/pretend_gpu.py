"""A GPU for machines that have none: `with pretend_gpu():`, and then `.to("cuda")` as usual.

Its tensors live on the CPU and hold real numbers, but report `cuda:0` and refuse what CUDA refuses: meeting a CPU
tensor, becoming a numpy array, or drawing from a CPU's generator. It has a random state of its own, behind
`torch.cuda`'s functions. It says nothing of real kernels, half precision or NCCL.
"""

import re
from contextlib import contextmanager
from unittest import mock
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
RANDOM = re.compile(r"rand|dropout|bernoulli|multinomial|normal_?$|uniform_|exponential_|scaled_dot_product")
INDEXING = re.compile(r"__[gs]etitem__|index_put_?")
# These take no numbers from their other tensors, or are meant to cross between devices.
ANY_DEVICE = re.compile(r"__set__|copy_|new_\w+|(expand|view|reshape)_as|_has_compatible_shallow_copy_type")


@contextmanager
def pretend_gpu():
    generator = torch.Generator().manual_seed(0)
    cuda = {
        "is_available": lambda: True,
        "is_bf16_supported": lambda **_: False,
        "is_current_stream_capturing": lambda: False,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_rng_state": lambda device=GPU: generator.get_state(),
        "set_rng_state": lambda state, device=GPU: generator.set_state(state),
        **dict.fromkeys(["manual_seed", "manual_seed_all"], generator.manual_seed),
        **dict.fromkeys(["set_device", "synchronize", "empty_cache"], lambda *_: None),
    }
    with mock.patch.multiple(torch.cuda, **cuda), _Devices(generator):
        yield GPU


class _Devices(TorchFunctionMode):
    """A tensor is on the GPU if its storage is, so views and parameters need no care."""

    def __init__(self, generator):
        super().__init__()
        self.generator, self.storages = generator, WeakSet()

    def holds(self, tensor):
        return tensor.layout == torch.strided and tensor.untyped_storage() in self.storages

    def take(self, results):
        self.storages.update(one.untyped_storage() for one in _tensors(results) if one.layout == torch.strided)
        return results

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":
            return self._attribute(getattr(func.__self__, "__name__", ""), args[0], func(*args))
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, *args, **kwargs)
        given = _tensors((args, kwargs))
        if kwargs.get("device") is not None:
            to_gpu = _is_gpu(kwargs["device"])
            kwargs = kwargs | {"device": "cpu"} if to_gpu else kwargs
        elif not any(map(self.holds, given)):
            return func(*args, **kwargs)
        else:
            to_gpu = self._result_is_on_gpu(name, args, given)
        if to_gpu and kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        with self._own_randomness(to_gpu and RANDOM.search(name)):
            result = func(*args, **kwargs)
        if name in ("as_tensor", "asarray") and self.holds(result) != to_gpu:
            result = result.clone()
        return self.take(result) if to_gpu else result

    def _attribute(self, name, tensor, value):
        if not self.holds(tensor):
            return value
        if name == "grad":
            return self.take(value)
        return {"device": GPU, "is_cuda": True, "is_cpu": False}.get(name, value)

    def _move(self, name, tensor, *args, **kwargs):
        to_gpu, dtype = {"cuda": True, "cpu": False}.get(name, self.holds(tensor)), tensor.dtype
        for argument in (*args, *kwargs.values()):
            if isinstance(argument, Tensor):
                to_gpu, dtype = self.holds(argument), argument.dtype
            elif isinstance(argument, torch.dtype):
                dtype = argument
            elif type(argument) in (str, int, torch.device):
                if str(argument) == "meta":
                    return tensor.to(*args, **kwargs)
                to_gpu = _is_gpu(argument)
        moved = tensor.to("cpu", dtype, copy=kwargs.get("copy", False) or to_gpu != self.holds(tensor))
        return self.take(moved) if to_gpu else moved

    def _result_is_on_gpu(self, name, args, given):
        """For a call with a tensor on the GPU. Raises where CUDA would."""
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if ANY_DEVICE.fullmatch(name):
            return self.holds(args[0])
        if INDEXING.fullmatch(name):  # a CPU's indices serve both devices
            on_gpu, indices, values = self.holds(args[0]), _tensors(args[1]), _tensors(args[2:])
            strays = [index for index in indices if index.ndim and self.holds(index) and not on_gpu]
            strays += [value for value in values if indices and value.ndim and self.holds(value) != on_gpu]
        else:  # a lone number may stay on the CPU, unless it is written to or joined
            on_gpu, written = True, given[0] if re.fullmatch(r"[a-z_]*[a-z]_|__i(?!ndex)[a-z]+__", name) else None
            is_joined = name in ("cat", "stack")
            strays = [one for one in given if not self.holds(one) and (one.ndim or is_joined or one is written)]
        if strays:
            raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {name}")
        return on_gpu

    @contextmanager
    def _own_randomness(self, draws):
        if not draws:
            yield
            return
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self.generator.get_state())
            yield
            self.generator.set_state(torch.get_rng_state())


def _is_gpu(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _tensors(nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]
