"""A plain PyTorch loop over your own nn.LSTM, calling the fused ops directly.

The task is to count: the reward is 1 wherever a token is one more than the token before it.

python examples/own_lstm.py
"""

import torch
from torch import Tensor, nn

from seqirl import ops

VOCABULARY, WIDTH, LENGTH, BATCH = 16, 32, 12, 64


def counts_up(tokens: Tensor) -> Tensor:
    """A score for each window of two tokens."""
    return (tokens.diff() % VOCABULARY == 1).float()


def main(steps: int = 150) -> None:
    torch.manual_seed(0)
    embedding, head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
    lstm = nn.LSTM(WIDTH, WIDTH, batch_first=True)
    optimizer = torch.optim.Adam(nn.ModuleList([embedding, lstm, head]).parameters(), lr=0.01)
    policy = ops.Policy(embedding, lstm, head)  # A live view: it follows the weights as they change.
    reward = ops.CustomReward(counts_up, window=2)

    for step in range(steps + 1):
        tokens = ops.sample(policy, BATCH, LENGTH)
        values = ops.action_values(policy, [reward], tokens, rollouts=4)
        hidden, _ = lstm(embedding(policy.inputs(tokens)[:, :-1]))
        stats = ops.token_stats(hidden, head, tokens, entropy=True)
        loss = -(stats.log_prob * (values - values.mean(0)) + 0.05 * stats.entropy).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step:>3}: reward {counts_up(tokens).mean():.2f}, entropy {stats.entropy.mean():.2f}")
    print(ops.sample(policy, 3, LENGTH))


if __name__ == "__main__":
    main()
