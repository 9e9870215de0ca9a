"""Single calls under `enable`: their values, strides and errors, and the choice."""

from collections.abc import Callable

import pytest
import torch
from torch.nn import functional

import purlin.torch
from purlin import _native
from support import assert_near, declined, taken

Random = Callable[..., torch.Tensor]


def random_on(device: str, dtype: torch.dtype = torch.float32) -> Random:
    """It gives the same values in each type."""
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).to(device, dtype)


PRODUCTS: dict[str, Callable[[Random], torch.Tensor]] = {
    "transposed": lambda r: torch.mm(r(40, 24).T, r(56, 40).T),
    "aligned gaps": lambda r: torch.mm(r(24, 48)[:, :40], r(40, 64)[:, 8:]),
    "odd gaps": lambda r: torch.mm(r(24, 43)[:, 3:], r(80, 56)[::2]),
    "broadcast": lambda r: torch.mm(r().expand(24, 40), r(56).expand(40, 56)),
    "vectors": lambda r: torch.mm(r(40, 1).T, r(1, 40).T),
    "shared factor": lambda r: torch.bmm(r(24, 40).expand(3, 24, 40), r(3, 56, 40).mT),
    "heads": lambda r: torch.bmm(r(24, 3, 40).transpose(0, 1), r(56, 3, 40).permute(1, 2, 0)),
    "bias": lambda r: torch.addmm(r(112)[::2], r(24, 40), r(40, 56), alpha=0.5),
    "expanded bias": lambda r: torch.baddbmm(r(56).expand(3, 24, 56), r(3, 24, 40), r(3, 40, 56)),
    "column": lambda r: torch.addmm(r(24, 1), r(24, 40), r(40, 24)),
    "scaled row": lambda r: torch.addmm(r(56), r(24, 40), r(40, 56), beta=2),
    "unread addend": lambda r: torch.addmm(r(24, 56) * torch.nan, r(24, 40), r(40, 56), beta=0),
    "out": lambda r: torch.mm(r(24, 40), r(40, 56), out=r(24, 64)[:, :56]),
    "out with addend": lambda r: torch.baddbmm(r(3, 24, 56), r(3, 24, 40), r(3, 40, 56), out=r(3, 24, 56)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_are_taken(device: str, name: str) -> None:
    with purlin.torch.enable(always=True):
        ours = PRODUCTS[name](random_on(device))
    assert taken() and not declined()
    exact = PRODUCTS[name](random_on(device, torch.float64))
    assert_near([ours], [exact])
    assert ours.stride() == exact.stride()


def backward(dy: torch.Tensor, x: torch.Tensor, w: torch.Tensor, mask: list[bool]) -> tuple[torch.Tensor, ...]:
    return torch.ops.aten.convolution_backward(dy, x, w, [len(w)], [1], [0], [1], False, [0], 1, mask)


LEFT_TO_PYTORCH: dict[str, Callable[[Random], object]] = {
    "inner sizes": lambda r: torch.mm(r(2, 3), r(4, 2)),
    "rank": lambda r: torch.mm(r(1, 2, 3), r(3, 2)),
    "batches": lambda r: torch.bmm(r(1, 2, 3), r(2, 3, 2)),
    "types": lambda r: torch.mm(r(2, 3), r(3, 2).half()),
    "devices": lambda r: torch.mm(r(2, 3), r(3, 2).cpu().double()),
    "addend's shape": lambda r: torch.addmm(r(3), r(2, 3), r(3, 2), beta=0),
    "addend's type": lambda r: torch.addmm(r(2).half(), r(2, 3), r(3, 2)),
    "complex": lambda r: torch.mm(r(2, 3) * 1j, (r(3, 2) * 1j).conj()).tolist(),
    "no terms": lambda r: torch.addmm(r(2), r(2, 0), r(0, 2)).tolist(),
    "unread factors": lambda r: torch.addmm(r(2), r(2, 3) * torch.nan, r(3, 2), alpha=0).isnan().tolist(),
    "out to resize": lambda r: torch.mm(r(2, 3), r(3, 2), out=r(0)).tolist(),
    "out is the addend": lambda r: torch.addmm(c := r(2, 2), r(2, 3), r(3, 2), out=c).tolist(),
    "channels": lambda r: functional.conv2d(r(1, 3, 4, 4), r(2, 2, 1, 1)),
    "large filter": lambda r: functional.conv2d(r(1, 2, 4, 4), r(2, 2, 5, 5)),
    "bias's shape": lambda r: functional.conv2d(r(1, 2, 4, 4), r(2, 2, 1, 1), r(1, 2)),
    "negative padding": lambda r: functional.conv2d(r(1, 2, 4, 4), r(2, 2, 1, 1), padding=-1),
    "no images": lambda r: functional.conv2d(r(0, 2, 4, 4), r(2, 2, 1, 1)).shape,
    "only the bias": lambda r: backward(r(1, 2, 4), r(1, 2, 4), r(2, 2, 1), [False, False, True])[2].tolist(),
}


@pytest.mark.parametrize("name", LEFT_TO_PYTORCH)
def test_other_calls_get_pytorchs_result_or_error(device: str, name: str) -> None:
    def outcome() -> object:
        try:
            result = LEFT_TO_PYTORCH[name](random_on(device))
            return result.tolist() if isinstance(result, torch.Tensor) else result
        except RuntimeError as error:
            return type(error), str(error)

    theirs = outcome()
    with purlin.torch.enable(always=True):
        assert outcome() == theirs
    assert declined() and not taken()


@pytest.mark.filterwarnings("ignore:Named tensors")
def test_names_are_refused_rather_than_dropped() -> None:
    with purlin.torch.enable(always=True), pytest.raises(RuntimeError, match="Named tensors"):
        torch.mm(torch.ones(2, 2, names=("rows", None)), torch.ones(2, 2))


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.parametrize("permuted", ["", "x", "w", "xw"])
def test_convolutions_return_pytorchs_strides(device: str, rank: int, groups: int, permuted: str) -> None:
    def passes(dtype: torch.dtype) -> list[torch.Tensor]:
        r = random_on(device, dtype)
        x, w, bias = r(2, 8, *[6] * rank), r(8, 8 // groups, *[3] * rank), r(8)
        leaves = [channels_last(x) if "x" in permuted else x, channels_last(w) if "w" in permuted else w, bias]
        y = getattr(functional, f"conv{rank}d")(*(leaf.requires_grad_() for leaf in leaves), groups=groups)
        # The gradient of a sum is one broadcast number.
        return [y.detach(), *torch.autograd.grad(y.sum(), leaves)]

    theirs = passes(torch.float32)
    with purlin.torch.enable(always=True):
        ours = passes(torch.float32)
    assert not declined()
    assert_near(ours, passes(torch.float64))
    assert [result.squeeze().stride() for result in ours] == [result.squeeze().stride() for result in theirs]


def test_a_line_of_one_channel_can_count_as_channels_last(device: str) -> None:
    x, w = torch.ones(2, 6, 1, device=device).mT, torch.ones(4, 1, 2, device=device)
    theirs = functional.conv1d(x, w)
    with purlin.torch.enable(always=True):
        assert functional.conv1d(x, w).stride() == theirs.stride()


def test_only_the_gradients_that_are_asked_for_are_made(device: str) -> None:
    r = random_on(device)
    operands = r(2, 4, 5), r(2, 3, 6), r(4, 3, 2)
    dx, dw, _ = backward(*operands, [True] * 3)
    with purlin.torch.enable(always=True):
        of_x, of_w = backward(*operands, [True, False, False]), backward(*operands, [False, True, False])
    assert (of_x[1:], of_w[::2], declined()) == ((None, None), (None, None), set())
    assert_near([of_x[0], of_w[1]], [dx, dw])


def test_weights_are_never_stale(device: str) -> None:
    x, w = torch.ones(1, 8, 4, 4, device=device), torch.ones(8, 8, 3, 3, device=device)
    with purlin.torch.enable(always=True):
        before = functional.conv2d(x, w)
        # This changes neither the address nor the version.
        w.data.mul_(2)
        assert (before.unique().item(), functional.conv2d(x, w).unique().item()) == (72, 144)


def test_tf32_flags_are_followed(device: str) -> None:
    def types() -> list[str]:
        with purlin.torch.enable(always=True):
            x = torch.ones(1, 8, 8, device=device)
            functional.conv1d(x @ x, x)
        return [calls.dtype for calls in purlin.torch.report()]

    assert types() == ["f32", "f32"]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):
        assert types() == ["f32", "tf32"]
    with torch.backends.cudnn.flags(enabled=False, allow_tf32=True):
        assert types() == ["f32", "f32"]
    torch.set_float32_matmul_precision("high")
    assert types() == ["tf32", "f32"]


def test_the_cpu_is_left_alone_and_scopes_nest() -> None:
    def calls() -> int:
        before = sum(calls.number for calls in purlin.torch.report())
        torch.eye(2) @ torch.eye(2)
        return sum(calls.number for calls in purlin.torch.report()) - before

    def kernels() -> str:
        return torch._C._dispatch_dump("aten::mm") + torch._C._dispatch_dump("aten::convolution")

    original = kernels()
    purlin.torch.enable(always=True)
    with purlin.torch.enable():
        assert calls() == 0
    assert calls() == 1
    assert repr(purlin.torch.report()).splitlines()[1].split() == ["mm", "f32", "1", "Purlin"]
    purlin.torch.disable()
    assert (calls(), kernels(), _native.kept_plans()) == (0, original, 0)


def test_the_cache_is_bounded(device: str) -> None:
    a = torch.ones(600, 4, device=device)
    with purlin.torch.enable(always=True):
        before = _native.kept_plans()
        for rows in range(1, 600):
            a[:rows] @ a[:4]
        assert _native.kept_plans() - before in range(500, 513)


@pytest.mark.gpu
def test_by_default_only_gains_are_taken() -> None:
    a = torch.randn(1024, 1024, device="cuda")
    with purlin.torch.enable():
        assert_near([a @ a], [a.double() @ a.double()], 2e-6)
        a[:8, :8] @ a[:8, :8]
        torch.set_float32_matmul_precision("high")
        a @ a
    assert {(calls.dtype, calls.declined) for calls in purlin.torch.report()} == {
        ("f32", None),
        ("f32", "too small to gain"),
        ("f64", "Purlin has no kernel for this type"),
        ("tf32", "PyTorch is as fast at this precision"),
    }
