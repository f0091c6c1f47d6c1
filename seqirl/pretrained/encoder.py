"""States: a frozen encoder's [CLS] vector of each prefix."""

import functools
import hashlib
from collections import OrderedDict, defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from seqirl.errors import InputError
from seqirl.pretrained import hub

Prefix = tuple[int, ...]
"""The encoder's whole input: the start token, the tokens so far and the end token."""

_CACHE_BYTES = 2**31
_TOKENS_AT_ONCE = 2_048


class Encoder:
    """Encodes each prefix on its own, since BERT over a whole sentence would show every position its future."""

    def __init__(self, name: str, device: torch.device) -> None:
        self.model = hub.load("AutoModel", name, dtype=torch.float32).eval().requires_grad_(False)
        if self.model.config.is_encoder_decoder or self.model.can_generate() or not hasattr(self.model, "embeddings"):
            raise InputError(f"{name} is no BERT-style encoder: give a causal model as --model.pretrained")
        digest = hashlib.sha256()
        for key, weight in self.model.named_parameters():
            if "pooler" not in key:  # It is unused, and random where the checkpoint has none.
                digest.update(weight.numpy().tobytes())
        self.sha256, self.width, self.device = digest.hexdigest(), self.model.config.hidden_size, device
        self.model.to(device)
        self._cache: OrderedDict[Prefix, Tensor] = OrderedDict()

    @torch.no_grad()
    def __call__(self, prefixes: Sequence[Prefix]) -> Tensor:
        """[prefixes, width]. The most recently used states are kept, for every model of this process."""
        new = defaultdict(list)  # By length, so that nothing is padded.
        for prefix in dict.fromkeys(prefixes):
            if prefix in self._cache:
                self._cache.move_to_end(prefix)
            else:
                new[len(prefix)].append(prefix)
        for length, group in new.items():
            hub.check_positions(self.model.config, length)
            for start in range(0, len(group), size := max(1, _TOKENS_AT_ONCE // length)):
                batch = group[start : start + size]
                states = self.model(torch.tensor(batch, device=self.device)).last_hidden_state[:, 0].clone()
                self._cache.update(zip(batch, states, strict=True))
        found = [self._cache[prefix] for prefix in prefixes]
        while len(self._cache) * self.width * 4 > _CACHE_BYTES:
            self._cache.popitem(last=False)
        return torch.stack(found) if found else torch.empty(0, self.width, device=self.device)


shared_encoder = functools.lru_cache(maxsize=2)(Encoder)
