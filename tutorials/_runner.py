"""Runs a tutorial on its GPU if there is one, and in the simulator otherwise."""

import tlx
import torch


def _installed_gpu():
    if not torch.cuda.is_available():
        return None
    gpu = torch.cuda.get_device_properties(torch.cuda.current_device())
    return gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm{gpu.major}{gpu.minor}"


def run(check, target="sm90", *more_targets):
    """Call `check(device)`, which compares a kernel with PyTorch, and say where it ran."""
    targets = (target, *more_targets)
    if _installed_gpu() in targets and not tlx.is_simulating():
        check("cuda")
        print(f"Ran on {torch.cuda.get_device_name()}: the result matches PyTorch.")
        return
    for name in targets:
        with tlx.simulate(name):
            check("cpu")
    print("Ran in the CPU simulator, not on a GPU: no race, and the result matches PyTorch.")
