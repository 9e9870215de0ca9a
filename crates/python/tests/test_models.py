"""A whole model under `enable`, beside PyTorch's other features."""

import copy
import gc
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

import purlin.torch
from purlin import _native
from support import assert_near, declined, exact_step, network, step, taken

ALL = {"addmm", "mm", "convolution", "convolution_backward"}


@pytest.fixture(autouse=True)
def enabled(true_f32: None) -> None:
    purlin.torch.enable(always=True)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last], ids=["nchw", "nhwc"])
def test_training(device: str, memory_format: torch.memory_format) -> None:
    model, x = network(device)
    optimiser = torch.optim.SGD(model.to(memory_format=memory_format).parameters(), lr=0.01)
    for _ in range(3):
        assert_near(step(model, x), exact_step(model, x))
        optimiser.step()
    assert (taken(), declined()) == (ALL, set())


def test_inference_mode(device: str) -> None:
    model, x = network(device)
    with torch.inference_mode():
        y = model(x)
    assert_near([y], exact_step(model, x)[:1])
    assert taken() == {"addmm", "convolution"}


def test_second_derivatives(device: str) -> None:
    def penalty_gradients(model: torch.nn.Module, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        (slope,) = torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(model.parameters()))

    model, x = network(device)
    assert_near(penalty_gradients(model, x), penalty_gradients(copy.deepcopy(model).double(), x.detach().double()))
    assert taken() == ALL


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast(device: str, dtype: torch.dtype) -> None:
    model, x = network(device)
    exact = exact_step(model, x)
    model.forward = torch.autocast(device, dtype)(model.forward)
    results = step(model, x)
    assert (results[0].dtype, taken(), declined()) == (dtype, ALL, set())
    assert_near(results, exact, 0.05)


@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_do_not_see_each_others_weights(device: str, own_streams: bool) -> None:
    def work(case: tuple[torch.nn.Module, torch.Tensor, list[torch.Tensor]]) -> None:
        model, x, exact = case
        with torch.cuda.stream(torch.cuda.Stream()) if own_streams and device == "cuda" else nullcontext():
            for _ in range(10):
                assert_near(step(model, x), exact)

    cases = [(model, x, exact_step(model, x)) for model, x in map(network, [device] * 4)]
    if device == "cuda":
        torch.cuda.synchronize()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, cases))
    assert taken() == ALL


def test_compile(device: str) -> None:
    # Few kernels to generate, since each takes seconds.
    layers = torch.nn.Conv2d(8, 8, 3, bias=False), torch.nn.Flatten(), torch.nn.Linear(128, 32, bias=False)
    model, x = torch.nn.Sequential(*layers).to(device), torch.randn(16, 8, 6, 6, device=device)
    with torch._inductor.config.patch(compile_threads=1):
        assert_near(step(torch.compile(model, fullgraph=True), x), exact_step(model, x))
    assert taken() == {"mm", "convolution", "convolution_backward"}


def test_distributed_data_parallel(device: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    backend = "nccl" if device == "cuda" else "gloo"
    monkeypatch.setenv(f"{backend.upper()}_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_IB_DISABLE", "1")
    torch.distributed.init_process_group(backend, f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model, x = network(device)
        exact, parallel = exact_step(model, x), torch.nn.parallel.DistributedDataParallel(model)
        for _ in range(2):
            assert_near(step(parallel, x), exact)
    finally:
        torch.distributed.destroy_process_group()
    assert taken() == ALL


@pytest.mark.gpu
def test_work_goes_on_the_current_stream() -> None:
    model, source = network("cuda")
    exact, x = exact_step(model, source), torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step(model, x)
        # Work on any other stream would overtake the copy.
        torch.cuda._sleep(200_000_000)
        assert_near(step(model, x.copy_(source)), exact)
    assert taken() == ALL


@pytest.mark.gpu
def test_a_graph_sees_new_weights_and_keeps_its_plans_while_it_lives() -> None:
    model, x = network("cuda")
    warm_up, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(warm_up):
        step(model, x)
    purlin.torch.enable(always=True)
    with torch.cuda.graph(graph):
        results = step(model, x)
    assert (taken(), declined()) == (ALL, set())

    purlin.torch.disable()
    assert _native.kept_plans() > 0
    for _ in range(2):
        with torch.no_grad():
            for tensor in (x, *model.parameters()):
                tensor.mul_(1.1)
        graph.replay()
        assert_near(results, exact_step(model, x))

    del graph
    gc.collect()
    torch.cuda.synchronize()
    # The driver tells of the graph's end on a thread of its own.
    deadline = time.monotonic() + 3
    while _native.kept_plans() and time.monotonic() < deadline:
        _native.release_plans()
    assert _native.kept_plans() == 0


@pytest.mark.gpu
def test_another_card_stays_the_current_one() -> None:
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    model, x = network("cuda:1")
    assert_near(step(model, x), exact_step(model, x))
    assert (torch.cuda.current_device(), taken()) == (0, ALL)
