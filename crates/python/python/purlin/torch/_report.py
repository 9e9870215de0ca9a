"""Which calls Purlin took, and why not the others."""

from typing import NamedTuple

from purlin import _native


class Calls(NamedTuple):
    operator: str
    dtype: str
    """It is "tf32" for f32 where PyTorch's flags allow that."""
    number: int
    declined: str | None
    """Why they went to PyTorch's own kernel; None if Purlin took them."""


class Report(list[Calls]):
    """It prints as a table."""

    def __repr__(self) -> str:
        rows = [("Operator", "Type", "Calls", "Ran on")]
        rows += [
            (name, dtype, str(number), f"PyTorch: {why}" if why else "Purlin") for name, dtype, number, why in self
        ]
        return "\n".join(f"{name:<22}{dtype:<6}{number:>8}  {outcome}" for name, dtype, number, outcome in rows)


def report() -> Report:
    """The calls since the last `enable()`, by operator, type and outcome."""
    return Report(sorted(map(Calls._make, _native.tally()), key=lambda calls: (calls.operator, -calls.number)))
