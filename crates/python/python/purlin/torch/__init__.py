"""Purlin under unmodified PyTorch models."""

from purlin.torch._activations import compress_activations
from purlin.torch._dispatch import disable, enable
from purlin.torch._report import Calls, Report, report

__all__ = ["Calls", "Report", "compress_activations", "disable", "enable", "report"]
