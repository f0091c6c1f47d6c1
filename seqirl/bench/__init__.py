"""The benchmark behind `seqirl bench`: the fused ops beside plain PyTorch, in one run."""
