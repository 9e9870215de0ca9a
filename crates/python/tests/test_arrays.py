"""The functions on NumPy arrays."""

import numpy as np

import purlin


def test_matmul() -> None:
    a = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(purlin.matmul(a, a.T), a @ a.T)
