"""`purlin.torch.compress_activations`, on the CPU and on a GPU if there is one."""

import gc
import weakref
from collections.abc import Callable
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from purlin.torch import _activations, compress_activations, enable

FORMATS = [torch.contiguous_format, torch.channels_last]


@pytest.fixture
def stashed(monkeypatch: pytest.MonkeyPatch) -> list[torch.Size]:
    """The shapes of the tensors that were handed to the codec."""
    shapes, compress = [], _activations.compress_activation
    monkeypatch.setattr(_activations, "compress_activation", lambda x: shapes.append(x.shape) or compress(x))
    return shapes


def as_saved(values: Tensor) -> Tensor:
    """What the backward pass gets for an activation with these values and strides."""
    activation = values.detach().requires_grad_() * 1
    with compress_activations(min_bytes=0):
        return activation.sin().grad_fn._saved_self.detach()


def difference(found: Tensor, expected: Tensor) -> float:
    return ((found.double() - expected.double()).norm() / expected.double().norm()).item()


def gradient_error(function: Callable[[], Tensor], *leaves: Tensor) -> float:
    gradients = []
    for scope in (compress_activations(), nullcontext()):
        with scope:
            y = function()
        loss = (y.float() - torch.arange(y.shape[-1], device=y.device) % 2).square().sum()
        gradients.append(torch.cat([each.flatten() for each in torch.autograd.grad(loss, leaves)]))
    return difference(*gradients)


def cnn(device: str, depth: int = 3) -> nn.Module:
    blocks = [(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True)) for _ in range(depth)]
    return nn.Sequential(*(layer for block in blocks for layer in block)).to(device)


@pytest.mark.parametrize("memory_format", FORMATS)
@pytest.mark.parametrize("autocast", [False, True])
def test_a_cnn_gets_a_near_gradient_and_each_tensor_is_stored_once(
    device: str, memory_format: torch.memory_format, autocast: bool, stashed: list[torch.Size]
) -> None:
    model, x = cnn(device), torch.randn(8, 16, 20, 20, device=device).to(memory_format=memory_format)
    forward = torch.autocast(device, torch.bfloat16, autocast)(lambda: model(x))
    assert 1e-3 < gradient_error(forward, *model.parameters()) < 0.3
    assert stashed == 6 * [x.shape]


def test_it_works_with_purlins_own_convolutions(device: str) -> None:
    model, x = cnn(device), torch.randn(8, 16, 20, 20, device=device)
    with enable(always=True):
        assert 1e-3 < gradient_error(lambda: model(x), *model.parameters()) < 0.3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((3, 5, 14, 15), (0, 1, 2, 3)),
        ((3, 14, 15, 5), (0, 3, 1, 2)),
        ((1, 14, 15, 5), (0, 3, 1, 2)),
        ((2, 3, 7, 8, 5), (0, 4, 1, 2, 3)),
        ((2, 9, 4, 16), (0, 2, 1, 3)),
        ((40, 24, 1, 1), (0, 1, 2, 3)),
        ((31, 16), (1, 0)),
    ],
)
def test_signs_and_strides_are_kept(
    device: str, dtype: torch.dtype, shape: tuple[int, ...], order: tuple[int, ...]
) -> None:
    x = torch.randn(shape, device=device).to(dtype).permute(order)
    saved = as_saved(x)
    assert (saved.dtype, saved.stride()) == (dtype, x.stride())
    assert torch.equal(saved > 0, x > 0) and 0.05 < difference(saved, x) < 0.4


def test_the_layout_changes_no_value(device: str) -> None:
    x = torch.randn(2, 40, 14, 14, device=device)
    assert torch.equal(*(as_saved(x.to(memory_format=memory_format)) for memory_format in FORMATS))


def test_a_small_token_is_not_drowned_by_its_neighbours(device: str) -> None:
    x = torch.randn(2, 9, 96, device=device)
    x[:, 0] *= 1e-3
    assert difference(as_saved(x)[:, 0], x[:, 0]) < 0.4


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e6, 1e30])
def test_any_magnitude_survives(device: str, scale: float) -> None:
    x = scale * torch.randn(32, 32, device=device)
    assert difference(as_saved(x), x) < 0.4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_nan_and_infinities_are_never_hidden(device: str, dtype: torch.dtype, value: float) -> None:
    x = torch.randn(32, 32, device=device).to(dtype)
    x[5, 6] = value
    is_finite = as_saved(x).isfinite()
    assert not is_finite[5, 6] and is_finite[8:].all()


