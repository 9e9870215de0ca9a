"""Purlin under unmodified PyTorch models."""

from purlin.torch._dispatch import disable, enable
from purlin.torch._report import Calls, Report, report

__all__ = ["Calls", "Report", "disable", "enable", "report"]
