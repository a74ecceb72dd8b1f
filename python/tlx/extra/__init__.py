"""Modules that existing TLX kernels import from `triton.language.extra`."""
