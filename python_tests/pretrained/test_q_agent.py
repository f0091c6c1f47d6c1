import copy
import sys
from unittest import mock

import pytest
import torch
import toy

import seqirl
from seqirl import InputError
from seqirl.pretrained import QAgent, load_tokenizer
from seqirl.training.replay import Transitions, online_iq_step
from seqirl.training.stages import imitation

REAL = "google/bert_uncased_L-2_H-128_A-2"


def settings(encoder, method="iq", **replay):
    schedule = {"steps": 12, "check_every": 4, "keep": "last"}
    model = {"encoder": encoder, "hidden_dim": 8}
    return {"method": method, "model": model, "iq": schedule, "mle": schedule, "replay": {"transitions": 8} | replay}


@pytest.fixture
def agent(bert):
    agent = QAgent.load(bert, torch.device("cpu"), 8, load_tokenizer(bert).vocab_size, 1, 2).eval()
    agent.log_temperature.data.fill_(0.5)
    return agent


def all_q(agent, prefixes):
    """[networks, prefixes, actions] in float64."""
    states, networks = agent.states(prefixes).double(), copy.deepcopy(agent.networks).double()
    logits = torch.stack([net.head(net.features(states)) for net in networks])
    logits = logits.index_fill(2, torch.tensor(1), -torch.inf)
    values = torch.stack([net.value(states) for net in networks])
    return values + agent.temperature * (logits / agent.temperature).log_softmax(2), networks


def test_no_future_token_reaches_a_state(agent):
    hidden = agent.hidden(torch.tensor([[3, 4, 5, 6], [3, 4, 7, 8]]))
    assert torch.equal(hidden[0, :3], hidden[1, :3])
    assert not torch.allclose(hidden[0, 3], hidden[1, 3])
    alone = agent.encoder.model(torch.tensor([[1, 3, 4, 2]])).last_hidden_state[0, 0]
    torch.testing.assert_close(agent.states([[3, 4], [3, 4, 5, 6]])[0], alone)


def test_no_prefix_is_encoded_twice(agent):
    with mock.patch.object(
        agent.encoder, "model", wraps=agent.encoder.model, config=agent.encoder.model.config
    ) as model:
        agent.states([[9, 9, 9, 9], [9, 9, 9, 8], [9, 9, 9, 9]])
        copy.deepcopy(agent).states([[9, 9, 9, 8]])
    assert [len(call.args[0]) for call in model.call_args_list] == [2]


def test_samples_and_log_probabilities_follow_the_policy(agent):
    policy = (all_q(agent, [[3]])[0].mean(0)[0] / agent.temperature).softmax(0).detach().float()
    torch.testing.assert_close(agent.log_prob([[3, 5]])[0, 1], policy[5].log())
    drawn = agent.sample(10_000, 2, prefix=[3])[:, 1]
    torch.testing.assert_close(drawn.bincount(minlength=len(policy)) / 10_000, policy, atol=0.012, rtol=0)


def test_the_online_step_follows_the_formula(agent):
    target = copy.deepcopy(agent)
    for weight in target.networks.parameters():
        weight.data.mul_(0.5)
    expert, own = Transitions([[], [3, 4]], torch.tensor([3, 2])), Transitions([[5], [6, 7]], torch.tensor([8, 9]))
    t = agent.temperature
    following = t * (all_q(target, [[3], [3, 4, 2], [5, 8], [6, 7, 9]])[0] / t).logsumexp(2).amin(0).detach()
    y = 0.8 * following * torch.tensor([1, 0, 1, 1])
    q, networks = all_q(agent, expert.prefixes + own.prefixes)
    r = q[:, range(4), [3, 2, 8, 9]] - y
    expected = -r[:, :2].mean() + (t * (q / t).logsumexp(2) - y).mean() + r.square().mean() / (4 * 0.5)
    expected.backward()
    loss = online_iq_step(agent, target, torch.optim.SGD(agent.parameters(), 0), expert, own, 0.8, 0.5)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for weight, other in zip(agent.networks.parameters(), networks.parameters(), strict=True):
        assert (weight.grad - other.grad).norm() <= 1e-4 * other.grad.norm()


def test_the_temperature_moves_toward_the_target_entropy(tmp_path, bert):
    low, high = (toy.train(tmp_path / str(h), settings(bert, target_entropy=h)).generator for h in (0.1, 9))
    assert low.temperature < 1 < high.temperature


def test_an_interrupted_run_resumes(tmp_path, bert):
    calls = iter(range(6, -1, -1))

    def step(*arguments):
        if not next(calls):
            raise KeyboardInterrupt
        return online_iq_step(*arguments)

    with mock.patch.object(imitation, "online_iq_step", step), pytest.raises(KeyboardInterrupt):
        toy.train(tmp_path / "a", settings(bert))
    resumed, whole = toy.train(tmp_path / "a", settings(bert), resume=True), toy.train(tmp_path / "b", settings(bert))
    assert resumed.stages["iq"].kept_step == 12
    torch.testing.assert_close(resumed.generator.state_dict(), whole.generator.state_dict())


@pytest.mark.parametrize("method", ["iq", "MLE"])
def test_a_real_encoder_learns_the_language(tmp_path, method):
    try:
        load_tokenizer(REAL)
    except InputError as error:
        pytest.skip(str(error))
    schedule = {"steps": 60, "check_every": 30, "learning_rate": 0.01}
    changes = settings(REAL, method, transitions=16) | {"iq": schedule, "mle": schedule}
    texts = [text.replace("<script>", "cow") for text in toy.sentences(200)]
    toy.train(tmp_path, changes | {"evaluation": {"samples": 20, "temperatures": []}}, texts)
    run = seqirl.load(tmp_path)
    unigram, *_, last = (check["validation_nll"] for check in run.stages[method.lower()].history)
    assert last < unigram - 0.3
    assert run.sample(1, prefix="the cat")[0].startswith("the cat")


def test_errors_say_what_to_install(tmp_path, monkeypatch, bert, gpt):
    with pytest.raises(InputError, match="hf download"):
        toy.train(tmp_path / "run", settings(str(tmp_path)))
    with pytest.raises(InputError, match=r"--model\.pretrained"):
        toy.train(tmp_path / "run", settings(gpt))
    assert not (tmp_path / "run").exists()
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"seqirl\[transformers\]"):
        toy.train(tmp_path / "run", settings(bert))
