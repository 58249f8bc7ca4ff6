"""Contexts that set the precision. They override the calling program's autocast, TF32 and bfloat16 matmul."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Fused attention, and the steps of transformers' eager attention. The operator @ is a different function.
_ATTENTION_FUNCTIONS = (
    torch.nn.functional.scaled_dot_product_attention,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu,
    torch.matmul,
    torch.bmm,
    torch.nn.functional.softmax,
)


class _PrecisionOverride:
    """Holds process-wide flags at "ieee" while any thread is in the context. The last one to exit restores them."""

    def __init__(self, *backends: Any) -> None:
        self._backends = backends
        self._saved_precisions: list[str] = []
        self._active_count = 0
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._active_count:
                self._saved_precisions = [backend.fp32_precision for backend in self._backends]
                for backend in self._backends:
                    backend.fp32_precision = "ieee"
            self._active_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active_count -= 1
            if not self._active_count:
                for backend, precision in zip(self._backends, self._saved_precisions, strict=True):
                    backend.fp32_precision = precision


class _Float64Attention(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if function not in _ATTENTION_FUNCTIONS:
            return function(*arguments, **(options or {}))
        options = {name: _upcast_tensor(value) for name, value in (options or {}).items() if name != "dtype"}
        output = function(*map(_upcast_tensor, arguments), **options)
        return output if isinstance(output, tuple) else output.float()  # partial results are rounded once merged


def _upcast_tensor(value: Any) -> Any:
    return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value


_backends: Any = torch.backends
_CUDA_OVERRIDE = _PrecisionOverride(_backends.cuda.matmul, _backends.cudnn.conv)
_CPU_OVERRIDE = _PrecisionOverride(_backends.mkldnn.matmul)


@contextmanager
def use_exact_inference(device: torch.device) -> Iterator[None]:
    """Compute at full precision, without gradients."""
    override = _CUDA_OVERRIDE if device.type == "cuda" else _CPU_OVERRIDE
    with override, torch.inference_mode(), torch.autocast(device.type, enabled=False):
        yield


def use_float64_attention(*, enabled: bool) -> AbstractContextManager[Any]:
    """Compute this thread's attention in float64, so that padding and key order do not affect its float32 result."""
    return _Float64Attention() if enabled else nullcontext()


@contextmanager
def use_exact_gradients(device: torch.device) -> Iterator[None]:
    """Compute at full precision, with gradients."""
    with use_exact_inference(device), torch.inference_mode(False), torch.enable_grad():
        yield
