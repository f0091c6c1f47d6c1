"""Generators built on Hugging Face models. They need the `transformers` extra, which loads on first use."""

from seqirl.pretrained.causal import CausalModel
from seqirl.pretrained.hub import load_tokenizer
from seqirl.pretrained.q_agent import QAgent

__all__ = ["CausalModel", "QAgent", "load_tokenizer"]
