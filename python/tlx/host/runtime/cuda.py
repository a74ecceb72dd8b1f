"""The few calls to NVIDIA's driver that TLX needs and Triton lacks."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Mapping, Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from triton.runtime import driver

_NOT_READY = 600  # CUDA_ERROR_NOT_READY
_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING
# CUdevice_attribute
_ATTRIBUTES = {"multiprocessors": 16, "memory_kilohertz": 36, "memory_bus_bits": 37, "l2_bytes": 38}
_LAUNCH_ATTRIBUTES = {"cooperative": 2, "cluster": 4, "overlaps": 6, "preferred_cluster": 11}
_LAUNCH_ATTRIBUTE = struct.Struct("I4x3I52x")  # CUlaunchAttribute, with a value of three integers.
_LAUNCH_CONFIG = struct.Struct("7IPPI4x")  # CUlaunchConfig
_DEVICE_POINTER, _INVALID_VALUE = 3, 1  # CU_POINTER_ATTRIBUTE_ and CUDA_ERROR_


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def has_driver() -> bool:
    """Whether the driver is installed. This does not start it, which would fix the visible GPUs."""
    try:
        _library()
    except OSError:
        return False
    return True


def _call(name: str, *args: Any, also_fine: int = 0) -> int:
    status: int = getattr(_library(), name)(*args)
    if status not in (0, also_fine):
        text = c_char_p()
        _library().cuGetErrorString(c_int(status), byref(text))
        raise RuntimeError(f"CUDA error {status} in {name}: {(text.value or b'').decode()}")
    return status


def current_device() -> int:
    """The device on which Triton would launch."""
    return int(driver.active.get_current_device())


@functools.cache
def attribute(device: int, name: str) -> int:
    """One of the device's properties, such as "l2_bytes"."""
    value, handle = c_int(), c_int()
    _call("cuDeviceGet", byref(handle), c_int(device))
    _call("cuDeviceGetAttribute", byref(value), c_int(_ATTRIBUTES[name]), handle)
    return value.value


def ensure_context(device: int) -> None:
    """Give this thread the device's primary context, unless it has a context."""
    context, handle = c_void_p(), c_int()
    _call("cuCtxGetCurrent", byref(context))
    if not context.value:
        _call("cuDeviceGet", byref(handle), c_int(device))
        _call("cuDevicePrimaryCtxRetain", byref(context), handle)
        _call("cuCtxSetCurrent", context)


def global_beside(function: int, name: bytes) -> tuple[int, int]:
    """The address and size of the variable `name` in the module that holds `function`."""
    module, address, size = c_void_p(), c_uint64(), c_size_t()
    _call("cuFuncGetModule", byref(module), c_void_p(function))
    _call("cuModuleGetGlobal_v2", byref(address), byref(size), module, c_char_p(name))
    return address.value, size.value


def device_address(address: int) -> int:
    """The address by which a kernel reaches a tensor's memory."""
    found = c_uint64()
    query = byref(found), c_int(_DEVICE_POINTER), c_uint64(address)
    if address and _call("cuPointerGetAttribute", *query, also_fine=_INVALID_VALUE):
        raise ValueError("a kernel's argument is a tensor that the GPU cannot reach; move it there")
    return found.value


def launch(
    function: int,
    grid: Sequence[int],
    threads: int,
    shared_bytes: int,
    stream: int,
    attributes: Mapping[str, Sequence[int]],
    parameters: Sequence[bytes],
) -> None:
    """Queue a kernel. Each of `attributes`, such as "cluster", has up to three integers."""
    packed = ctypes.create_string_buffer(
        b"".join(
            _LAUNCH_ATTRIBUTE.pack(_LAUNCH_ATTRIBUTES[name], *(*values, 0, 0)[:3])
            for name, values in attributes.items()
        )
    )
    listed = ctypes.addressof(packed), len(attributes)
    config = _LAUNCH_CONFIG.pack(*grid, threads, 1, 1, shared_bytes, stream, *listed)
    addresses = (c_char_p * len(parameters))(*parameters)
    _call("cuLaunchKernelEx", config, c_void_p(function), addresses, None)


def is_capturing(stream: int) -> bool:
    """Whether work on `stream` goes into a CUDA graph."""
    status = c_int()
    _call("cuStreamIsCapturing", c_void_p(stream), byref(status))
    return status.value != 0


def is_busy(stream: int) -> bool:
    """Whether `stream` has unfinished work."""
    return _call("cuStreamQuery", c_void_p(stream), also_fine=_NOT_READY) == _NOT_READY


def independent_stream() -> int:
    """A new stream that waits for no other."""
    stream = c_void_p()
    _call("cuStreamCreate", byref(stream), c_uint(_NON_BLOCKING))
    return stream.value or 0


def clear(address: int, size: int, stream: int) -> None:
    """Queue the zeroing of `size` bytes."""
    _call("cuMemsetD8Async", c_uint64(address), ctypes.c_ubyte(0), c_size_t(size), c_void_p(stream))


def read(address: int, size: int, stream: int) -> bytes:
    """`size` bytes of the GPU's memory."""
    host = ctypes.create_string_buffer(size)
    _call("cuMemcpyDtoHAsync_v2", host, c_uint64(address), c_size_t(size), c_void_p(stream))
    _call("cuStreamSynchronize", c_void_p(stream))
    return host.raw
