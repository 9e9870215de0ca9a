"""PyTorch's own samples of each operator, against f64."""

from collections.abc import Callable
from typing import Any

import pytest
import torch

import purlin.torch
from support import assert_near, declined, taken

pytest.importorskip("expecttest", reason="PyTorch's samples need it")
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402

CONVOLUTIONS = [f"nn.functional.conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
NAMES = ["mm", "addmm", "bmm", "baddbmm", "matmul", "nn.functional.linear", *CONVOLUTIONS]
OPERATORS = [op for op in op_db if op.name in NAMES]


def both_passes(op: Callable[..., torch.Tensor], sample: Any, device: str, dtype: torch.dtype) -> list[torch.Tensor]:
    leaves = []

    def leaf(value: Any) -> Any:
        if not torch.is_tensor(value):
            return value
        leaves.append(value.detach().to(device, dtype).requires_grad_())
        return leaves[-1]

    y = op(leaf(sample.input), *map(leaf, sample.args), **{key: leaf(value) for key, value in sample.kwargs.items()})
    dy = (torch.arange(y.numel(), device=y.device) % 7 - 2).reshape(y.shape).to(dtype)
    return [y.detach(), *torch.autograd.grad(y, leaves, dy)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)], ids=["f32", "bf16"])
@pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.full_name)
def test_samples_agree_with_f64(op: Any, device: str, dtype: torch.dtype, tolerance: float) -> None:
    samples = list(op.sample_inputs(device, dtype))
    samples += [sample.noncontiguous() for sample in samples]
    exact = [both_passes(op, sample, "cpu", torch.float64) for sample in samples]
    # Strides are compared in one type, since cuDNN is slow to plan.
    theirs = [both_passes(op, sample, device, dtype) for sample in samples] if dtype == torch.float32 else None
    with purlin.torch.enable(always=True):
        ours = [both_passes(op, sample, device, dtype) for sample in samples]
    for index, results in enumerate(ours):
        assert_near(results, exact[index], tolerance)
        if theirs:
            for result, original in zip(results, theirs[index], strict=True):
                assert long_strides(result) == long_strides(original), samples[index]
    if op.name in CONVOLUTIONS:
        assert (taken(), declined()) == ({"convolution", "convolution_backward"}, set())
    else:
        assert taken()


def long_strides(tensor: torch.Tensor) -> list[int]:
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]


@pytest.mark.parametrize("op", [op for op in OPERATORS if op.error_inputs_func], ids=lambda op: op.full_name)
def test_bad_samples_raise_pytorchs_errors(op: Any, device: str) -> None:
    for bad in op.error_inputs(device):
        sample = bad.sample_input
        with purlin.torch.enable(always=True), pytest.raises(bad.error_type, match=bad.error_regex):
            op(sample.input, *sample.args, **sample.kwargs)
