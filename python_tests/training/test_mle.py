import pytest
import torch
import torch.nn.functional as F
import toy

import seqirl
from seqirl.training import mle_step
from seqirl.training.stages import imitation


def test_step_descends_the_nll_of_the_unpadded_tokens():
    torch.manual_seed(0)
    generator = seqirl.Generator(5, 4, 4, start_token=0, end_token=1)
    tokens = torch.tensor([[2, 3, 1, 1], [4, 2, 3, 1]])
    logits = generator.head(generator.lstm(generator.embedding(F.pad(tokens[:, :-1], (1, 0))))[0])[..., 1:]
    expected = F.cross_entropy(logits.flatten(0, 1), torch.tensor([1, 2, 0, -100, 3, 1, 2, 0]))
    after = [
        w - 0.5 * g
        for w, g in zip(generator.parameters(), torch.autograd.grad(expected, [*generator.parameters()]), strict=True)
    ]

    loss = mle_step(generator, torch.optim.SGD(generator.parameters(), 0.5), tokens)

    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(list(generator.parameters()), after)
    assert not generator.training


def test_l2_pulls_on_the_embedding_and_output_weights_alone():
    generator, tokens, gradients = seqirl.Generator(6, 3, 4), torch.randint(6, (2, 5)), []
    for l2 in (0.0, 0.5):
        mle_step(generator, torch.optim.SGD(generator.parameters(), 0), tokens, l2)
        gradients.append({name: weight.grad.clone() for name, weight in generator.named_parameters()})
    for name, weight in generator.named_parameters():
        pull = 0.5 * weight.detach() * (name in ("embedding.weight", "head.weight"))
        torch.testing.assert_close(gradients[1][name] - gradients[0][name], pull)


def test_the_embedding_can_have_its_own_dropout():
    generator, tokens = seqirl.Generator(6, 3, 40, dropout=0.5, embedding_dropout=0), torch.randint(6, (2, 5))
    dropped, whole = generator.train().hidden(tokens), generator.eval().hidden(tokens)
    torch.testing.assert_close(dropped, 2 * whole * (dropped != 0))
    assert not dropped.all()


@pytest.mark.parametrize("decay", [0.05, 0.9])
def test_a_run_keeps_the_running_average_of_the_weights(tmp_path, monkeypatch, decay):
    seen = []

    def recording(generator, *arguments):
        loss = mle_step(generator, *arguments)
        seen.append(generator.head.weight.detach().double())
        return loss

    monkeypatch.setattr(imitation, "mle_step", recording)
    run = toy.train(tmp_path, {"method": "MLE", "mle": {"steps": 100, "average": decay, "keep": "last", "patience": 0}})
    mean = seen[0]
    for step, weight in enumerate(seen):
        mean = mean + (weight - mean) * max(1 - decay, 9 / (step + 9))
    torch.testing.assert_close(run.generator.head.weight, mean.float())
    assert not torch.equal(mean, seen[-1])