def test_what_is_left_alone(device: str, stashed: list[torch.Size]) -> None:
    layer, x = nn.Linear(256, 256).to(device), torch.randn(256, 256, device=device, requires_grad=True)
    with compress_activations():
        layer(layer(x).softmax(-1).t()).log_softmax(-1)
        layer(x[:8]).relu()
        layer(x).double().relu()
        with torch.autocast(device, torch.bfloat16):
            layer(x)
    assert stashed == []


def test_slices_and_tiny_planes_stay_exact(device: str) -> None:
    x = torch.randn(256, 256, device=device, requires_grad=True)
    assert gradient_error(lambda: (x * 2)[:, ::2].sin(), x) == 0
    assert gradient_error(lambda: (x * 2).bfloat16().view(-1, 2, 2).sin(), x) == 0


def test_sharp_attention_keeps_its_gradient(device: str) -> None:
    leaves = [torch.randn(2, 4, 64, 64, device=device, requires_grad=True) for _ in range(3)]
    assert gradient_error(lambda: F.scaled_dot_product_attention(*(3 * leaf for leaf in leaves)), *leaves) < 1e-4
    assert gradient_error(lambda: (30 * leaves[0]).logsumexp(-1), leaves[0]) < 1e-4


def test_views_share_a_stash_but_an_overwritten_tensor_does_not(device: str, stashed: list[torch.Size]) -> None:
    x = torch.rand(16, 32, 64, device=device, requires_grad=True) + 1
    with compress_activations():
        first, second = x.sin(), x.view(-1, 64).t().sin()
        third = x.neg_().sin()
    assert len(stashed) == 2
    assert torch.equal(first.grad_fn._saved_self.view(-1, 64).t(), second.grad_fn._saved_self)
    assert (first.grad_fn._saved_self > 0).all() and (third.grad_fn._saved_self < 0).all()


def test_overwriting_an_exact_tensor_is_still_an_error(device: str) -> None:
    with compress_activations():
        y = torch.randn(8, device=device, requires_grad=True).exp()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.add_(1).sum().backward()


def test_activations_and_stashes_are_freed_without_the_collector(device: str) -> None:
    gc.disable()
    try:
        with compress_activations():
            hidden = torch.randn(256, 256, device=device, requires_grad=True).relu()
            y, storage = hidden.sin().softmax(-1), weakref.ref(hidden.untyped_storage())
            del hidden
            assert storage() is None
            storage = weakref.ref(y.untyped_storage())
            del y
            assert storage() is None
    finally:
        gc.enable()


def test_a_graph_can_be_run_twice_and_differentiated_again(device: str) -> None:
    x = torch.rand(256, 256, device=device, requires_grad=True)
    with compress_activations():
        y = (x * 2).relu().pow(3).sum()
    first, again = (torch.autograd.grad(y, x, create_graph=True)[0] for _ in range(2))
    assert torch.equal(first, again)
    assert 0 < difference(torch.autograd.grad(first.sum(), x)[0], 48 * x) < 0.2


@pytest.mark.gpu
def test_a_step_on_a_side_stream_saves_memory_and_never_waits() -> None:
    model, x = cnn("cuda", depth=20), torch.randn(32, 16, 64, 64, device="cuda")
    peaks = []
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert gradient_error(lambda: model[:9](x), *model[:9].parameters()) < 0.3
        for scope in (nullcontext(), compress_activations()):
            before = torch.cuda.memory_allocated()
            torch.cuda.reset_peak_memory_stats()
            torch.cuda.set_sync_debug_mode("error")
            try:
                with scope:
                    loss = model(x).sum()
                loss.backward()
            finally:
                torch.cuda.set_sync_debug_mode("default")
            peaks.append(torch.cuda.max_memory_allocated() - before)
    assert peaks[1] < 0.5 * peaks[0]
