"""Linear layers whose weight is prepacked once by oneDNN, through operators that are private to torch."""

import platform
import time
import timeit
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor, nn

from bothways.models.engine.memory import release_mapped_pages
from bothways.models.engine.quantization import build_quantized_product, is_convolution_faster, is_integer_product_exact
from bothways.models.trie import ROW_MULTIPLE

type TensorFunction = Callable[[Tensor], Tensor]
type ParallelLinears = Callable[[Tensor], Sequence[Tensor]]  # several layers that have the same input

_POINTWISE = ([0, 0], [1, 1], [1, 1], 1)  # the padding, stride, dilation and groups of a 1 x 1 convolution
_NO_FUSION = ("none", (), "")  # oneDNN's fused GELU is slower than compute_tanh_gelu


def can_pack(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether prepacked weights work on this device, by trying one."""
    if device.type != "cpu" or platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    weight = torch.arange(6, dtype=dtype, device=device).view(2, 3)
    try:
        return torch.equal(build_linear(weight, weight[:, 0], packed=True)(weight), weight @ weight.T + weight[:, 0])
    except (AttributeError, RuntimeError):
        return False


def resolve_dtype(device: torch.device, dtype: torch.dtype) -> tuple[torch.dtype, bool]:
    """Return the dtype of the activations, and whether linear layers are quantized. int8 falls back to float32."""
    if dtype != torch.int8:
        return dtype, False
    return torch.float32, can_pack(device, torch.float32) and is_int8_usable()


@cache  # one timing per process, so that all of its models use the same arithmetic
def is_int8_usable() -> bool:
    """Return whether this CPU's int8 kernel exists, does not saturate, and is faster than its float32 kernel."""
    try:
        return is_integer_product_exact() and _is_int8_faster()
    except (AttributeError, RuntimeError):
        return False


def _is_int8_faster() -> bool:
    """Compare CPU times on one thread. On a busy machine, several threads mostly wait for each other."""
    weight, thread_count = torch.ones(3072, 768, dtype=torch.float32, device="cpu"), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        linears = [build_linear(weight, None, packed=True, quantized=quantized) for quantized in (True, False)]
        calls = [partial(linear, weight[:128]) for linear in linears]
        timings = [[timeit.timeit(call, timer=time.thread_time, number=1) for call in calls] for _ in range(5)]
    finally:
        torch.set_num_threads(thread_count)
    int8_seconds, float32_seconds = map(min, zip(*timings, strict=True))
    return bool(int8_seconds <= float32_seconds)  # a coarse clock gives 0 for both


def build_linear(weight: Tensor, bias: Tensor | None, *, packed: bool, quantized: bool = False) -> TensorFunction:
    """Return the function x -> x @ weight.T + bias. With `quantized`, the product is approximated in int8."""
    if quantized:
        return build_fused_linear([weight], bias, weight.device, torch.float32, packed=packed, quantized=True)
    if not packed:
        linear = _compute_linear_in_float32 if is_half_precision_on_cpu(weight) else nn.functional.linear
        return lambda inputs: linear(inputs, weight, bias)  # not a partial, whose weight deepcopy would copy
    pack = _pack_as_convolution if is_convolution_faster() and weight.dtype == torch.float32 else _pack_as_inner_product
    multiply_rows = pack(weight.contiguous(), None if bias is None else bias.contiguous())
    release_mapped_pages(weight)
    return _accept_any_shape(multiply_rows, len(weight))


def build_fused_linear(
    weights: Sequence[Tensor],
    bias: Tensor | None,
    device: torch.device,
    dtype: torch.dtype,
    *,
    packed: bool,
    quantized: bool,
) -> TensorFunction:
    """Like `build_linear` on the concatenated `weights`, converted to `device` and `dtype`."""
    if quantized:
        linear = _accept_any_shape(build_quantized_product(weights, bias), sum(map(len, weights)))
    else:
        linear = build_linear(torch.cat(list(weights)).to(device, dtype), bias, packed=packed)
    for weight in weights:
        release_mapped_pages(weight)
    return linear


def build_uncopied_linear(weights: Sequence[Tensor], bias: Tensor | None) -> TensorFunction:
    """Like `build_linear` on the concatenated `weights` in float32, but it holds no copy of them. It needs `can_pack`.

    Each call converts the weights again, which is cheap compared with a large batch.
    """

    def multiply_rows(rows: Tensor) -> Tensor:
        weight = weights[0] if len(weights) == 1 else torch.cat(list(weights))
        return _build_inner_product(weight.float(), bias)(rows)

    return _accept_any_shape(multiply_rows, sum(map(len, weights)))


def build_parallel_linears(weights: Sequence[Tensor], *, packed: bool, quantized: bool) -> ParallelLinears:
    """Return the function x -> [x @ weight.T for each weight]. With `quantized`, x is quantized only once."""
    if quantized:
        fused = build_fused_linear(weights, None, weights[0].device, torch.float32, packed=packed, quantized=True)
        sizes = [len(weight) for weight in weights]
        return lambda inputs: fused(inputs).split_with_sizes(sizes, dim=-1)
    linears = [build_linear(weight, None, packed=packed) for weight in weights]
    return lambda inputs: [linear(inputs) for linear in linears]


def build_linear_backward(weight: Tensor, *, packed: bool) -> TensorFunction:
    """Return the function x -> x @ weight, which maps the gradient of a linear layer's output to that of its input."""
    if not packed:
        return build_linear(weight.T, None, packed=False)
    # A prepacked transpose would be somewhat faster, but needs another copy of the weights.
    return _accept_any_shape(lambda rows: _build_inner_product(weight.T.to(rows.dtype), None)(rows), weight.shape[1])


def is_half_precision_on_cpu(tensor: Tensor) -> bool:
    """Without 16-bit instructions, torch's matmul on such a tensor is much slower than on a float32 copy."""
    return tensor.is_cpu and tensor.dtype in (torch.bfloat16, torch.float16)


def pad_rows(rows: Tensor) -> Tensor:
    """On a CPU, pad with zeros to a multiple of ROW_MULTIPLE rows. oneDNN compiles and caches code per shape."""
    padding = -len(rows) % ROW_MULTIPLE if rows.is_cpu else 0
    return torch.cat([rows, rows.new_zeros(padding, rows.shape[1])]) if padding else rows


def _compute_linear_in_float32(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    outputs = nn.functional.linear(inputs.float(), weight.float(), None if bias is None else bias.float())
    return outputs.to(inputs.dtype)


def _accept_any_shape(multiply_rows: TensorFunction, out_features: int) -> TensorFunction:
    def apply_linear(inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1])
        return multiply_rows(pad_rows(rows))[: len(rows)].view(*inputs.shape[:-1], out_features)

    return apply_linear


def _build_inner_product(weight: Tensor, bias: Tensor | None) -> TensorFunction:
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, weight, bias, *_NO_FUSION)


