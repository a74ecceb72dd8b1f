"""Training steps of whole models under `backend="tlx"`, and under stock Inductor at its best.

A step is the forward and the backward pass, without an optimizer. Inductor's time is the better of
its default mode and `max-autotune`. Each contender compiles in a process of its own; they take
turns at the GPU to autotune, and are then timed in rotating order. It exits with 1 if a result is
wrong, or if `backend="tlx"` is slower than Inductor by more than the noise.
"""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import functools
import multiprocessing
import statistics
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

NOISE = 0.02
ROUNDS = 16
STEPS = 4
MAX_ERROR = 2  # In units of eager mode's own.
STOCK_MODES = ("default", "max-autotune-no-cudagraphs")
_turn = threading.local()


class Contender(NamedTuple):
    model: str
    layers: int
    backend: str
    mode: str
    attention: str

    def __str__(self) -> str:
        return f"{self.backend}/{self.attention} ({self.mode.removesuffix('-no-cudagraphs')})"


@contextlib.contextmanager
def gpu_alone() -> Iterator[None]:
    """Wait until no other process of this script is measuring."""
    if getattr(_turn, "held", False):
        yield
        return
    with open(__file__) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _turn.held = True
        try:
            yield
        finally:
            _turn.held = False


def measure_in_turns(backend: str) -> None:
    """Keep the compilers' own measurements in several processes from overlapping."""
    from torch._inductor.runtime.benchmarking import benchmarker

    benchmarker.benchmark_gpu = gpu_alone()(benchmarker.benchmark_gpu)
    if backend == "tlx":
        from tlx import timing

        measure = gpu_alone()(timing.device_times)

        def compile_and_measure(calls: timing.Calls, *args: Any, **kwargs: Any) -> Any:
            for call in calls.values():
                call()
            return measure(calls, *args, **kwargs)

        timing.device_times = compile_and_measure


def _milliseconds(step: Callable[[], Any]) -> float:
    """The mean of `STEPS` in a row, after as many that wake the host and let it get ahead."""
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for event in start, end:
        for _ in range(STEPS):
            step()
        event.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / STEPS


