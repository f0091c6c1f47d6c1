"""Results do not depend on the order of threads: a race or a float atomic would change their bits."""

import torch
from cuda_target import ON_SHIM, EveryKernel, needs_kernels


@needs_kernels
def test_results_repeat_bit_for_bit(monkeypatch):
    every_kernel = EveryKernel()

    def results(order):
        monkeypatch.setenv("SEQIRL_SHIM_ORDER", order)
        torch.manual_seed(1)
        return every_kernel()

    first = results("forward")
    for order in ["reverse", *map(str, range(1, 3 if ON_SHIM else 30))]:
        torch.testing.assert_close(results(order), first, rtol=0, atol=0)
