"""Purlin's kernels on NumPy, CuPy, JAX and PyTorch arrays. `purlin.torch` speeds up whole PyTorch models."""

from purlin._native import (
    Compressed,
    Expr,
    Field,
    Parameter,
    Program,
    Receivers,
    Reduction,
    Run,
    Sources,
    conv,
    gaussian,
    lssc,
    matmul,
    sobel,
    stencil,
    uniform,
)

__all__ = [
    "Compressed",
    "Expr",
    "Field",
    "Parameter",
    "Program",
    "Receivers",
    "Reduction",
    "Run",
    "Sources",
    "conv",
    "gaussian",
    "lssc",
    "matmul",
    "sobel",
    "stencil",
    "uniform",
]
