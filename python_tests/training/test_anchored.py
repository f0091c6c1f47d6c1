import copy
import dataclasses

import exact
import numpy as np
import pytest
import torch
import toy

import seqirl
from seqirl.config import AnchorOptions
from seqirl.counts import WindowCounts
from seqirl.data import Sequences
from seqirl.training import Crowd, anchored, anchored_step

NOTHING = AnchorOptions(**{field.name: 0 for field in dataclasses.fields(AnchorOptions)})


def crowd_of(generator, data):
    rows = Sequences(data.flatten().numpy(), np.full(len(data), data.shape[1]), generator.head.out_features, None)
    return Crowd(WindowCounts(rows, generator.device), generator, data.shape[1])


def trained(anchor, data, steps=100, **weights):
    generator, crowd = copy.deepcopy(anchor), crowd_of(anchor, data)
    optimizer = torch.optim.Adam(generator.parameters())
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 0.03 * (1 - step / steps)
        expert = data[torch.randint(len(data), (128,))]
        anchored_step(generator, optimizer, anchor, crowd, expert, dataclasses.replace(NOTHING, **weights))
    return generator


def test_sharpness_alone_tempers_whole_sequences_and_not_single_tokens(monkeypatch):
    monkeypatch.setattr(anchored, "_GAMMA", 1.0)
    torch.manual_seed(1)
    anchor = exact.make_generator(4, 8, 16, scale=2.0)
    wanted = exact.all_sequences(anchor, 3)[1] ** 2
    wanted /= wanted.sum()
    ours = exact.all_sequences(trained(anchor, anchor.sample(50, 3), 300, kl=1, sharpness=0.5), 3)[1]
    by_token = exact.all_sequences(anchor, 3, temperature=0.5)[1]
    assert (ours - wanted).abs().sum() < (by_token - wanted).abs().sum() / 3


def test_support_finds_the_data_s_windows():
    data = (torch.arange(60)[:, None] + torch.arange(6)) % 6
    tokens = trained(seqirl.Generator(6, 16, 16), data, support=1, kl=0.02).sample(600, 6)
    assert (tokens.diff() % 6 == 1).float().mean() > 0.8


def test_crowding_spreads_the_samples():
    anchor = exact.make_generator(12, 8, 16, scale=2.0)
    data = anchor.sample(40, 6)
    spread = trained(anchor, data, 200, crowding=1, kl=0.1)
    before, after = (seqirl.metrics.entropy(g, g.sample(500, 6)) for g in (anchor, spread))
    assert after > before + 0.3


def test_stutter_moves_repeats_to_the_data_s_share():
    anchor = seqirl.Generator(8, 16, 16)
    never = (torch.randint(1, 8, (200, 6))).cumsum(1) % 8
    rare, common = (trained(anchor, data, stutter=1).sample(500, 6) for data in (never, never.sort().values))
    assert (rare.diff() == 0).float().mean() < 0.04 < 0.18 < (common.diff() == 0).float().mean()


def test_copies_cost_only_once_they_are_commoner_than_at_first():
    generator, data = seqirl.Generator(50, 4, 4), torch.randint(50, (20, 6))
    crowd, mask = crowd_of(generator, data), torch.ones(20, 6, dtype=torch.bool)
    assert not crowd.copying(data, mask).any()
    mine = generator.sample(20, 6)
    crowd.add(torch.cat([data[:10], mine[:10]]), mask)
    cost = np.log((0.05 + 0.005) / 0.005)
    assert crowd.copying(data, mask).tolist() == pytest.approx([cost] * 20)
    assert crowd.copying(mine, mask).tolist() == pytest.approx([cost] * 10 + [0] * 10)


def test_returns_are_discounted_sums_and_a_constant_reward_gives_none():
    mask = torch.tensor([[True, True, True], [True, False, False]])
    returns = anchored.discounted_returns(torch.tensor([[1.0, 2, -3], [0, 9, 9]]), mask)
    assert returns.flatten().tolist() == pytest.approx([1 + 0.7 * 2 - 0.49 * 3, 2 - 0.7 * 3, -3, 0, 0, 0], abs=1e-6)
    assert not anchored.discounted_returns(torch.full((2, 3), 5.0), mask).any()


def test_the_default_method_learns_the_grammar_and_keeps_variety_and_length(tmp_path):
    changes = {"method": seqirl.Config().method, "policy": {"steps": 200}}
    run = toy.train(tmp_path, changes, base=toy.LEARNS, reuse=toy.learned_run().directory)
    _, ours, real = (row for row in run.results if row.get("temperature", 1) == 1)
    assert toy.grammatical_share(run, "anchored") > toy.grammatical_share(run, "MLE") + 0.1
    assert ours["distinct"] > 0.9
    assert ours["length"] == pytest.approx(real["length"], rel=0.1)


def test_it_needs_no_learned_reward(tmp_path):
    run = toy.train(tmp_path, {"reward": {"windows": []}})
    assert run.rewards == []
    assert not torch.equal(run.generator.head.weight, run.generators["MLE"].head.weight)
