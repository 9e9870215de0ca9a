from typing import Literal, TypeVar

_Array = TypeVar("_Array")
_Precision = Literal["f32", "strict", "tf32"]

def matmul(a: _Array, b: _Array, bias: _Array | None = None, *, precision: _Precision = "f32") -> _Array: ...
