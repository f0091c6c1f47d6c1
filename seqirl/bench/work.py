"""What is timed. Each piece of work is one function of no arguments, which runs on either path."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from seqirl import ops
from seqirl.models import Generator, PartialReward, action_values
from seqirl.training.iq import iq_step
from seqirl.training.reward import reward_loss


@dataclass(frozen=True)
class Size:
    vocab: int
    width: int
    layers: int = 1
    length: int = 20
    batch: int = 40
    rollouts: int = 10
    sequences: int | None = None  # for sampling and scoring, if not the batch
    ends: bool = False  # whether sequences end, after about a quarter of the length
    trained: bool = False


class Work(NamedTuple):
    call: Callable[[], Any]
    flops: float  # of the matrix products, as the reference does them
    bytes: float  # the weights, inputs and results, each moved once


class Workshop:
    """The models and data of one size, and the work on them."""

    def __init__(self, size: Size, device: torch.device) -> None:
        torch.manual_seed(0)
        self.size, self.device = size, device
        self.end_token = 1 if size.ends else None
        self._reward = functools.cache(self._new_reward)
        self.teacher = self._new_generator()
        if size.trained:  # An oracle's peaked distributions give training something to learn.
            for weight in self.teacher.parameters():
                nn.init.normal_(weight, std=(32 / size.width) ** 0.5)
        self.generator = self._new_generator() if size.trained else self.teacher
        self._train(self.generator, lambda tokens: self._nll(self.generator, tokens), 0.01)
        self.tokens = self.generator.sample(size.batch, size.length)
        self.many = size.sequences or size.batch

    def sample(self) -> Work:
        steps = self.many * self.size.length
        call = functools.partial(self.generator.sample, self.many, self.size.length)
        return Work(call, steps * self._step_flops(), _bytes(self.generator) + 8 * steps)

    def action_values(self, window: int) -> Work:
        size, reward = self.size, self._reward(window)
        flops = size.batch * size.length * self._step_flops()
        for t in range(size.length):
            steps = min(window, size.length - t) - 1
            copies = size.batch * (size.rollouts if steps else 1)
            flops += copies * (max(steps - 1, 0) * self._step_flops() + _cnn_flops(reward, min(window, t + 1) + steps))
        call = functools.partial(action_values, self.generator, [reward], self.tokens, size.rollouts)
        return Work(call, flops, _bytes(self.generator) + _bytes(reward))

    def score(self, window: int) -> Work:
        reward, tokens = self._reward(window), self.generator.sample(self.many, self.size.length)
        flops = self.many * _cnn_flops(reward, self.size.length)
        return Work(functools.partial(reward.score, tokens), flops, _bytes(reward) + 12 * tokens.numel())

    def mle_step(self) -> Work:
        generator = self._new_generator()
        step = self._stepper(generator, lambda tokens: self._nll(generator, tokens), 1e-5)
        # Adam reads the weight, its gradient and two moments, and writes three of them.
        flops = 3 * self.tokens.numel() * self._step_flops()
        return Work(functools.partial(step, self.tokens), flops, 9 * _bytes(generator))

    def iq_step(self) -> Work:
        generator = self._new_generator()
        step = functools.partial(iq_step, generator, self._optimizer(generator, 1e-5), self.tokens)
        return Work(step, 3 * self.tokens.numel() * self._step_flops(), 9 * _bytes(generator))

    def reward_step(self, window: int) -> Work:
        reward = PartialReward(self.size.vocab, window).to(self.device)
        step = self._stepper(reward, lambda tokens: self._edit_loss(reward, tokens), 1e-5)
        flops = 3 * 2 * self.size.batch * _cnn_flops(reward, self.size.length)
        return Work(functools.partial(step, self.tokens), flops, 9 * _bytes(reward))

    def bce(self, window: int) -> Work:
        edited = ops.edit_tokens(self.tokens, self.size.vocab, 0.25)
        shape = (self.size.batch, self.size.length - window + 1)
        logits = [torch.randn(shape, device=self.device, requires_grad=True) for _ in range(2)]

        def call() -> Any:
            return torch.autograd.grad(ops.hamming_bce(logits[0], logits[1], self.tokens, edited, 1.5), logits)

        return Work(call, 0, 32 * edited.numel())

    def edit(self) -> Work:
        return Work(functools.partial(ops.edit_tokens, self.tokens, self.size.vocab, 0.25), 0, 16 * self.tokens.numel())

    def _new_generator(self) -> Generator:
        size = self.size
        generator = Generator(size.vocab, size.width, size.width, size.layers, end_token=self.end_token)
        if size.ends:
            generator.head.bias.data[1] = torch.tensor(4 * size.vocab / size.length).log()
        return generator.to(self.device)

    def _new_reward(self, window: int) -> PartialReward:
        reward = PartialReward(self.size.vocab, window).to(self.device)
        self._train(reward, lambda tokens: self._edit_loss(reward, tokens), 0.001)
        return reward.eval()

    def _nll(self, generator: Generator, tokens: Tensor) -> Tensor:
        return -generator.log_prob(tokens).mean()

    def _edit_loss(self, reward: PartialReward, expert: Tensor) -> Tensor:
        edited = ops.edit_tokens(expert, self.size.vocab, 0.25, end_token=self.end_token)
        return reward_loss(reward, expert, edited, 1.5, self.end_token)

    def _optimizer(self, model: nn.Module, rate: float) -> torch.optim.Optimizer:
        return torch.optim.Adam(model.parameters(), rate, fused=True, capturable=self.device.type == "cuda")

    def _stepper(self, model: nn.Module, loss: Callable[[Tensor], Tensor], rate: float) -> Callable[[Tensor], None]:
        optimizer = self._optimizer(model, rate)

        def step(tokens: Tensor) -> None:
            optimizer.zero_grad()
            loss(tokens).backward()
            optimizer.step()

        return step

    def _train(self, model: nn.Module, loss: Callable[[Tensor], Tensor], rate: float) -> None:
        if self.size.trained:
            step = self._stepper(model, loss, rate)
            for _ in range(200):
                step(self.teacher.sample(self.size.batch, self.size.length))

    def _step_flops(self) -> float:
        return 2 * self.size.width * (self.size.vocab + 8 * self.size.width * self.size.layers)


def _cnn_flops(reward: PartialReward, span: int) -> float:
    convolutions = sum(bank.numel() * (span - bank.shape[2] + 1) for bank in reward.cnn.filters)
    return 2 * (convolutions + reward.highway.weight.numel() * (span - reward.window + 1))


def _bytes(model: nn.Module) -> float:
    return sum(weight.nbytes for weight in model.parameters())
