"""Stashes what autograd saves with LSSC."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary, ref

import torch

from purlin._native import Compressed, compress_activation

_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
# Autograd's nodes, by how their names start.
_REARRANGES = re.compile(
    "(Alias|AsStrided|Clone|Expand|Permute|ReshapeAlias|Select|Slice|Split|Squeeze|T|ToCopy|Transpose|Unbind"
    "|UnsafeView|Unsqueeze|View)Backward"
)
# These put their saved inputs through an exponential again, which would magnify any error.
_NEEDS_EXACT_INPUTS = re.compile("ScaledDotProduct|(Flash|Efficient|Cudnn)Attention|Logsumexp|Logcumsumexp")
_HAS_EXACT_OUTPUT = re.compile(f"torch::autograd::AccumulateGrad|(Log|Safe)?Softmax|{_NEEDS_EXACT_INPUTS.pattern}")
_MOST_ATTENTION_INPUTS = 4


def _is_activation(tensor: torch.Tensor) -> bool:
    """Parameters, inputs, buffers and the statistics of norms have no history, or just that of a view or a cast."""
    node = tensor.grad_fn
    while node is not None and _REARRANGES.match(node.name()):
        node = node.next_functions[0][0]
    return node is not None and not _HAS_EXACT_OUTPUT.match(node.name())


def _is_plain(tensor: torch.Tensor) -> bool:
    is_array = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_nested
    return is_array and (tensor.is_cuda or tensor.is_cpu) and tensor.dtype in _DTYPES and not tensor.is_neg()


class _Stash:
    """One compressed run of memory, which several nodes may have saved in different shapes."""

    def __init__(self, compressed: Compressed) -> None:
        self.compressed = compressed
        self.saves = self.loads = 0
        self.restored: torch.Tensor | None = None


class _Saved:
    """What one node holds for one tensor."""

    def __init__(self, tensor: torch.Tensor, stash: _Stash | None) -> None:
        self.version = tensor._version
        # The tensor itself may own the node, and the two would keep each other alive.
        self.content = stash or tensor.detach()
        if stash:
            self.layout = tensor.shape, tensor.stride()
            stash.saves += 1

    def make_exact(self, tensor: torch.Tensor) -> None:
        if isinstance(self.content, _Stash):
            self.content.saves -= 1
            self.content = tensor.detach()


class _Hooks:
    def __init__(self, min_bytes: int) -> None:
        self._min_bytes = min_bytes
        # By the storage and not its address, which the allocator hands out again.
        self._stashes: WeakKeyDictionary[Any, WeakValueDictionary[object, _Stash]] = WeakKeyDictionary()
        self._latest: deque[tuple[ref[_Saved], ref[torch.Tensor]]] = deque(maxlen=_MOST_ATTENTION_INPUTS)
        self._held: ref[_Stash] | None = None

    def pack(self, tensor: torch.Tensor) -> _Saved:
        if tensor.grad_fn is not None and _NEEDS_EXACT_INPUTS.match(tensor.grad_fn.name()):
            self._make_inputs_exact(tensor.grad_fn)
        is_wanted = _is_plain(tensor) and tensor.nbytes >= self._min_bytes and _is_activation(tensor)
        saved = _Saved(tensor, self._stash(tensor) if is_wanted else None)
        if is_wanted:
            self._latest.append((ref(saved), ref(tensor)))
        return saved

    def unpack(self, saved: _Saved) -> torch.Tensor:
        if isinstance(saved.content, _Stash):
            return self._restore(saved.content).as_strided(*saved.layout)
        # Under hooks, autograd leaves out this check.
        if saved.content._version != saved.version:
            raise RuntimeError(
                "one of the variables needed for gradient computation has been modified by an inplace operation: "
                f"it is at version {saved.content._version}; expected version {saved.version} instead"
            )
        return saved.content

    def _stash(self, tensor: torch.Tensor) -> _Stash | None:
        known = self._stashes.setdefault(tensor.untyped_storage(), WeakValueDictionary())
        # Nothing orders one stream's stash with another stream.
        stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else None
        last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        key = tensor.storage_offset(), last, tensor.numel(), tensor.dtype, tensor._version, stream
        stash = known.get(key)
        if stash is None and (compressed := compress_activation(tensor.detach())) is not None:
            stash = known[key] = _Stash(compressed)
        return stash

    def _make_inputs_exact(self, node: Any) -> None:
        """A node saves its inputs before its output, and only the output tells which node it is."""
        inputs = node.next_functions
        while self._latest:
            saved, tensor = (each() for each in self._latest.pop())
            if isinstance(saved, _Saved) and isinstance(tensor, torch.Tensor):
                if (tensor.grad_fn, tensor.output_nr) in inputs:
                    saved.make_exact(tensor)

    def _restore(self, stash: _Stash) -> torch.Tensor:
        """A ReLU and the layer after it load the same stash in turn, so one restored tensor may wait for that."""
        restored = stash.restored
        if restored is None:
            if self._held and (held := self._held()):
                held.restored = None
            restored, self._held = stash.compressed.restore(), ref(stash)
        stash.loads += 1
        stash.restored = restored if stash.loads % stash.saves else None
        return restored


@contextmanager
def compress_activations(*, min_bytes: int = 1 << 16) -> Iterator[None]:
    """Within it, autograd keeps activations of at least `min_bytes` in 5 bits a value. That makes gradients inexact.

    Put it around the forward pass, and leave the loss outside. The forward pass's own results do not change.
    """
    hooks = _Hooks(min_bytes)
    with torch.autograd.graph.saved_tensors_hooks(hooks.pack, hooks.unpack):
        yield
