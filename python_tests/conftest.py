import pytest
import torch

from seqirl import ops


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", *["cuda"] * torch.cuda.is_available()])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=["fused", "reference"])
def path(request):
    """Runs a test on the kernels and on their references."""
    with ops.reference(request.param == "reference"):
        yield request.param
