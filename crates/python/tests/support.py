"""What the tests share."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import nn

import purlin.torch

Wrap = Callable[[np.ndarray], Any]


def whole(*shape: int) -> np.ndarray:
    """Small whole numbers, whose sums are exact."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def assert_same(found: Any, like: Any, expected: np.ndarray) -> None:
    assert (type(found), found.dtype, found.device) == (type(like), like.dtype, like.device)
    np.testing.assert_array_equal(np.array(found.tolist()), np.asarray(expected, np.float64), strict=True)


def taken() -> set[str]:
    return {calls.operator for calls in purlin.torch.report() if not calls.declined}


def declined() -> set[str]:
    """Calls in f64, which the references make, are left out."""
    return {calls.operator for calls in purlin.torch.report() if calls.declined and calls.dtype != "f64"}


def assert_near(found: Iterable[torch.Tensor], exact: Iterable[torch.Tensor], tolerance: float = 1e-5) -> None:
    """The tolerance is relative to each tensor's largest value."""
    for ours, theirs in zip(found, exact, strict=True):
        largest = theirs.abs().max().item() if theirs.numel() else 0
        torch.testing.assert_close(ours.cpu().double(), theirs.cpu().double(), rtol=0, atol=tolerance * largest)


def network(device: str) -> tuple[nn.Module, torch.Tensor]:
    """A smooth model with every kind of layer, and an input. Two of its layers share their plans."""
    convolutions = [
        nn.Conv2d(3, 16, 3, padding=1),
        nn.Conv2d(16, 16, 3, padding=1),
        nn.Conv2d(16, 16, 3, padding=1),
        nn.Conv2d(16, 16, 3, stride=2, padding=1, groups=16),
        nn.ConvTranspose2d(16, 8, 2, stride=2, bias=False),
    ]
    layers = [layer for convolution in convolutions for layer in (convolution, nn.Tanh())]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 12 * 12, 10))
    return model.to(device), torch.randn(4, 3, 12, 12, device=device)


def step(model: nn.Module, x: torch.Tensor) -> list[torch.Tensor]:
    """The output, and the parameters' gradients."""
    model.zero_grad()
    y = model(x)
    y.square().sum().backward()
    return [y.detach(), *(parameter.grad for parameter in model.parameters())]


def exact_step(model: nn.Module, x: torch.Tensor) -> list[torch.Tensor]:
    return step(copy.deepcopy(model).double(), x.double())
