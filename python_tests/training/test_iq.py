import copy
import json

import pytest
import torch
import toy

import seqirl
from seqirl.cli import main
from seqirl.training import iq_step
from seqirl.training.replay import recall


def test_the_fused_step_is_iq_loss_on_the_logits(path, device):
    generator = seqirl.Generator(12, 8, 8, end_token=1).to(device)
    tokens = torch.tensor([[3, 4, 1, 1, 1], [5, 6, 7, 8, 9], [2, 3, 4, 5, 1], [1, 1, 1, 1, 1]], device=device)
    exact = copy.deepcopy(generator).double()
    logits = exact.head(exact.lstm(exact.embedding(exact.policy.inputs(tokens)[:, :-1]))[0])
    expected = seqirl.iq_loss(logits[..., 1:], tokens - 1, (tokens == 1).any(1), exact.mask(tokens), 0.8, 0.5)
    expected.backward()
    loss = iq_step(generator, torch.optim.SGD(generator.parameters(), 0), tokens, 0.8, 0.5)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for weight, other in zip(generator.parameters(), exact.parameters(), strict=True):
        assert (weight.grad - other.grad).norm() <= 1e-4 * other.grad.norm()


@pytest.mark.parametrize("share", [0, 0.5])
def test_it_learns_a_language_and_its_reward_finds_a_fault(tmp_path, capsys, share):
    changes = {"method": "iq", "iq": {"steps": 200, "learning_rate": 0.02, "alpha": 5, "agent_share": share}}
    run = toy.train(tmp_path / "run", changes, base=toy.LEARNS)
    assert toy.grammatical_share(run, "iq") > 0.6
    (tmp_path / "lines.txt").write_text("the cat sees a dog\nthe cat sees bites dog\n")
    assert main(["score", str(tmp_path / "run"), str(tmp_path / "lines.txt"), "--json"]) == 0
    good, bad = map(json.loads, capsys.readouterr().out.splitlines())
    assert good["score"] > bad["score"]
    assert min(bad["tokens"], key=lambda token: token[1])[0] == "bites"

    generator, tokens = run.generator, torch.tensor([run.encode("the cat sees a dog")])
    logits = generator.head(generator.hidden(tokens))[0].detach()
    logits[:, generator.start_token] = -torch.inf
    rewards = logits[range(5), tokens[0, :5]] - seqirl.Config().iq.gamma * logits[1:].logsumexp(1)
    assert [score for _, score in good["tokens"]] == pytest.approx(rewards.tolist(), abs=1e-4)


def test_a_buffer_holds_the_latest_transitions():
    drawn = recall(torch.tensor([[2, 3, 1, 1], [4, 5, 6, 7], [8, 1, 1, 1]]), end_token=1, memory=4, n=200)
    found = {(*prefix, action) for prefix, action in zip(drawn.prefixes, drawn.actions.tolist(), strict=True)}
    assert found == {(4, 5, 6), (4, 5, 6, 7), (8,), (8, 1)}
