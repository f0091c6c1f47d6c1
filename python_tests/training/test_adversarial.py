from unittest import mock

import pytest
import torch
import torch.nn.functional as F
import toy

import seqirl
from seqirl.config import PolicyOptions
from seqirl.training import adversarial_step, loop, mixed, policy_gradient_step, reward_step
from seqirl.training.stages import policy, rewards


def test_the_loss_is_cross_entropy_plus_l2_on_the_output_layer():
    reward = seqirl.PartialReward(6, 2, filters={2: 4}, dropout=0)
    expert, fake = torch.tensor([[0, 1, 2]]), torch.tensor([[3, 1, 5]])
    squares = reward.out.weight.square().sum() + reward.out.bias.square().sum()
    expected = F.softplus(-reward(expert)).mean() + F.softplus(reward(fake)).mean() + 0.25 * squares
    loss = reward_step(reward, torch.optim.SGD(reward.parameters(), 0), expert, lambda _: fake, 0.0, l2=0.5)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)


def test_the_two_turns_teach_a_generator_that_never_sees_the_data():
    expert = torch.randint(2, (32, 4))  # Of eight tokens, the data uses two.
    generator, reward = seqirl.Generator(8, 8, 8), seqirl.PartialReward(8, 2, filters={1: 8, 2: 8})
    optimizer = torch.optim.Adam([*generator.parameters(), *reward.parameters()], 0.02)
    for _ in range(60):
        adversarial_step([reward], optimizer, expert, generator)
        policy_gradient_step(generator, optimizer, [reward], 32, 4, rollouts=2)
    assert (generator.sample(200, 4) < 2).float().mean() > 0.9


def test_rewards_move_with_the_generator_and_resume_with_it(tmp_path):
    changes = {"method": "PG_SL", "adversarial": {"reward_steps": 2}}
    with mock.patch.object(policy, "adversarial_step", wraps=adversarial_step) as step:
        whole = toy.train(tmp_path / "whole", changes)
    assert step.call_count == 2 * toy.TINY["policy"]["steps"]
    for moved, saved in zip(step.call_args.args[0], whole.rewards, strict=True):
        assert not torch.equal(moved.out.weight, saved.out.weight)

    def interrupt(state, stage, check, record=loop._record):
        if (stage.name, check["step"]) == ("policy", 4):
            raise KeyboardInterrupt
        record(state, stage, check)

    with mock.patch.object(loop, "_record", interrupt), pytest.raises(KeyboardInterrupt):
        toy.train(tmp_path / "broken", changes)
    toy.train(tmp_path / "broken", changes, resume=True)
    assert toy.stage_bytes(tmp_path / "broken") == toy.stage_bytes(tmp_path / "whole")


def test_an_expert_based_reward_is_never_reused_as_an_adversarial_one(tmp_path):
    expert_based = toy.train(tmp_path / "a", {"reward": {"taus": [0]}})
    adversarial = toy.train(tmp_path / "b", {"method": "PG_S"}, reuse=tmp_path / "a")
    assert not torch.equal(expert_based.rewards[0].out.weight, adversarial.rewards[0].out.weight)


@pytest.mark.parametrize(("share", "edited"), [(0, 0), (0.25, 2), (1, 8)])
def test_a_share_of_the_fakes_are_edited_copies_of_their_own_experts(share, edited):
    expert = torch.arange(1, 9)[:, None]
    fakes = mixed(torch.zeros_like, torch.neg, share)(expert)
    assert fakes.flatten().tolist() == [0] * (8 - edited) + list(range(edited - 9, -9, -1))


@pytest.mark.parametrize("share", [0.5, 1])
def test_edited_fakes_reach_both_stages_and_are_not_reused_without_them(tmp_path, share):
    plain = toy.train(tmp_path / "a", {"method": "PG_S"})
    with mock.patch.object(seqirl.ops, "edit_tokens", wraps=seqirl.ops.edit_tokens) as edit:
        toy.train(tmp_path / "b", {"method": "PG_S", "adversarial": {"edited_share": share}}, reuse=plain.directory)
    batches = [call for call in edit.call_args_list if len(call.args[0]) == share * toy.TINY["batch_size"]]
    assert len(batches) == toy.TINY["reward"]["steps"] + toy.TINY["policy"]["steps"]


def test_the_edit_rate_falls_while_the_reward_goes_on_learning(tmp_path):
    changes = {"method": "PG_S_exp", "reward": {"edit_rate": 0.5}, "policy": {"final_edit_rate": 0.1}}
    with (
        mock.patch.object(rewards, "edited_experts", wraps=rewards.edited_experts) as edits,
        mock.patch.object(policy, "reward_step", wraps=reward_step) as step,
    ):
        run = toy.train(tmp_path, changes)
    assert [call.args[1] for call in edits.call_args_list] == pytest.approx([0.5, 0.4, 0.3, 0.2, 0.1])
    assert not torch.equal(step.call_args.args[0].out.weight, run.rewards[0].out.weight)


def test_a_moving_reward_does_not_choose_the_check():
    mle = {"step": 0, "reward": 0.5, "entropy": 4.0, "distinct": 1.0, "length": 10}
    options = PolicyOptions(min_entropy=0.6)
    assert policy.policy_merit(options, 10, mle | {"step": 30, "reward": 0.1}, mle, moving=True) == 30
    assert policy.policy_merit(options, 10, mle | {"step": 40, "entropy": 1}, mle, moving=True) is None


def test_the_entropy_weight_changes_halfway(tmp_path):
    with mock.patch.object(policy, "policy_gradient_step", wraps=policy_gradient_step) as step:
        changes = {"steps": 4, "entropy_weight": 0.02, "late_entropy_weight": 0.05}
        toy.train(tmp_path, {"method": "PG_S_exp", "policy": changes})
    assert [call.kwargs["entropy_weight"] for call in step.call_args_list] == [0.02, 0.02, 0.05, 0.05]
