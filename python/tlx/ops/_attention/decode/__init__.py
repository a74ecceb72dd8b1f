"""Attention of a few queries on a KV cache."""
