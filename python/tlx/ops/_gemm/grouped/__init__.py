"""The products of a mixture of experts: groups whose sizes are known only on the GPU."""
