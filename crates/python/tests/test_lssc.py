"""`purlin.lssc` on NumPy arrays."""

import numpy as np
import pytest

import purlin


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_a_block_has_four_levels_and_keeps_its_signs() -> None:
    stash = purlin.lssc(np.array([[0, 1e-30, 1.2], [1.9, 3, 0]], np.float32))
    least = np.finfo(np.float32).tiny
    np.testing.assert_array_equal(stash.restore(), np.array([[0, least, 1], [2, 3, 0]], np.float32), strict=True)
    assert stash.nbytes == 10


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_layout_changes_nothing(dtype: type) -> None:
    x = normal(3, 7, 9, 5).astype(dtype).transpose(0, 3, 1, 2)
    restored = purlin.lssc(x).restore()
    np.testing.assert_array_equal(restored, purlin.lssc(x.copy(order="C")).restore(), strict=True)
    np.testing.assert_array_equal(restored > 0, x > 0)
    assert restored.dtype == dtype


def test_refitting_lowers_the_error() -> None:
    x = normal(64, 64)
    ccv, refit = (np.linalg.norm(purlin.lssc(x, quality=quality).restore() - x) for quality in ("ccv", "refit"))
    assert refit < 0.9 * ccv


def test_an_empty_array_keeps_its_shape() -> None:
    assert purlin.lssc(normal(0, 5)).restore().shape == (0, 5)


def test_bad_input_is_named() -> None:
    with pytest.raises(TypeError, match="x is f64, but must be f32, f16 or bf16"):
        purlin.lssc(np.zeros((4, 4)))
    with pytest.raises(ValueError, match="rank 2 or more"):
        purlin.lssc(normal(16))
    with pytest.raises(ValueError, match="quality"):
        purlin.lssc(normal(4, 4), quality="best")
