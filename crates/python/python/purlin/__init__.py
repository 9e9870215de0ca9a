"""Purlin's kernels on NumPy, CuPy, JAX and PyTorch arrays. `purlin.torch` speeds up whole PyTorch models."""

from purlin._native import conv, matmul, stencil

__all__ = ["conv", "matmul", "stencil"]
