"""Puts Purlin's kernels into PyTorch's dispatcher, below autograd."""

import warnings
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple

import torch

from purlin import _native
from purlin.torch import _hooks

_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")
# Code from torch.compile calls the forms with `out`.
_OVERLOADS = (*_PRODUCTS, *(f"{name}.out" for name in _PRODUCTS), "convolution", "convolution_backward")


class _Installed(NamedTuple):
    library: torch.library.Library
    always: bool


_installed: _Installed | None = None


def _install(always: bool) -> None:
    global _installed
    disable()
    library = torch.library.Library("aten", "IMPL")
    _installed = _Installed(library, always)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for key in ("CUDA", "CPU") if always else ("CUDA",):
                keys = torch.DispatchKeySet(getattr(torch.DispatchKey, key))
                for overload in _OVERLOADS:
                    original = partial(torch.library.get_kernel(f"aten::{overload}", key).call_boxed, keys)
                    library.impl(overload, _native.Kernel(overload.removesuffix(".out"), original, _hooks, always), key)
    except BaseException:
        disable()
        raise


class _Scope(AbstractContextManager[None]):
    """Goes back to the state before an `enable`."""

    def __init__(self) -> None:
        self._was_always = _installed.always if _installed else None

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        if self._was_always is None:
            disable()
        else:
            _install(self._was_always)


def enable(*, always: bool = False) -> AbstractContextManager[None]:
    """Sends matrix products and convolutions on CUDA tensors to Purlin wherever that is faster, on all threads.

    It lasts until `disable()`, or to the end of the `with` statement that it opens. With `always`, Purlin takes all that
    it can, on the CPU too.
    """
    scope = _Scope()
    _install(bool(always))
    _native.reset_tally()
    return scope


def disable() -> None:
    """Restores PyTorch's own kernels, and frees the plans that no CUDA graph needs."""
    global _installed
    if _installed:
        _installed.library._destroy()
        _installed = None
        _native.release_plans()
