"""Executes `@triton.jit` functions as Python, on Triton's interpreter, for the simulator."""
