"""`matmul`, `conv`, `stencil` and its presets on each library's arrays."""

import ast
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
import torch

import purlin
from support import Wrap, assert_same, whole


@pytest.mark.parametrize("batches", [((), ()), ((3,), (3,)), ((3,), ()), ((), (3,)), ((1,), ())])
def test_matmul(wrap: Wrap, batches: tuple[tuple[int, ...], ...]) -> None:
    a, b, bias = whole(*batches[0], 33, 20), whole(*batches[1], 20, 17), whole(17)
    assert_same(purlin.matmul(wrap(a), wrap(b), wrap(bias)), wrap(a), a @ b + bias)


def test_matmul_reads_views_where_they_lie(wrap: Wrap) -> None:
    a, b = whole(40, 33), whole(17, 25)
    assert_same(purlin.matmul(wrap(a)[::2].T, wrap(b)[:, 5:].T), wrap(a), a[::2].T @ b[:, 5:].T)


def test_matmul_takes_read_only_empty_and_half_arrays() -> None:
    a = np.broadcast_to(whole(4).astype(np.float16), (3, 4))
    assert_same(purlin.matmul(a, a.T), a, a @ a.T)
    assert_same(purlin.matmul(whole(2, 0), whole(0, 3)), whole(1), np.zeros((2, 3)))
    assert purlin.matmul(whole(0, 2), whole(2, 3)).shape == (0, 3)


@pytest.mark.parametrize(("rank", "transposed"), [(1, False), (2, False), (2, True), (3, False)])
def test_conv(wrap: Wrap, rank: int, transposed: bool) -> None:
    x, w, bias = whole(2, 4, *(9, 8, 7)[:rank]), whole(4, 2, *(3, 2, 2)[:rank]), whole(4)
    settings = {"stride": 2, "padding": (1, 0, 2)[:rank], "dilation": (1, 2, 1)[:rank], "groups": 2}
    settings |= {"output_padding": 1} if transposed else {}
    reference = getattr(torch.nn.functional, f"conv{'_transpose' * transposed}{rank}d")
    y = reference(*(torch.from_numpy(array).double() for array in (x, w, bias)), **settings).numpy()
    assert_same(purlin.conv(wrap(x), wrap(w), wrap(bias), transposed=transposed, **settings), wrap(x), y)
    x, y = np.moveaxis(x, 1, -1).copy(), np.moveaxis(y, 1, -1)
    found = purlin.conv(wrap(x), wrap(w), wrap(bias), transposed=transposed, channels_last=True, **settings)
    assert_same(found, wrap(x), y)


def test_stencil(wrap: Wrap) -> None:
    x, weights = whole(2, 9, 12), [[0, 1, 0], [2, -3, 0], [0, 0, 0]]

    def once(u: np.ndarray) -> np.ndarray:
        return np.roll(u, 1, -2) + 2 * np.roll(u, 1, -1) - 3 * u

    assert_same(purlin.stencil(wrap(x), weights, boundary="wrap", steps=2), wrap(x), once(once(x)))
    found = purlin.stencil(wrap(x[0]), wrap(np.float32(weights)), boundary=["wrap", "valid"])
    assert_same(found, wrap(x), once(x[0])[:, 1:-1])


def test_stencil_fills_in_f64() -> None:
    x = np.array([1 + 2**-40, 2, 3])
    assert_same(purlin.stencil(x, [1, 0, 0], boundary="constant", fill=7), x, [7, *x[:2]])


def test_stencil_along_an_axis(wrap: Wrap) -> None:
    x = whole(4, 5, 6)
    for axis in (0, 1, -1):
        found = purlin.stencil(wrap(x), [2, 0, -1], axis=axis, boundary="wrap")
        assert_same(found, wrap(x), 2 * np.roll(x, 1, axis) - np.roll(x, -1, axis))


@pytest.mark.parametrize("case", ["line", "star", "cube"])
def test_presets_equal_scipys(wrap: Wrap, case: str) -> None:
    folder = Path(__file__).parents[3] / "fixtures/stencil"
    x, found = np.load(folder / f"{case}.x.npy"), []
    for line in (folder / "filters.txt").read_text().splitlines():
        if line.startswith(case):
            name, values = line.split()[1].split(":")
            found.append(getattr(purlin, name)(wrap(x), ast.literal_eval(values)).tolist())
    np.testing.assert_allclose(np.ravel(found), np.load(folder / f"{case}.filtered.npy"), atol=1e-5)


