"""A GPT-style model as a generator, with its output layer on the fused op."""

import inspect
import json
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from seqirl.errors import InputError
from seqirl.models import LanguageModel
from seqirl.ops.checks import check_ids
from seqirl.ops.policy import head_bias
from seqirl.pretrained import hub
from seqirl.pretrained.stepwise import Stepper, sample_stepwise


class CausalModel(LanguageModel):
    """Wraps `.model`, a Hugging Face causal language model, which `save_pretrained` exports as usual."""

    end_token: int

    def __init__(self, model: Any, vocab_size: int, start_token: int, end_token: int) -> None:
        """`model` is the model, or its configuration for one with random weights."""
        super().__init__()
        if isinstance(model, dict):
            transformers = hub.library()
            config = transformers.AutoConfig.for_model(**model)
            model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        self.model, self.vocab_size, self.start_token, self.end_token = model, vocab_size, start_token, end_token

    @classmethod
    @torch.no_grad()
    def load(cls, name: str, vocab_size: int, start_token: int, end_token: int) -> "CausalModel":
        model = hub.load("AutoModelForCausalLM", name, dtype=torch.float32).eval()
        wrapped = cls(model, vocab_size, start_token, end_token)
        probe = torch.tensor([[start_token, 1, 2]])
        logits, hidden = model(probe).logits, model.base_model(probe).last_hidden_state
        if not torch.allclose(model(probe[:, :2]).logits, logits[:, :2], atol=1e-2):
            raise InputError(f"{name} sees later tokens, so it is no causal model: give it as --model.encoder")
        head = model.get_output_embeddings()
        if hidden.shape[2] != head.weight.shape[1] or not torch.allclose(head(hidden), logits, atol=1e-2):
            raise InputError(f"the logits of {name} are not one linear layer's: use seqirl.iq_loss in your own loop")
        return wrapped

    def arguments(self) -> dict[str, Any]:
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        config.pop("_name_or_path", None)
        return {"model": config, "vocab_size": self.vocab_size} | super().arguments()

    @property
    def output_layer(self) -> Any:
        head = self.model.get_output_embeddings()
        if len(head.weight) == self.vocab_size:
            return head
        # Some models round their vocabulary up with ids that spell nothing.
        return self.Layer(head.weight[: self.vocab_size], head_bias(head, None)[: self.vocab_size])

    def hidden(self, tokens: Tensor) -> Tensor:
        check_ids(tokens, self.vocab_size)
        hub.check_positions(self.model.config, tokens.shape[1])
        inputs = F.pad(tokens, (1, 0), value=self.start_token)[:, :-1]
        # Padding comes last, where no real token attends to it.
        return self.model.base_model(inputs, attention_mask=torch.ones_like(inputs), use_cache=False).last_hidden_state

    def q_and_value(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Centred: pre-training leaves each state's mean logit arbitrary, and far from 0."""
        hidden, head, mask = self.hidden(tokens), self.output_layer, self.mask(tokens)
        stats = self.stats_from(hidden, tokens)
        mean = (hidden * head.weight.mean(0)).sum(2) + head_bias(head, None).mean()  # Autocast would round a product.
        value = stats.logsumexp - mean * mask
        return stats.log_prob + value, value

    def sample(self, n: int, length: int, temperature: float = 1.0, prefix: Any = None, ends: bool = True) -> Tensor:
        hub.check_positions(self.model.config, length)
        rows = torch.full((n, length), self.end_token, device=self.device)
        training = self.training
        try:
            return sample_stepwise(self.eval()._stepper, rows, temperature, prefix, self.end_token, ends)
        finally:
            self.train(training)

    def _stepper(self) -> Stepper:
        cache: Any = None
        # The library has renamed it, and a model passes over a keyword that it does not know.
        name = "cache" if "cache" in inspect.signature(self.model.base_model.forward).parameters else "past_key_values"

        def step(tokens: Tensor, kept: Tensor | None) -> Tensor:
            nonlocal cache
            inputs = F.pad(tokens, (1, 0), value=self.start_token)
            attended = torch.ones_like(inputs)
            if cache is not None:
                cache.reorder_cache(kept)
                inputs = inputs[:, -1:]
            output = self.model.base_model(inputs, attention_mask=attended, use_cache=True, **{name: cache})
            cache, head = getattr(output, name, None), self.output_layer
            return F.linear(output.last_hidden_state[:, -1], head.weight, head_bias(head, self.excluded_token))

        return step