class Trainer:
    """A contender's model, in its own process."""

    def __init__(self, contender: Contender, device: str = "cuda") -> None:
        self._contender, self._device = contender, device
        measure_in_turns(contender.backend)
        self._step = self._stepper(model := self._model(), contender.attention)
        self._regions = model.regions()

    def _model(self) -> Any:
        import torch
        from architectures import MODELS

        torch.manual_seed(0)
        with torch.device(self._device):
            return MODELS[self._contender.model](self._contender.layers)

    @staticmethod
    def _stepper(model: Any, attention: str) -> Callable[[], list[Any]]:
        """A function that gives the logits and each parameter's gradient."""
        import torch

        parameters = list(model.parameters())

        def step() -> list[torch.Tensor]:
            logits, loss = model(attention)
            return [logits, *torch.autograd.grad(loss, parameters)]

        return step

    def compile(self) -> str:
        """Gives the back end's decisions."""
        backend: Any = self._contender.backend
        with contextlib.ExitStack() as stack:
            decisions: Any = ""
            if backend == "tlx":
                import tlx

                backend = tlx.pytorch.backend
                decisions = stack.enter_context(tlx.pytorch.decisions())
            how = {"backend": backend, "mode": self._contender.mode}
            for region in self._regions:
                region.compile(dynamic=False, fullgraph=True, **how)
            self._step()
        self.free()
        return str(decisions)

    def milliseconds(self) -> float:
        """A step's time, host included."""
        return _milliseconds(self._step)

    @functools.cached_property
    def _graph(self) -> Any:
        import torch

        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            self._step()
        return graph

    def graphed_milliseconds(self) -> float:
        """A step's time as one CUDA graph, which leaves the host out."""
        return _milliseconds(self._graph.replay)

    def kernels(self) -> str:
        """A step's time by kernel."""
        import torch

        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self._step()
            self._step()
            torch.cuda.synchronize()
        events = sorted(profile.key_averages(), key=lambda event: -event.self_device_time_total)
        rows = [(e.self_device_time_total / 2e3, e.count // 2, e.key[:110]) for e in events]
        rows.insert(0, (sum(row[0] for row in rows), sum(row[1] for row in rows), "in all"))
        return "\n".join(f"{ms:9.3f} ms {count:4} x {name}" for ms, count, name in rows if ms)

    def worst_error(self) -> float:
        """The largest error against fp32, over the logits and every gradient, over eager mode's."""
        import torch

        exact = self._stepper(self._model().float(), "reference")()

        def errors(step: Callable[[], list[Any]]) -> torch.Tensor:
            return torch.stack([(x - y).norm() for x, y in zip(step(), exact, strict=True)])

        return float((errors(self._step) / errors(self._stepper(self._model(), "reference"))).max())

    def free(self) -> None:
        import torch

        torch.cuda.empty_cache()


def serve(contender: Contender, pipe: Any) -> None:
    """Answer each name of a `Trainer`'s method with its result."""
    try:
        trainer = Trainer(contender)
        for method in iter(pipe.recv, None):
            pipe.send(getattr(trainer, method)())
    except Exception:  # The compiler's own exceptions cannot be pickled.
        pipe.send(RuntimeError(f"{contender.model} {contender}: {traceback.format_exc()}"))


class Remote:
    """The process of one contender. It starts to compile at once."""

    def __init__(self, contender: Contender) -> None:
        context = multiprocessing.get_context("spawn")
        self.contender, (self.pipe, theirs) = contender, context.Pipe()
        self.process = context.Process(target=serve, args=(contender, theirs))
        self.process.start()
        theirs.close()
        self.pipe.send("compile")

    def answer(self) -> Any:
        if isinstance(result := self.pipe.recv(), Exception):
            raise result
        return result

    def ask(self, method: str) -> Any:
        self.pipe.send(method)
        return self.answer()


def compare(remotes: list[Remote], method: str = "milliseconds") -> dict[Remote, float]:
    """Print the times of one model's contenders. Gives our speed over Inductor's best."""
    samples: dict[Remote, list[float]] = {remote: [] for remote in remotes}
    for first in range(ROUNDS):
        for remote in remotes[first % len(remotes) :] + remotes[: first % len(remotes)]:
            samples[remote].append(remote.ask(method))
    for remote in remotes:
        remote.ask("free")
    times = {remote: statistics.median(each) for remote, each in samples.items()}
    stock = min(ms for remote, ms in times.items() if remote.contender.backend != "tlx")
    for remote, ms in times.items():
        print(f"{remote.contender.model} {remote.contender}: {ms:.2f} ms, {stock / ms:.3f} x")
    return {each: stock / ms for each, ms in times.items() if each.contender.backend == "tlx"}


def is_accurate(remote: Remote) -> bool:
    error = remote.ask("worst_error")
    remote.ask("free")
    print(f"{remote.contender.model} {remote.contender}: error {error:.2f} of eager mode's")
    return bool(error <= MAX_ERROR)


def main() -> int:
    from architectures import MODELS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--layers", type=int, default=2, help="of each model")
    parser.add_argument("--mode", default="default", help='of torch.compile, for backend="tlx"')
    parser.add_argument("--decisions", action="store_true", help="print what was replaced")
    parser.add_argument("--kernels", action="store_true", help="print each step's time by kernel")
    parser.add_argument("--cuda-graph", action="store_true", help="also time a step as one graph")
    args, failed = parser.parse_args(), False
    for name in args.models:
        ways = MODELS[name].func.ATTENTIONS
        contenders = [
            Contender(name, args.layers, "inductor", mode, ways[0]) for mode in STOCK_MODES
        ]
        contenders += [Contender(name, args.layers, "tlx", args.mode, way) for way in ways]
        with contextlib.ExitStack() as stack:
            remotes = [Remote(contender) for contender in contenders]
            for remote in remotes:
                stack.callback(remote.process.terminate)
            decisions = [remote.answer() for remote in remotes]
            if args.decisions:
                print(*filter(None, decisions), sep="\n")
            for remote, speedup in compare(remotes).items():
                failed |= not is_accurate(remote) or speedup < 1 - NOISE
            if args.cuda_graph:
                print("As one CUDA graph:")
                compare(remotes, "graphed_milliseconds")
            for remote in remotes if args.kernels else ():
                print(f"{name} {remote.contender}\n{remote.ask('kernels')}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
