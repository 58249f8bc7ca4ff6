import pytest
import torch
from torch.testing import assert_close

from bothways.models.engine import linear
from bothways.models.engine.kernels import compute_tanh_gelu

needs_packing = pytest.mark.skipif(
    not linear.can_pack(torch.device("cpu"), torch.float32), reason="prepacked weights need an x86 processor"
)


@pytest.fixture(params=["AVX2", "AVX512"])
def capability(request, monkeypatch):
    """Both packed kernels run on either kind of processor."""
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: request.param)
    return request.param


@needs_packing
@pytest.mark.parametrize("shape", [(1, 1), (50, 7), (1105, 96)])
def test_packed_linear_matches_matmul(capability, shape):
    torch.manual_seed(0)
    weight, bias = torch.randn(shape[::-1]).T, torch.randn(shape[0])
    multiply = linear.build_linear(weight, bias, packed=True)
    for rows in (1, 16, 35, 192):
        inputs = torch.randn(2, shape[1], rows).mT
        assert_close(multiply(inputs), inputs @ weight.T + bias, rtol=1e-4, atol=1e-4)


@needs_packing
def test_packed_linear_pads_to_few_shapes(capability, monkeypatch):
    name = "_convolution_pointwise" if capability == "AVX2" else "_linear_pointwise"
    operator, sizes = getattr(torch.ops.mkldnn, name), set()
    monkeypatch.setattr(torch.ops.mkldnn, name, lambda x, *rest: sizes.add(x.numel() // 8) or operator(x, *rest))
    multiply = linear.build_linear(torch.ones(4, 8), None, packed=True)
    for rows in range(1, 49):
        multiply(torch.ones(rows, 8))
    assert sizes == {16, 32, 48}


@needs_packing
def test_packed_linear_never_repacks_weight(capability, capfd):
    """For this shape, oneDNN's preferred layout for a convolution depends on the height of the image."""
    multiply = linear.build_linear(torch.ones(1024, 1024), None, packed=True)
    batches = [torch.ones(rows, 1024) for rows in (16, 48, 208, 384)]
    for batch in batches:
        multiply(batch)
    with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON):
        for batch in batches:
            multiply(batch)
    steps = [line for line in capfd.readouterr().out.splitlines() if ",exec,cpu," in line]
    assert len(steps) == len(batches)


def test_tanh_gelu_matches_torch():
    inputs = torch.cat([torch.linspace(-12, 12, 2001), torch.tensor([-1e12, -100, 100, 1e12])])
    expected = torch.nn.functional.gelu(inputs.double(), approximate="tanh").float()
    assert_close(compute_tanh_gelu(inputs), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_unpacked_half_precision_linear_rounds_once(dtype):
    torch.manual_seed(0)
    weight, bias, inputs = (torch.randn(shape).to(dtype) for shape in ((5, 300), (5,), (3, 300)))
    expected = inputs.double() @ weight.double().T + bias.double()
    assert_close(linear.build_linear(weight, bias, packed=False)(inputs), expected.to(dtype))


@needs_packing
def test_packed_linear_ignores_default_dtype(capability):
    weight, inputs = torch.ones(3, 5), torch.ones(40, 5)
    torch.set_default_dtype(torch.float64)
    try:
        assert_close(linear.build_linear(weight, None, packed=True)(inputs), inputs @ weight.T)
    finally:
        torch.set_default_dtype(torch.float32)
