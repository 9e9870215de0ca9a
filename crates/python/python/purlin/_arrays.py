"""What DLPack leaves to each library: making an array, and naming the current stream."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Library(NamedTuple):
    exchange: object = None
    """PyTorch's table of C functions, with which the rest is not needed."""
    empty: Callable[[tuple[int, ...]], Any] | None = None
    stream: Any = None
    """It has the handle as `ptr`. Without one, a call waits for its work."""


def _name(array: object) -> str:
    # A library that was never imported has no arrays.
    for name, kind in (("torch", "Tensor"), ("numpy", "ndarray"), ("cupy", "ndarray"), ("jax", "Array")):
        if isinstance(array, getattr(sys.modules.get(name), kind, ())) and hasattr(array, "__dlpack__"):
            return name
    raise TypeError(f"an operand is a {type(array).__name__}, but must be an array of NumPy, CuPy, JAX or PyTorch")


def library_of(first: Any, others: Sequence[Any]) -> Library:
    """New arrays get the type and device of `first`. The `others` must be of its library, or None."""
    name, arrays = _name(first), [first, *(other for other in others if other is not None)]
    for other in map(_name, arrays[1:]):
        if other != name:
            raise TypeError(f"an operand is of {other}, but must be of {name}, like the first")
    module = sys.modules[name]
    if name == "torch":
        if module.is_grad_enabled() and any(tensor.requires_grad for tensor in arrays):
            raise ValueError(
                "an operand requires a gradient, but must be detached; purlin.torch.enable() has gradients"
            )
        if any(tensor.is_neg() for tensor in arrays):
            raise ValueError("an operand is negated lazily, but must come from resolve_neg()")
        return Library(exchange=torch_exchange())
    if name == "cupy":

        def empty(shape: tuple[int, ...]) -> Any:
            with first.device:
                return module.empty(shape, first.dtype)

        return Library(empty=empty, stream=module.cuda.get_current_stream(first.device.id))
    if name == "jax":
        return Library(empty=lambda shape: module.numpy.zeros(shape, first.dtype, device=first.device))
    return Library(empty=lambda shape: module.empty(shape, first.dtype))


def row_major(array: Any) -> Any:
    """The array itself if it is contiguous, and otherwise a copy by its own library."""
    name = _name(array)
    if name == "jax":
        return array
    if name == "torch":
        return array.contiguous()
    if name == "cupy":
        with array.device:
            return sys.modules[name].ascontiguousarray(array)
    return sys.modules[name].ascontiguousarray(array)


def torch_exchange() -> object:
    torch = sys.modules["torch"]
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        raise RuntimeError(f"PyTorch is {torch.__version__}, but must be 2.11 or newer")
    return torch.Tensor.__dlpack_c_exchange_api__
