from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

_Array = TypeVar("_Array")
_Precision = Literal["f32", "strict", "tf32"]
_Boundary = Literal["keep", "valid", "constant", "nearest", "wrap", "reflect", "mirror"]

def matmul(a: _Array, b: _Array, bias: _Array | None = None, *, precision: _Precision = "f32") -> _Array: ...
def conv(
    x: _Array,
    w: _Array,
    bias: _Array | None = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: int | Sequence[int] = 0,
    channels_last: bool = False,
    precision: _Precision = "f32",
) -> _Array: ...
def stencil(
    x: _Array,
    weights: Any,
    *,
    boundary: _Boundary | Sequence[_Boundary] | None = None,
    fill: float = 0.0,
    steps: int = 1,
) -> _Array: ...
def lssc(x: object, *, quality: Literal["ccv", "refit"] = "ccv") -> Compressed: ...
def compress_activation(x: object) -> Compressed | None: ...

class Compressed:
    @property
    def nbytes(self) -> int: ...
    def restore(self) -> Any: ...

class Kernel:
    def __new__(cls, operator: str, original: Callable[..., Any], hooks: object, always: bool) -> Kernel: ...
    def __call__(self, *args: Any, **keywords: Any) -> Any: ...

def tally() -> list[tuple[str, str, int, str | None]]: ...
def reset_tally() -> None: ...
def release_plans() -> None: ...
def kept_plans() -> int: ...
