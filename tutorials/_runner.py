"""Runs a tutorial on its GPU if there is one, and in the simulator otherwise."""

import tlx
import torch


def run(check, target="sm90"):
    """Call `check(device)`, which compares a kernel with PyTorch, and say where it ran."""
    found = (
        "sm{}{}".format(*torch.cuda.get_device_capability()) if torch.cuda.is_available() else ""
    )
    if found == target and not tlx.is_simulating():
        check("cuda")
        print(f"Ran on {torch.cuda.get_device_name()}: the result matches PyTorch.")
        return
    with tlx.simulate(target):
        check("cpu")
    print("Ran in the CPU simulator, not on a GPU: no race, and the result matches PyTorch.")