def _pack_as_inner_product(weight: Tensor, bias: Tensor | None) -> TensorFunction:
    return _build_inner_product(torch.ops.mkldnn._reorder_linear_weight(weight, None), bias)


def _pack_as_convolution(weight: Tensor, bias: Tensor | None) -> TensorFunction:
    """Treat the input rows as the pixels of images that are one pixel wide."""
    packed_weight, shape = _pack_convolution_weight(weight, 1, ROW_MULTIPLE), weight.shape
    layout = _get_layout(packed_weight)

    def apply_linear(rows: Tensor) -> Tensor:
        height = _choose_image_height(shape, layout, len(rows), torch.get_num_threads())
        images = rows.contiguous().view(-1, height, 1, shape[1]).permute(0, 3, 1, 2)
        outputs: Tensor = torch.ops.mkldnn._convolution_pointwise(images, packed_weight, bias, *_POINTWISE, *_NO_FUSION)
        return outputs.permute(0, 2, 3, 1).reshape(len(rows), shape[0])

    return apply_linear


@cache
def _choose_image_height(shape: torch.Size, layout: bytes, row_count: int, _thread_count: int) -> int:
    """Return the largest, and so fastest, height that uses `layout`. Others would repack the weight in every call."""
    weight = torch.empty(shape, dtype=torch.float32, device="cpu")
    for height in range(row_count, ROW_MULTIPLE, -ROW_MULTIPLE):
        if (
            row_count % height == 0
            and _get_layout(_pack_convolution_weight(weight, row_count // height, height)) == layout
        ):
            return height
    return ROW_MULTIPLE


def _pack_convolution_weight(weight: Tensor, image_count: int, height: int) -> Tensor:
    input_shape = [image_count, weight.shape[1], height, 1]
    packed: Tensor = torch.ops.mkldnn._reorder_convolution_weight(weight[..., None, None], *_POINTWISE, input_shape)
    return packed


def _get_layout(packed_weight: Tensor) -> bytes:
    return bytes(torch.ops.mkldnn._get_mkldnn_serialized_md(packed_weight).tolist())
