"""The int8 matmul for x86: one scale per input row and per output channel, through operators that are private to torch.

Rounding to 8 bits amplifies float32 rounding errors: a difference of 1e-7 changes a few integers, which change many
in the next layer. So whatever computes a quantized layer's input must give a row the same bits in every batch.
"""

from collections.abc import Callable, Sequence
from functools import cache
from math import gcd, sqrt

import numpy as np
import torch
from scipy.linalg import hadamard
from torch import Tensor, nn

# The rotation is the Kronecker product of two Hadamard matrices of at most this size.
_MAX_HADAMARD_SIZE = 32
_ZERO_POINT = 128  # inputs are unsigned, because oneDNN has only a reference kernel for signed ones on some processors
_MAX_INTEGER = 127
_MIN_SCALE = 1e-30  # for a row of zeros
_WEIGHTS_PER_BLOCK = 1 << 17  # weights are quantized in blocks of rows that fit in the cache
_POINTWISE = ([1, 1], [0, 0], [1, 1], 1)  # the stride, padding, dilation and groups of a 1 x 1 convolution


def build_quantized_product(weights: Sequence[Tensor], bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """Return an approximation of rows -> rows @ cat(weights).T + bias, in float32.

    The weights may have any floating-point type. The result keeps no reference to the arguments.
    """
    blocks = (block for weight in weights for block in weight.detach().split(1 + _WEIGHTS_PER_BLOCK // weight.shape[1]))
    integers, weight_scales = zip(*(_quantize_weight(_rotate_rows(block)) for block in blocks), strict=True)
    multiply = _pack_integers(torch.cat(integers), torch.cat(weight_scales))
    bias = None if bias is None else bias.detach().clone()
    offsets = weight_scales[0].new_full(weights[0].shape[1:], _ZERO_POINT + 0.5)  # the cast truncates

    def apply_linear(rows: Tensor) -> Tensor:
        rotated = _rotate_rows(rows)
        scales = _compute_max_magnitudes(rotated).div_(_MAX_INTEGER)
        outputs = multiply(_cast_to_bytes(torch.addcmul(offsets, rotated, 1 / scales, out=rotated), torch.uint8))
        return outputs.mul_(scales) if bias is None else torch.addcmul(bias, outputs, scales, out=outputs)

    return apply_linear


def is_integer_product_exact() -> bool:
    """Return whether the kernel matches an integer matmul, on the inputs and weights that are nearest to saturation."""
    generator = torch.Generator().manual_seed(0)
    integers, _ = _quantize_weight(torch.randn(256, 256, generator=generator, dtype=torch.float32, device="cpu"))
    rows = torch.randint(2, (64, 256), generator=generator, dtype=torch.uint8, device="cpu") * 255
    expected = (rows.double() - _ZERO_POINT) @ integers.double().T
    return torch.equal(_pack_integers(integers, expected.new_ones(256).float())(rows).double(), expected)


def is_convolution_faster() -> bool:
    """Without AVX-512, oneDNN's 1 x 1 convolution is faster than its matrix product."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


@cache
def _build_hadamard(size: int) -> Tensor:
    """Return a Hadamard matrix, which spreads an outlier over its block. Random signs also spread a common mean."""
    signs = np.random.RandomState(0).choice([-1, 1], (size, 1))  # RandomState's stream is fixed across NumPy versions
    return torch.tensor(signs * hadamard(size) / sqrt(size), dtype=torch.float32, device="cpu")


def _rotate_rows(rows: Tensor) -> Tensor:
    """An orthogonal map of both the inputs and the weight leaves their product unchanged."""
    inner = _build_hadamard(gcd(rows.shape[1], _MAX_HADAMARD_SIZE))
    outer = _build_hadamard(gcd(rows.shape[1] // len(inner), _MAX_HADAMARD_SIZE))
    blocks = (rows.float().reshape(-1, len(inner)) @ inner).view(len(rows), len(outer), -1)
    return (outer.T.expand(len(rows), -1, -1) @ blocks).view(rows.shape)


def _compute_max_magnitudes(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True)).clamp_(min=_MIN_SCALE)


def _cast_to_bytes(values: Tensor, dtype: torch.dtype) -> Tensor:
    return values.to(torch.int16).to(dtype)  # faster than a direct cast


def _quantize_weight(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Return int8 weights and one scale per row. It overwrites `weight`.

    Without VNNI, the products of two adjacent columns are added in 16 bits, with saturation. The scale limits the sum
    of such a pair to 127, or 128 after rounding, and 128 * 255 < 2 ** 15. Limiting each weight to 63 would be coarser.
    """
    padded = nn.functional.pad(weight, (0, 1)) if weight.shape[1] % 2 else weight
    pair_sums = padded[:, ::2] + padded[:, 1::2]
    scales = torch.maximum(_compute_max_magnitudes(weight), _compute_max_magnitudes(pair_sums)).div_(_MAX_INTEGER)
    return _cast_to_bytes(weight.div_(scales).round_(), torch.int8), scales.flatten()


def _pack_integers(integers: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the function rows -> (rows - _ZERO_POINT) @ integers.T * scales, from uint8 to float32."""
    operators, inputs, width = torch.ops.onednn, (1.0, _ZERO_POINT), integers.shape[1]
    weight_format = scales, torch.zeros_like(scales, dtype=torch.long), None  # no zero points and no bias
    output = 1.0, 0, torch.float32, "none", (), ""  # no requantization or fused operation
    if not is_convolution_faster():
        weight = operators.qlinear_prepack(integers, None)
        return lambda rows: operators.qlinear_pointwise(rows, *inputs, weight, *weight_format, *output)
    weight = operators.qconv_prepack(integers[..., None, None], scales, *inputs, *_POINTWISE, [1, width, 256, 1])

    def multiply_rows(rows: Tensor) -> Tensor:
        image = rows.view(1, -1, 1, width).permute(0, 3, 1, 2)
        outputs: Tensor = operators.qconv_pointwise(image, *inputs, weight, *weight_format, *_POINTWISE, *output)
        return outputs.permute(0, 2, 3, 1).reshape(len(rows), -1)

    return multiply_rows
