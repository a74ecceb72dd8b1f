"""Runs a tutorial on a Hopper GPU if there is one, and in the simulator otherwise."""

import tlx
import torch


def run(check):
    """Call `check(device)`, which compares a kernel with PyTorch, and say where it ran."""
    hopper = torch.cuda.is_available() and torch.cuda.get_device_capability()[0] == 9
    if hopper and not tlx.is_simulating():
        check("cuda")
        print(f"Ran on {torch.cuda.get_device_name()}: the result matches PyTorch.")
        return
    with tlx.simulate():
        check("cpu")
    print("Ran in the CPU simulator, not on a GPU: no race, and the result matches PyTorch.")
