"""Triton's real jit and C launcher on a stand-in for NVIDIA's driver. CPU tensors pass for CUDA's.

The stand-in cannot be unloaded, so a test that uses it runs in a process of its own.
"""

import ctypes
import ctypes.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import triton

_TESTS = Path(__file__).parent.parent
_HOOK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p))
_CONFIG_BYTES, _STREAM_AT = 28, 32  # In a CUlaunchConfig: grid, block, shared memory; the stream.


class Launch(NamedTuple):
    """What the driver was given. A parameter is (the address in it or None, its other bytes)."""

    function: int
    config: bytes
    stream: int
    parameters: list


class MockDriver:
    """Makes the stand-in Triton's driver, for an H100."""

    def __init__(self, folder):
        from triton.backends.nvidia.driver import CudaDriver
        from triton.compiler import CompiledKernel

        headers, library = Path(triton.__path__[0], "backends/nvidia/include"), "libcuda.so.1"
        flags = ["-shared", "-fPIC", "-O1", f"-Wl,-soname,{library}", f"-I{headers}"]
        source, built = Path(__file__).with_suffix(".c"), Path(folder, library)
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", built], check=True)
        os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
        self.library = ctypes.CDLL(str(built), ctypes.RTLD_GLOBAL)
        self.stream, self.launches, self._parameters = 7, [], {}

        active = CudaDriver()
        active.get_current_device, active.get_device_capability = lambda: 0, lambda _: (9, 0)
        active.get_current_stream = lambda _=0: self.stream
        triton.runtime.driver.set_active(active)
        load = CompiledKernel._init_handles

        def load_and_note(kernel):
            if kernel.module is None:
                load(kernel)
                head = re.search(r"\.entry \w+\((.*?)\)", kernel.asm["ptx"], re.S)[1]
                self._parameters[kernel.function] = head.split(",")

        CompiledKernel._init_handles = load_and_note
        self.clusters = None  # The last launch's attributes, as `cluster_of` gives them.
        self._hook = _HOOK(self._record)
        self.listen(True)

    def listen(self, records):
        hook = ctypes.cast(self._hook, ctypes.c_void_p).value if records else None
        ctypes.c_void_p.in_dll(self.library, "on_launch").value = hook

    def _record(self, config, function, values):
        parameters = []
        for at, declared in enumerate(self._parameters[function]):
            is_map = "[128]" in declared
            size = 128 if is_map else max(1, int(re.search(r"\.[a-z](\d+)", declared)[1]) // 8)
            data = ctypes.string_at(values[at], size)
            has_address = is_map or ".ptr" in declared
            address = int.from_bytes(data[:8], "little") if has_address else None
            parameters.append((address, data[8:] if has_address else data))
        stream = ctypes.c_uint64.from_address(config + _STREAM_AT).value
        shape = ctypes.string_at(config, _CONFIG_BYTES)
        self.clusters = [self.library.cluster_of(ctypes.c_void_p(config), n) for n in (0, 1)]
        self.launches.append(Launch(function, shape, stream, parameters))

    @property
    def encodings(self):
        """How many tensor maps have been made."""
        return ctypes.c_long.in_dll(self.library, "encodings").value

    def serve_operators(self):
        """Make `tlx.ops` take CPU tensors for the H100's."""
        from tlx.host.runtime import replay as host_replay
        from tlx.ops._runtime import launch, replay

        launch._on_gpu = replay._is_current_gpu = lambda device: True
        launch._properties = lambda device: SimpleNamespace(multi_processor_count=132)
        launch.target_of = lambda device: "sm90"
        sys.modules["tlx.ops._attention.op"].target_of = launch.target_of
        host_replay.device_and_stream = lambda: (lambda: None, lambda _: self.stream)


def on_mock_driver(function):
    """A test that runs `function(driver)` in a new process."""

    @pytest.mark.skipif(
        bool(ctypes.util.find_library("cuda")), reason="the real driver is installed"
    )
    def test():
        module, name = function.__module__, function.__name__
        script = f"import {module}; {module}.{name}.run()"
        path = os.pathsep.join([str(_TESTS), *filter(None, [os.environ.get("PYTHONPATH")])])
        done = subprocess.run(
            [sys.executable, "-c", script],
            env={**os.environ, "PYTHONPATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def run():
        with tempfile.TemporaryDirectory() as folder:
            function(MockDriver(folder))

    test.__doc__, test.run = function.__doc__, run
    return test
