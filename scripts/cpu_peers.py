#!/usr/bin/env python3
"""Times outside CPU libraries on the f32 workloads of a bench report, and adds them to it as peers.

usage: cpu_peers.py REPORT.json      (needs: pip install numpy onnx onnxruntime threadpoolctl, and devito for programs)

Packed dense layers and convolutions get ONNX Runtime, with constant weights and always in NCHW.
Unpacked products get NumPy, and stencil programs Devito. All use the report's thread count and a preallocated
output, and leave out any bias, activation, residual, source or receiver. Run it right after the bench.
"""
import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

for tuning in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold NumPy to an old processor's kernels
    os.environ.pop(tuning, None)
import numpy as np  # noqa: E402

Spec = dict[str, str]
Call = Callable[[], object]


def numbers(spec: Spec, key: str, default: str = "", count: int = 0) -> list[int]:
    values = [int(v) for v in spec.get(key, default).split("x")]
    return values * (count // len(values) or 1)


def rand(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).random(shape, np.float32)


def onnxruntime_call(family: str, spec: Spec, threads: int) -> Call:
    import onnxruntime as ort
    from onnx import TensorProto, helper, numpy_helper
    if family == "dense":
        m, n, k = (int(spec[key]) for key in "mnk")
        node, x, w = helper.make_node("Gemm", ["x", "w"], ["y"], transB=1), rand(m, k), rand(n, k)
    else:
        x, groups = rand(*numbers(spec, "shape")), int(spec.get("groups", 1))
        w = rand(int(spec["out"]), x.shape[1] // groups, *numbers(spec, "filter", "", 2))
        node = helper.make_node("Conv", ["x", "w"], ["y"], group=groups, pads=numbers(spec, "pad", "0", 4),
                                strides=numbers(spec, "stride", "1", 2), dilations=numbers(spec, "dilation", "1", 2))
    graph = helper.make_graph([node], "peer", [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
                              [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)], [numpy_helper.from_array(w, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    runtime = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    y = runtime.run(None, {"x": x})[0]
    binding = runtime.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    return lambda: (runtime.run_with_iobinding(binding), x, y)  # the binding holds only their addresses


def numpy_call(family: str, spec: Spec, threads: int) -> Call:
    import threadpoolctl
    threadpoolctl.threadpool_limits(threads)
    batch, turned = int(spec.get("batch", 1)), spec.get("transpose", "")
    m, n, k = (int(spec[key]) for key in "mnk")
    x = rand(batch, k, m).mT if turned in ("x", "both") else rand(batch, m, k)
    w = rand(batch, k, n) if turned in ("w", "both") else rand(batch, n, k).mT
    y = rand(batch, m, n)
    return lambda: np.matmul(x, w, out=y)


def devito_call(family: str, spec: Spec, threads: int) -> Call:
    """One shot of a program of docs/benchmarking.md, with zeros beyond the edges."""
    os.environ.update(DEVITO_LOGGING="ERROR", DEVITO_LANGUAGE="openmp" if threads > 1 else "C", OMP_NUM_THREADS=str(threads))
    from devito import Eq, Function, Grid, Operator, TimeFunction
    shape, name = numbers(spec, "shape"), spec["name"]
    grid = Grid(tuple(shape), extent=[size - 1.0 for size in shape])
    axes = grid.dimensions
    orders = {"time_order": 2, "space_order": 8} if name == "acoustic" else {"space_order": 2}

    def field(letter: str, scale: float, kind: Any = TimeFunction) -> Any:
        made = kind(name=letter, grid=grid, **(orders if kind is TimeFunction else {"space_order": 2}))
        made.data[:] = scale * rand(*shape)
        return made

    def at(value: Any, axis: Any, offset: int) -> Any:
        return value.subs(axis, axis + offset * axis.spacing)

    def curl(of: dict[int, Any], component: int, side: int) -> Any:
        parts = (((component + 2) % 3, (component + 1) % 3, side), ((component + 1) % 3, (component + 2) % 3, -side))
        return sum(sign * (at(of[part], axes[along], side) - of[part]) for part, along, sign in parts if part in of and along < len(axes))

    if name == "diffusion":
        u, k = field("u", 1), field("k", 0.1, Function)
        updates = {u: u + 0.05 * sum((k + at(k, axis, side)) * (at(u, axis, side) - u) for axis in axes for side in (-1, 1))}
    elif name == "gray-scott":
        u, v = field("u", 1), field("v", 0.25)
        updates = {u: u + 0.16 * u.laplace - u * v * v + 0.035 * (1 - u), v: v + 0.08 * v.laplace + u * v * v - 0.095 * v}
    elif name == "fdtd":
        e = {index: field(f"e{index}", 1) for index in range(3) if len(axes) == 3 or index == 2}
        h = {index: field(f"h{index}", 1) for index in range(len(axes))}
        next_h = {index: own.forward for index, own in h.items()}
        updates = {own: own - 0.5 * curl(e, index, 1) for index, own in h.items()}
        updates |= {own: own + 0.5 * curl(next_h, index, -1) for index, own in e.items()}
    else:
        u, c = field("u", 1), field("c", 0.1, Function)
        d = sum(Function(name=f"d{axis}", dimensions=(axis,), shape=(size,)) for axis, size in zip(axes, shape))
        updates = {u: (2 * u + (d - 1) * u.backward + c * u.laplace) / (1 + d)}
    operator = Operator([Eq(own.forward, value) for own, value in updates.items()], subs=grid.spacing_map)
    return lambda: operator(time_m=1, time_M=int(spec.get("steps", 1)))


def quiet_us(call: Call) -> float:
    """The least of five medians, since the machine may be shared."""
    def seconds() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start
    call()
    count = max(1, min(20, int(0.3 / seconds())))
    return min(statistics.median(seconds() for _ in range(count)) for _ in range(5)) * 1e6


def main(path: str) -> None:
    path = os.path.realpath(path)
    with open(path) as file:
        report = json.load(file)
    for result in report["results"]:
        family, _, rest = result["workload"].partition(":")
        spec = dict(pair.split("=") for pair in rest.split(",") if pair)
        if not result.get("ok") or family not in ("dense", "conv", "program") or spec.get("dtype", "f32") != "f32":
            continue
        if family == "program" and spec.keys() & {"batch", "boundary"}:
            continue
        is_product = spec.get("packed") == "no" or int(spec.get("batch", 1)) > 1 or spec.get("transpose") in ("x", "both")
        make = devito_call if family == "program" else numpy_call if is_product else onnxruntime_call
        name, time_us = make.__name__.removesuffix("_call"), quiet_us(make(family, spec, report["device"]["threads"]))
        result["peers"] = [*(peer for peer in result.get("peers") or [] if peer["name"] != name), {"name": name, "time_us": time_us}]
        print(f"{result['workload']}: {name} {time_us:.0f} us, {time_us / result['time_us']:.2f} times ours")
    with tempfile.NamedTemporaryFile("w", dir=os.path.dirname(path), delete=False) as draft:
        json.dump(report, draft, indent=1)
    shutil.copymode(path, draft.name)
    os.replace(draft.name, path)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
