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
def path(request, monkeypatch):
    """Runs a test on the kernels and on their references."""
    if request.param == "reference":  # Plain PyTorch, whose cuDNN would round to TF32.
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    with ops.reference(request.param == "reference"):
        yield request.param
