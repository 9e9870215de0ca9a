"""`purlin.Program`, against the same equations in NumPy."""

import gc
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
import torch

import purlin
from support import Wrap, assert_same, whole


def counter(device: str, shape: tuple[int, ...] = (64, 64)) -> tuple[purlin.Run, purlin.Field]:
    """A run whose cells count its steps. Its program is gone."""
    program = purlin.Program(len(shape), "float64")
    u = program.field("u")
    program.update(u, u + 1)
    return program.plan(shape, device=device), u


def test_gray_scott_continues_with_another_parameter(device: str) -> None:
    def step(u: Any, v: Any, feed: Any, laplacian: Callable[[Any], Any]) -> tuple[Any, Any]:
        reaction = u * v**2
        return u + 0.16 * laplacian(u) - reaction + feed * (1 - u), v + 0.08 * laplacian(v) + reaction - feed * v

    program = purlin.Program(2)
    fields, feed = (program.field("u"), program.field("v")), program.parameter("feed")
    run_from = np.random.default_rng(0).random((2, 19, 37), np.float32)
    for field, value in zip(fields, step(*fields, feed, lambda x: x.laplacian(2)), strict=True):
        program.update(field, value)
        program.boundary(field, "wrap")
    run = program.plan((19, 37), device=device)
    for field, values in zip(fields, run_from, strict=True):
        run.write(field, values)
    exact = run_from.astype(np.float64)
    for rate in (0.035, 0.06):
        run.set(feed, rate)
        run.advance(30)
        for _ in range(30):
            exact = step(*exact, rate, lambda x: sum(np.roll(x, d, a) - x for d in (-1, 1) for a in (0, 1)))
    assert (run.steps, run.device.partition(":")[0]) == (60, device)
    np.testing.assert_allclose([run.read(field) for field in fields], exact, atol=1e-5)


def on_both(function: Callable[[Any, Any], Any]) -> tuple[Callable[[Any, Any], Any], ...]:
    return function, function


def difference(x: np.ndarray, first: int, second: int) -> np.ndarray:
    return np.roll(x, -first, 1) - np.roll(x, -second, 1)


@pytest.mark.parametrize(
    ("ours", "numpys"),
    [
        on_both(lambda x, y: (x + y) * (x - y) / y + -x + +y + abs(x)),
        on_both(lambda x, y: (2 - x) * (3 / y) + (1 + x / 4) - np.float32(2) * (y - np.float64(0.5))),
        on_both(lambda x, y: x**7 + y**-2 + y**0.5 + y**-0.5 + x**0 + sum([x, y])),
        on_both(lambda x, y: 1 * (x < y) + 2 * (x <= y) + 4 * (x > y) + 8 * (x >= y) + 16 * (x == y) + 32 * (1 != x)),
        (lambda x, y: x.exp() + 2 * y.log() + 3 * y.sqrt(), lambda x, y: np.exp(x) + 2 * np.log(y) + 3 * np.sqrt(y)),
        (lambda x, y: x.sin() + 2 * x.cos() + 3 * x.tanh(), lambda x, y: np.sin(x) + 2 * np.cos(x) + 3 * np.tanh(x)),
        (lambda x, y: x.min(y) + 2 * x.abs().max(2), lambda x, y: np.minimum(x, y) + 2 * np.maximum(abs(x), 2)),
        (lambda x, y: (x > 0).select(y, 7), lambda x, y: np.where(x > 0, y, 7)),
        (lambda x, y: x.at(1, -2) - x.along(0, 3), lambda x, y: np.roll(x, (-1, 2), (0, 1)) - np.roll(x, -3, 0)),
        (lambda x, y: x.derivative(1, 2), lambda x, y: difference(x, 1, -1) / 2),
        (lambda x, y: x.forward_derivative(1, 2), lambda x, y: difference(x, 1, 0)),
        (lambda x, y: x.backward_derivative(1, 2), lambda x, y: difference(x, 0, -1)),
        (lambda x, y: x.second_derivative(1, 2), lambda x, y: difference(x, 1, 0) + difference(x, -1, 0)),
    ],
)
def test_expressions(device: str, ours: Callable[[Any, Any], Any], numpys: Callable[[Any, Any], Any]) -> None:
    program = purlin.Program(2, np.float64)
    x, y, result = program.field("x"), program.coefficient("y"), program.field("result")
    program.boundary(x, ["wrap", "wrap"])
    program.update(result, ours(x, y))
    run = program.plan((6, 9), device=device)
    values = {x: whole(6, 9).astype(np.float64), y: abs(whole(9, 6).T.astype(np.float64)) + 1}
    for field, array in values.items():
        run.write(field, array)
    run.advance(1)
    np.testing.assert_allclose(run.read(result), numpys(*values.values()), rtol=1e-13, atol=1e-13)


