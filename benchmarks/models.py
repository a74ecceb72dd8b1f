"""Training steps of whole models under `backend="tlx"`, and under Inductor with `max-autotune`.

Each model compiles in a process of its own, and then has the GPU to itself. It exits with 1 if a
result is wrong, or if `backend="tlx"` is slower than Inductor by more than the noise.
"""

from __future__ import annotations

import argparse
import copy
import multiprocessing
import statistics
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import tlx
import torch
from architectures import MODELS
from tlx import timing

NOISE = 0.02
ROUNDS = 8


def stepper(model: Any, attention: str, **how: Any) -> Callable:
    """A function that gives the logits and each parameter's gradient. It compiles, given `how`."""
    run = torch.compile(model, dynamic=False, fullgraph=True, **how) if how else model

    def step() -> list[torch.Tensor]:
        logits, loss = run(attention)
        return [logits, *torch.autograd.grad(loss, list(model.parameters()))]

    return step


def contenders(model: Any, mode: str) -> dict[str, Callable]:
    """Inductor's step, and then ours with each of the model's ways to compute attention."""
    steps = {"inductor": stepper(model, model.ATTENTIONS[0], backend="inductor", mode=mode)}
    for attention in model.ATTENTIONS:
        steps[f"tlx/{attention}"] = stepper(
            model, attention, backend=tlx.pytorch.backend, mode=mode
        )
    return steps


def worst_error(model: Any, steps: dict[str, Callable]) -> float:
    """Our largest error against fp32, over the logits and every gradient, relative to eager's."""
    exact = stepper(copy.deepcopy(model).float(), "reference")()

    def errors(step: Callable) -> torch.Tensor:
        return torch.stack([(x - y).norm() for x, y in zip(step(), exact, strict=True)])

    eager = errors(stepper(model, "reference"))
    return max(float((errors(steps[name]) / eager).max()) for name in steps if name != "inductor")


def milliseconds(steps: dict[str, Callable]) -> dict[str, float]:
    """Each contender's median time for a step, host included, over turns in rotating order."""
    names, samples = list(steps), {name: [] for name in steps}
    for first in range(ROUNDS):
        for name in names[first % len(names) :] + names[: first % len(names)]:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            steps[name]()
            start.record()
            for _ in range(2):
                steps[name]()
            end.record()
            end.synchronize()
            samples[name].append(start.elapsed_time(end) / 2)
    return {name: statistics.median(times) for name, times in samples.items()}


def take_turns_at_timing(gpu: Any) -> None:
    """Keep the back end's own measurements in several processes from overlapping."""
    measure = timing.device_times

    def alone(calls: timing.Calls, *args: Any, **kwargs: Any) -> dict[str, float]:
        for call in calls.values():
            call()  # Compiles.
        with gpu:
            return measure(calls, *args, **kwargs)

    timing.device_times = alone


def run_case(name: str, mode: str, gpu: Any, compiled: Any) -> tuple[dict, float, str]:
    try:
        take_turns_at_timing(gpu)
        torch.manual_seed(0)
        with torch.device("cuda"):
            model = MODELS[name]()
        steps = contenders(model, mode)
        with tlx.pytorch.decisions() as decisions:
            for step in steps.values():
                step()
                torch.cuda.empty_cache()
    except Exception:  # The compiler's own exceptions cannot be pickled.
        raise RuntimeError(traceback.format_exc()) from None
    finally:
        compiled.wait()
    with gpu:
        result = milliseconds(steps), worst_error(model, steps), str(decisions)
        torch.cuda.empty_cache()
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--mode", default="max-autotune-no-cudagraphs", help="of torch.compile")
    parser.add_argument(
        "--jobs",
        type=int,
        default=1,
        help="models at once; each takes up to 30 GB, and they disturb Inductor's autotuning",
    )
    parser.add_argument("--decisions", action="store_true", help="print what was replaced")
    args = parser.parse_args()
    context, failed = multiprocessing.get_context("spawn"), False
    print(torch.cuda.get_device_name(), torch.__version__, args.mode)
    for wave in (args.models[at : at + args.jobs] for at in range(0, len(args.models), args.jobs)):
        with context.Manager() as manager, ProcessPoolExecutor(len(wave), context) as pool:
            shared = manager.Lock(), manager.Barrier(len(wave))
            running = [pool.submit(run_case, name, args.mode, *shared) for name in wave]
            for name, future in zip(wave, running, strict=True):
                if future.exception():
                    print(f"{name} failed: {future.exception()}")
                    failed = True
                    continue
                times, error, decisions = future.result()
                stock = times.pop("inductor")
                failed |= stock / max(times.values()) < 1 - NOISE or not error <= 2
                ours = (f"{way} {ms:.2f} ms ({stock / ms:.3f} x)" for way, ms in times.items())
                print(f"{name}: inductor {stock:.2f} ms", *ours, f"error {error:.2f}", sep=", ")
                if args.decisions:
                    print(decisions)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
