import pytest
import torch
from exact import assert_frequencies, sequence_numbers

from seqirl import ops


@pytest.mark.parametrize("frequencies", [None, [5, 0, 1, 20, 3, 0], [1e-9, 1, 1e-9, 0, 0, 3e-9]])
def test_each_token_changes_at_the_rate_to_another_by_frequency(device, path, frequencies):
    tokens = torch.arange(6, device=device).repeat(1000, 7)
    edited = ops.edit_tokens(tokens, 6, 0.3, frequencies)
    for token in range(6):
        expected = torch.tensor(frequencies or [1] * 6, dtype=torch.float64)
        expected[token] = 0
        expected *= 0.3 / expected.sum()
        expected[token] = 0.7
        assert_frequencies(edited[tokens == token], expected)


def test_positions_and_rows_are_edited_independently(device, path):
    edited = ops.edit_tokens(torch.zeros(8000, 34, dtype=torch.long, device=device), 2, 0.5)
    assert_frequencies(sequence_numbers(edited[:, [0, 1, 32]].reshape(-1, 6), 2), torch.ones(64))


def test_rates_of_zero_and_one(device, path):
    tokens = torch.randint(9, (50, 40), device=device).T
    assert torch.equal(ops.edit_tokens(tokens, 9, 0), tokens)
    assert (ops.edit_tokens(tokens, 9, 1) != tokens).all()
    assert ops.edit_tokens(tokens[:0], 9, 0.5).shape == (0, 50)


def test_copies_end_early_and_late_and_are_padded(device, path):
    tokens = torch.tensor([1, 1, 0, 0], device=device).repeat(20_000, 1)
    edited = ops.edit_tokens(tokens, 2, 0.25, end_token=0)
    expected = torch.zeros(16)
    expected[[0b0000, 0b1000, 0b1100, 0b1110, 0b1111]] = torch.tensor([256.0, 192, 432, 108, 36])
    assert_frequencies(sequence_numbers(edited, 2), expected)


def test_edits_follow_the_seed(device, path):
    tokens = torch.zeros(9, 9, dtype=torch.long, device=device)
    torch.manual_seed(3)
    first, second = ops.edit_tokens(tokens, 50, 0.5), ops.edit_tokens(tokens, 50, 0.5)
    torch.manual_seed(3)
    assert torch.equal(ops.edit_tokens(tokens, 50, 0.5), first)
    assert not torch.equal(first, second)
