"""The poster's online IQ-Learn, with replay buffers, a target copy and a temperature; and behavioural cloning."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from seqirl import ops
from seqirl.ops.iq import iq_objective
from seqirl.pretrained import QAgent
from seqirl.training.distributed import descend, gather

_TEMPERATURES = 0.05, 20.0  # A target entropy that the policy cannot reach would move it for ever.


class Transitions(NamedTuple):
    prefixes: list[list[int]]
    actions: Tensor


def recall(episodes: Tensor, end_token: int, memory: int, n: int) -> Transitions:
    """n draws from a replay buffer that holds the last `memory` transitions of these rows.

    It holds tokens, and the encoder's cache has their states.
    """
    lengths = ops.sequence_mask(episodes, end_token).sum(1)
    stops = lengths.cumsum(0)
    drawn = torch.randint(max(0, int(stops[-1]) - memory), int(stops[-1]), (n,), device=episodes.device)
    rows = torch.searchsorted(stops, drawn, right=True)
    steps = drawn - stops[rows] + lengths[rows]
    prefixes = [row[:t] for row, t in zip(episodes[rows].tolist(), steps.tolist(), strict=True)]
    return Transitions(prefixes, episodes[rows, steps])


class Online(nn.Module):
    """What online training keeps beside the agent: its episodes, and its target copy."""

    episodes: Tensor

    def __init__(self, agent: QAgent, count: int, length: int) -> None:
        super().__init__()
        self.target = copy.deepcopy(agent).requires_grad_(False).eval()
        self.register_buffer("episodes", torch.zeros(count, length, dtype=torch.int64, device=agent.device))

    @torch.no_grad()
    def follow(self, agent: QAgent, rate: float) -> None:
        for target, weight in zip(self.target.parameters(), agent.parameters(), strict=True):
            target.lerp_(weight, rate)


def cloning_step(agent: QAgent, optimizer: Optimizer, expert: Transitions) -> Tensor:
    """One update of both networks on the NLL of the expert's actions, times T as in IQ-Learn's objective."""
    q, value = agent.train().each_q_and_value(agent.states(expert.prefixes), expert.actions)
    agent.eval()
    return descend(optimizer, gather((value - q).t()).mean())


def online_iq_step(
    agent: QAgent,
    target: QAgent,
    optimizer: Optimizer,
    expert: Transitions,
    own: Transitions,
    gamma: float,
    alpha: float,
    target_entropy: float | None = None,
) -> Tensor:
    """One update of both networks, with the lower of the target's two values for the next state."""
    prefixes, actions = expert.prefixes + own.prefixes, torch.cat([expert.actions, own.actions])
    states, goes_on = agent.states(prefixes), actions != agent.end_token
    with torch.no_grad():
        following = [[*prefix, a] for prefix, a in zip(prefixes, actions.tolist(), strict=True) if a != agent.end_token]
        next_value = target.each_value(agent.states(following)).amin(0)
        y = gamma * states.new_zeros(len(states)).masked_scatter(goes_on, next_value)
    q, value = agent.train().each_q_and_value(states, actions)
    agent.eval()
    is_expert = torch.arange(len(states), device=states.device) < len(expert.actions)
    q, value, y, is_expert = gather(q.t()), gather(value.t()), gather(y)[:, None], gather(is_expert)[:, None]
    every = torch.ones_like(q, dtype=torch.bool)
    loss = iq_objective(q, value, y, every, is_expert & every, every, alpha)
    if target_entropy is not None:
        with torch.no_grad():
            features, excluded = agent.features(states[len(expert.actions) :]), agent.excluded_token
            entropy = ops.token_stats(features, agent.output_layer, own.actions, entropy=True, excluded_token=excluded)
        # Adds nothing to the loss, and lowers the temperature where the entropy is above its target.
        assert entropy.entropy is not None
        change = agent.log_temperature - agent.log_temperature.detach()
        loss = loss + gather(change * (entropy.entropy - target_entropy)).mean()
    loss = descend(optimizer, loss)
    if target_entropy is not None:
        agent.log_temperature.data.clamp_(*map(math.log, _TEMPERATURES))
    return loss
