"""Purlin's kernels on NumPy, CuPy, JAX and PyTorch arrays. `purlin.torch` speeds up whole PyTorch models."""

from purlin._native import matmul

__all__ = ["matmul"]