def test_presets_take_batches_and_boundaries() -> None:
    x = whole(2, 3, 4, 5)
    assert_same(purlin.gaussian(x, np.ones(3)), x, np.stack([purlin.gaussian(grid, 1) for grid in x]))
    assert_same(purlin.uniform(np.float32([2, 4]), 2, boundary="constant", fill=8), x, [5, 3])


M, X = whole(3, 3), whole(1, 2, 5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: purlin.matmul([[1.0]], M), TypeError, "is a list, but must be an array"),
        (lambda: purlin.matmul(M, torch.ones(3, 3)), TypeError, "is of torch, but must be of numpy"),
        (lambda: purlin.matmul(M, M.astype(np.float16)), TypeError, "b is f16, but must be f32, like a"),
        (lambda: purlin.matmul(*[np.eye(2)] * 2), TypeError, "is f64, but must be f32, f16 or bf16"),
        (lambda: purlin.matmul(M.astype(np.int32), M), TypeError, "a is int32"),
        (lambda: purlin.matmul(M, M[:2]), ValueError, r"shape of b is \[2, 3\]"),
        (lambda: purlin.matmul(M[0], M), ValueError, r"shape of a is \[3\]"),
        (lambda: purlin.matmul(M, M, M), ValueError, r"shape of bias is \[3, 3\], but must be \[3\]"),
        (lambda: purlin.matmul(M[::-1], M), ValueError, "negative"),
        (lambda: purlin.matmul(M, M, precision="high"), ValueError, "one of f32, strict, tf32"),
        (lambda: purlin.matmul(*[torch.ones(1, 1, requires_grad=True)] * 2), ValueError, "requires a gradient"),
        (lambda: purlin.conv(X, M), ValueError, "of 3, 4 or 5 axes"),
        (lambda: purlin.conv(X, whole(1, 3, 1)), ValueError, "channels"),
        (lambda: purlin.conv(X, X, stride=0), ValueError, "stride"),
        (lambda: purlin.conv(X, X, stride=(1, 1)), ValueError, r"stride is \[1, 1\]"),
        (lambda: purlin.conv(X, X, padding=-1), ValueError, "padding is -1, but must be 0 or more"),
        (lambda: purlin.stencil(M, [1, 1]), ValueError, "odd"),
        (lambda: purlin.stencil(M, [[1], [1, 2], [1]]), ValueError, "length of a row"),
        (lambda: purlin.stencil(M, [[[[1]]]]), ValueError, "rank of the weights"),
        (lambda: purlin.stencil(X, [1]), ValueError, "shape of x"),
        (lambda: purlin.stencil(M, [1], boundary="edge"), ValueError, "nearest"),
        (lambda: purlin.stencil(M, M, axis=0), ValueError, "1-D with an axis"),
        (lambda: purlin.sobel(M, -3), ValueError, "axis is -3"),
        (lambda: purlin.gaussian(M, -1), ValueError, "sigma is -1"),
        (lambda: purlin.gaussian(M, [1, 1, 1]), ValueError, "shape of x"),
        (lambda: purlin.uniform(M, 2.5), TypeError, "integer"),
        (lambda: purlin.stencil(M.astype(np.float16), [1]), TypeError, "f16"),
    ],
)
def test_bad_input_is_named(call: Callable[[], object], error: type[Exception], message: str) -> None:
    with pytest.raises(error, match=message):
        call()


def test_numpy_needs_no_other_library() -> None:
    script = (
        "import numpy, purlin, sys; purlin.matmul(*[numpy.eye(2, dtype='f')] * 2); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.gpu
def test_cupy_calls_go_on_the_current_stream() -> None:
    cupy = pytest.importorskip("cupy")
    host = whole(64, 64)
    a, b = cupy.asarray(host), cupy.zeros((64, 64), cupy.float32)
    purlin.matmul(a, b)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        # Work on any other stream would overtake the copy.
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(200_000_000)
        b[...] = a
        assert_same(purlin.matmul(a, b), a, host @ host)
