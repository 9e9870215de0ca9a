"""A test that takes `device` runs on the CPU, and on a GPU if there is one."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytest
import torch

import purlin.torch

# JAX would take three quarters of the card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
pytest.register_assert_rewrite("support")
GPU_LIBRARIES = [pytest.param(name, marks=pytest.mark.gpu) for name in ("torch-cuda", "jax-cuda", "cupy")]


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> str:
    return request.param


@pytest.fixture(params=["numpy", "torch-cpu", "jax-cpu", *GPU_LIBRARIES])
def wrap(request: pytest.FixtureRequest) -> Callable[[np.ndarray], Any]:
    """Turns NumPy's arrays into those of each library."""
    name, _, device = request.param.partition("-")
    library = pytest.importorskip(name)
    if name == "jax":
        if device == "cuda":
            pytest.importorskip("jax_plugins", reason="this JAX is for the CPU")
        return lambda values: library.device_put(values, library.devices(device)[0])
    return (lambda values: torch.from_numpy(values).to(device)) if name == "torch" else library.asarray


@pytest.fixture(autouse=True)
def true_f32() -> Iterator[None]:
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    torch.set_float32_matmul_precision("highest")
    purlin.torch.disable()