def test_levels_profiles_and_fills(device: str) -> None:
    program = purlin.Program(2, torch.float32)
    u, v, depth = program.field("u"), program.field("v"), program.profile("depth", 0)
    program.update(v, u.next().at(0, 1))
    program.update(u, u + u.before(1) + depth)
    program.fill(u, 9)
    run = program.plan([2, 3], device=device)
    run.write(u.before(1), np.ones((2, 3), np.float32))
    run.write(depth, np.float32([0, 10]))
    run.advance(3)
    assert (run.shape(u), run.shape(depth)) == ((2, 3), (2,))
    assert run.read(v).tolist() == [[2, 2, 9], [42, 42, 9]]
    assert run.read(u.before(1)).tolist() == [[1, 1, 1], [21, 21, 21]]


@pytest.mark.parametrize("run_is_on_the_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_each_librarys_arrays(wrap: Wrap, run_is_on_the_gpu: bool) -> None:
    program = purlin.Program(2)
    u, sources = program.field("u"), program.sources()
    program.update(u, u + sources)
    receivers = program.receivers(u)
    run = program.plan((5, 7), device="cuda" if run_is_on_the_gpu else "cpu")
    start, series = whole(7, 5), whole(3, 2)
    like = wrap(start)
    if like.__dlpack_device__()[0] != 1 and not run_is_on_the_gpu:
        with pytest.raises(ValueError, match="device is Cuda"):
            run.write(u, like.T)
        return
    run.write(u, like.T)
    run.inject(sources, wrap(np.float32([[1, 2.5], [4, 6]])), wrap(series))
    run.record(receivers, [(1, 2), (4, 6)], 4)
    run.advance(3)
    record = start.T[[1, 4], [2, 6]] + series.cumsum(0) * [0.5, 1]
    assert_same(run.read_record(receivers, like=like), like, [*record, [0, 0]])
    end = start.T.copy()
    end[[1, 1, 4], [2, 3, 6]] += series.sum(0)[[0, 0, 1]] * [0.5, 0.5, 1]
    assert_same(run.read(u, like=like), like, end)
    assert_same(run.read(u), start, end)


def test_a_batch_has_its_own_sources_and_reductions(device: str) -> None:
    program = purlin.Program(1)
    u, sources = program.field("u"), program.sources()
    program.update(u, u + sources)
    reductions, receivers = [program.sum(u), program.norm(u), program.maximum(u)], program.receivers(u)
    batch, single = program.plan([4], batch=2, device=device), program.plan([4], device=device)
    batch.inject(sources, [[1, 0], [1, 3], [0, 2]], np.float32([[3, 4, -1]]))
    single.inject(sources, [1.5], np.float32([2, 4]))
    single.record(receivers, [], 2)
    for run in batch, single:
        run.advance(2)
        run.synchronize()
    assert [batch.reduce(reduction) for reduction in reductions] == [[-1, 7], [1, 5], [0, 4]]
    assert (single.reduce(reductions[0]), single.reduce(reductions[0], within=(2, 4))) == (6, 3)
    assert single.read_record(receivers).shape == (2, 0)


def test_ctrl_c_stops_a_run_that_other_threads_can_watch(device: str) -> None:
    run, u = counter(device)

    def interrupt() -> None:
        # It gets past this only if stepping leaves the GIL and the run to others.
        while run.steps < 100:
            time.sleep(0.01)
        signal.raise_signal(signal.SIGINT)

    # A process in the background inherits a SIGINT that is ignored.
    handler, watcher = signal.signal(signal.SIGINT, signal.default_int_handler), threading.Thread(target=interrupt)
    deadline = threading.Timer(10, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        watcher.start()
        deadline.start()
        run.advance(2**60)
    assert not deadline.finished.is_set(), "the watcher starved"
    deadline.cancel()
    watcher.join()
    signal.signal(signal.SIGINT, handler)
    run.advance(1)
    assert (run.read(u) == run.steps).all()


def test_a_run_outlives_its_program(device: str) -> None:
    run, u = counter(device, (3,))
    gc.collect()
    run.advance(1000)
    assert run.read(u.before(0)).tolist() == [1000] * 3


class Parts:
    def __init__(self) -> None:
        self.program = purlin.Program(2)
        self.u, self.v, self.k = self.program.field("u"), self.program.field("v"), self.program.coefficient("k")
        self.rate, self.sources = self.program.parameter("rate"), self.program.sources()
        self.program.update(self.u, self.rate * self.u + self.sources)
        self.receivers, self.total = self.program.receivers(self.u), self.program.sum(self.u)
        self.run = self.program.plan((3, 4), device="cpu")
        self.other = purlin.Program(2)
        self.foreign = self.other.field("w")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: purlin.Program(4), ValueError, "rank is 4, but must be 1, 2 or 3"),
        (lambda p: purlin.Program(2, np.float16), TypeError, "dtype is float16"),
        (lambda p: p.u + p.foreign, ValueError, "of another program"),
        (lambda p: p.u + "1", TypeError, "unsupported operand"),
        (lambda p: whole(3, 4) * p.u, TypeError, "unsupported operand"),
        (lambda p: p.u == whole(3, 4), TypeError, "an array goes into a field"),
        (lambda p: max(p.u, 0), TypeError, "no single truth value"),
        (lambda p: p.u**1.5, ValueError, "exponent is 1.5"),
        (lambda p: p.u.at(1), ValueError, "number of offsets is 1"),
        (lambda p: p.u.along(2, 1), ValueError, "axis is 2"),
        (lambda p: p.u.along(0, 2000), ValueError, "limit is 1024"),
        (lambda p: p.u.derivative(-1, 2), ValueError, "axis is -1"),
        (lambda p: p.u.laplacian(3), ValueError, "order is 3"),
        (lambda p: sum([p.u] * 70_000), ValueError, "number of expressions"),
        (lambda p: p.program.update(p.u, 0), ValueError, "no other update"),
        (lambda p: p.program.update(p.k, 0), ValueError, "no coefficient"),
        (lambda p: p.program.update(p.u + 1, 0), TypeError, "Field"),
        (lambda p: p.program.update(p.v, p.foreign), ValueError, "of another program"),
        (lambda p: p.program.norm(p.foreign), ValueError, "of another program"),
        (lambda p: p.program.receivers(p.foreign), ValueError, "of another program"),
        (lambda p: p.program.profile("d", 2), ValueError, "axis is 2"),
        (lambda p: p.program.boundary(p.u, "valid"), ValueError, "cannot shrink"),
        (lambda p: p.program.boundary(p.u, ["wrap"] * 3), ValueError, "number of boundary modes is 3"),
        (lambda p: (p.program.update(p.v, p.v.next()), p.program.plan((3, 4))), ValueError, "a cycle"),
        (lambda p: p.program.plan((3,)), ValueError, "2-D, like the program"),
        (lambda p: p.program.plan((3, -4)), ValueError, "is -4"),
        (lambda p: p.program.plan((3, 4), device="tpu"), ValueError, "cpu, cuda or cuda:N"),
        (lambda p: p.program.plan((2**24, 2**24), device="cpu"), MemoryError, "host"),
        (lambda p: p.run.advance(1), ValueError, '"rate", which has no value'),
        (lambda p: p.run.advance(-1), ValueError, "steps is -1"),
        (lambda p: p.run.write(p.u, np.zeros((3, 4))), TypeError, "values is f64, but must be f32"),
        (lambda p: p.run.write(p.u, whole(12)), ValueError, r"is \[12\], but must be \[3, 4\]"),
        (lambda p: p.run.write(p.u, [[0.0]]), TypeError, "is a list"),
        (lambda p: p.run.read(p.foreign), ValueError, "of another program"),
        (lambda p: p.run.read(p.u.before(1)), ValueError, "1 steps ago"),
        (lambda p: p.run.inject(p.sources, [[0, 3.5]], whole(5)), ValueError, "within the grid"),
        (lambda p: p.run.inject(p.sources, [[0, 0], [1, 1]], whole(6)), ValueError, r"\[steps, 2\]"),
        (lambda p: p.run.inject(p.sources, [[0, 0]], whole(5, 2)), ValueError, "time series"),
        (lambda p: p.run.record(p.receivers, np.zeros((2, 3)), 1), ValueError, r"\[points, 2\]"),
    ],
)
def test_a_mistake_raises_where_it_is_made(
    call: Callable[[Parts], object], error: type[Exception], message: str
) -> None:
    parts = Parts()
    with pytest.raises(error, match=message):
        call(parts)


@pytest.mark.gpu
def test_copies_are_ordered_with_the_current_stream() -> None:
    run, u = counter("cuda", (2048, 2048))
    values = torch.zeros(2048, 2048, dtype=torch.float64, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A write that did not wait would find zeros, and one that is not waited for NaNs.
        torch.cuda._sleep(200_000_000)
        run.write(u, values.fill_(5))
        values.fill_(torch.nan)
        run.advance(20)
        assert (run.read(u, like=values) == 25).all()


@pytest.mark.gpu
def test_a_capture_is_refused() -> None:
    run, u = counter("cuda")
    values = torch.zeros(64, 64, dtype=torch.float64, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(ValueError, match="being captured"):
        run.write(u, values + 1)
