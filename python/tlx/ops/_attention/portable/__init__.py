"""Attention in ordinary Triton, for whatever a target's own kernels lack."""
