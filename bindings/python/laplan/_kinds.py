"""What differs between array libraries. None but NumPy is imported until one of its arrays is seen."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import UsageError

HOST = -1

DTYPES = {
    "bool": "bool",
    "i32": "int32",
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
    "cf32": "complex64",
    "cf64": "complex128",
}


class Slot:
    """An input or output of a run."""

    def __init__(
        self,
        name: str,
        dtype: str,
        shape: Sequence[int],
        strides: Sequence[int],
        is_input: bool,
        is_written: bool,
        has_pointers: bool,
    ) -> None:
        self.name, self.dtype, self.shape, self.strides = name, DTYPES[dtype], tuple(shape), tuple(strides)
        self.is_input, self.is_written = is_input, is_written
        # A carry would overwrite the caller's array, and an array is no table of pointers.
        self.is_copied = has_pointers or (is_input and is_written)
        # The elements that it spans, and whether its strides are all positive and keep them apart.
        self.span, self.is_plain = 1, True
        for stride, length in sorted(zip(strides, shape, strict=True)):
            self.is_plain &= stride >= (self.span if length > 1 else 0)
            self.span += stride * max(length - 1, 0)


class Kind:
    """A library's arrays on one device. This class is NumPy's, and takes whatever NumPy can make an array of."""

    is_mutable = True

    def __init__(self, gpu: int) -> None:
        self.gpu = gpu

    @staticmethod
    def gpu_of(array: Any) -> int:
        return HOST

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def from_host(self, array: NDArray[Any]) -> Any:
        return array

    def resolve(self, array: Any) -> Any:
        """The array, or a copy if its memory does not hold its values as they are."""
        return array

    def export(self, array: Any) -> object:
        """A DLPack capsule, for use in the order of `stream`."""
        if not isinstance(array, np.ndarray):
            raise UsageError(f"expected an array of NumPy, PyTorch, CuPy or JAX, found {type(array).__name__}")
        return array.__dlpack__(max_version=(1, 0))

    def stream(self) -> object:
        """The current stream's handle, or an object with that as `ptr`. That of the host's arrays is None."""
        return None

    def empty(self, slot: Slot) -> Any | None:
        """A new array on the GPU in a slot's layout, if the library can make one."""
        return None


class Torch(Kind):
    def __init__(self, gpu: int) -> None:
        import torch

        super().__init__(gpu)
        self.torch, self.device = torch, torch.device("cpu") if gpu == HOST else torch.device("cuda", gpu)
        self.dtypes = {name: getattr(torch, name) for name in DTYPES.values()}

    @staticmethod
    def gpu_of(array: Any) -> int:
        return array.get_device() if array.is_cuda else HOST

    def _plain(self, array: Any) -> Any:
        if array.requires_grad and self.torch.is_grad_enabled():
            raise UsageError("a plan computes no gradients: detach the tensor, or use torch.no_grad()")
        return array

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(self._plain(array).numpy(force=True))

    def from_host(self, array: NDArray[Any]) -> Any:
        return self.torch.from_numpy(array).to(self.device)

    def resolve(self, array: Any) -> Any:
        return array.resolve_conj().resolve_neg() if array.is_conj() or array.is_neg() else array

    def export(self, array: Any) -> object:
        if array.is_conj() or array.is_neg():
            raise UsageError("the tensor is lazily conjugated or negated, so it cannot be used where it lies")
        # `__dlpack__` takes longer than a small plan's whole replay.
        return self.torch.to_dlpack(self._plain(array))

    def stream(self) -> object:
        # So does `torch.cuda.current_stream`. This is how Triton and Inductor ask.
        return self.torch._C._cuda_getCurrentRawStream(self.gpu)

    def empty(self, slot: Slot) -> Any | None:
        if not slot.is_plain:
            return None
        return self.torch.empty_strided(slot.shape, slot.strides, dtype=self.dtypes[slot.dtype], device=self.device)


class CuPy(Kind):
    def __init__(self, gpu: int) -> None:
        import cupy

        super().__init__(gpu)
        self.cupy = cupy

    @staticmethod
    def gpu_of(array: Any) -> int:
        return int(array.device.id)

    def to_host(self, array: Any) -> NDArray[Any]:
        return np.asarray(array.get())

    def from_host(self, array: NDArray[Any]) -> Any:
        with self.cupy.cuda.Device(self.gpu):
            return self.cupy.asarray(array)

    def export(self, array: Any) -> object:
        return array.__dlpack__(stream=-1)

    def stream(self) -> object:
        return self.cupy.cuda.get_current_stream(self.gpu)

    def empty(self, slot: Slot) -> Any | None:
        if not slot.is_plain:
            return None
        size = np.dtype(slot.dtype).itemsize
        with self.cupy.cuda.Device(self.gpu):
            memory = self.cupy.cuda.alloc(slot.span * size)
            return self.cupy.ndarray(slot.shape, slot.dtype, memory, tuple(stride * size for stride in slot.strides))


class Jax(Kind):
    """JAX shows no stream, so its arrays are waited for on the way in, and the replay on the way out."""

    is_mutable = False

    def __init__(self, gpu: int) -> None:
        import jax

        super().__init__(gpu)
        devices = jax.local_devices(backend="cpu" if gpu == HOST else "gpu")
        self.jax, self.device = jax, next(device for device in devices if gpu in (HOST, device.local_hardware_id))

    @staticmethod
    def gpu_of(array: Any) -> int:
        device = next(iter(array.devices()))
        return device.local_hardware_id if device.platform == "gpu" else HOST

    def _kept(self, dtype: Any) -> Any:
        if self.jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise UsageError(f"JAX would round a result of {dtype}: set jax_enable_x64, or prepare with dtype='f32'")
        return dtype

    def from_host(self, array: NDArray[Any]) -> Any:
        self._kept(array.dtype)
        return self.jax.device_put(array, self.device)

    def export(self, array: Any) -> object:
        return array.block_until_ready().__dlpack__()

    def stream(self) -> object:
        return 0

    def empty(self, slot: Slot) -> Any | None:
        if slot.strides != tuple(int(np.prod(slot.shape[axis + 1 :])) for axis in range(len(slot.shape))):
            return None
        return self.jax.numpy.zeros(slot.shape, self._kept(np.dtype(slot.dtype)), device=self.device)


_LIBRARIES: dict[str, type[Kind]] = {"numpy": Kind, "torch": Torch, "cupy": CuPy, "jax": Jax, "jaxlib": Jax}


@cache
def _package(array_type: type) -> str:
    packages = (base.__module__.partition(".")[0] for base in array_type.__mro__)
    return next((package for package in packages if package in _LIBRARIES), "numpy")


@cache
def _kind(package: str, gpu: int) -> Kind:
    return _LIBRARIES[package](gpu)


def kind_of(array: Any) -> Kind:
    package = _package(array.__class__)
    return _kind(package, _LIBRARIES[package].gpu_of(array))


NUMPY = kind_of(np.empty(0))
