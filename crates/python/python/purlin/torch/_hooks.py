"""What the native kernels ask of PyTorch. Most are its C functions, since a Python frame would slow every call."""

from collections.abc import Sequence
from typing import Any

import torch

from purlin._arrays import torch_exchange

exchange = torch_exchange()

# Unlike `allow_tf32`, this answers whichever of PyTorch's two sets of flags was used.
fp32_precision = torch._C._get_fp32_precision_getter

# The original kernel of `convolution` reads these flags, and calls `_convolution` with them.
cudnn_enabled = torch._C._get_cudnn_enabled
cudnn_benchmark = torch._C._get_cudnn_benchmark
cudnn_deterministic = torch._C._get_cudnn_deterministic
deterministic_algorithms = torch._C._get_deterministic_algorithms
convolution = torch._convolution


def is_channels_last(x: torch.Tensor, w: torch.Tensor, settings: Sequence[Any]) -> bool:
    """Whether PyTorch's results would be. `settings` are the operator's, from `stride` to `groups`."""
    backend = torch._C._select_conv_backend(x, w, None, *settings)
    if w.dim() == 3:
        # PyTorch makes a 1-D layer 2-D, on a contiguous input.
        x, w = (x if x.is_contiguous() else x.new_empty(x.shape)).unsqueeze(2), w.unsqueeze(2)
    return bool(torch._C._conv_determine_backend_memory_format(x, w, backend) != torch.contiguous_format)
