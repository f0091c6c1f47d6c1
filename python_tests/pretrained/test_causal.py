import shutil

import pytest
import torch
import torch.nn.functional as F
import toy

import seqirl
from seqirl import InputError
from seqirl.pretrained import CausalModel, load_tokenizer
from seqirl.training import iq_step, trainer_loss

TOKENS = torch.tensor([[3, 4, 2, 2, 2], [5, 6, 7, 8, 9], [9, 3, 4, 5, 2]])


@pytest.fixture
def generator(gpt):
    generator = CausalModel.load(gpt, load_tokenizer(gpt).vocab_size, 2, 2).eval()
    for module in generator.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    return generator


def test_the_fused_step_is_iq_loss_on_the_model_s_logits(generator):
    logits = generator.model(F.pad(TOKENS, (1, 0), value=2)).logits[:, :-1]
    expected = seqirl.iq_loss(logits, TOKENS, [True, False, True], generator.mask(TOKENS), 0.8, 0.5, centre=True)
    gradients = torch.autograd.grad(expected, list(generator.parameters()))
    loss = iq_step(generator, torch.optim.SGD(generator.parameters(), 0), TOKENS, 0.8, 0.5)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    for weight, gradient in zip(generator.parameters(), gradients, strict=True):
        torch.testing.assert_close(weight.grad, gradient, atol=1e-5, rtol=1e-3)


def test_samples_follow_the_model_after_other_rows_have_ended(generator):
    tokens = generator.sample(6_000, 3)
    start = tokens[tokens[:, 1] != 2, :2].unique(dim=0, return_counts=True)
    prefix = start[0][start[1].argmax()]
    drawn = tokens[(tokens[:, :2] == prefix).all(1), 2]
    policy = generator.model(F.pad(prefix, (1, 0), value=2)[None]).logits[0, -1].softmax(0).detach()
    error = drawn.bincount(minlength=len(policy)) / len(drawn) - policy
    assert (error.abs() <= 4 * (policy / len(drawn)).sqrt() + 1 / len(drawn)).all()
    assert (tokens[tokens[:, 0] == 2] == 2).all()
    assert (generator.sample(200, 6, ends=False) != 2).all()
    assert generator.sample(1, 4, prefix=[3, 2, 4]).tolist() == [[3, 2, 2, 2]]


def test_a_nan_weight_is_named(generator):
    generator.model.lm_head.weight.data[5, 0] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        generator.sample(2, 1)


def test_the_trainer_gives_one_update_however_it_splits_the_batch(tmp_path, generator):
    transformers = pytest.importorskip("transformers")
    inputs = F.pad(TOKENS, (1, 0), value=2)
    labels = inputs.masked_fill(~F.pad(generator.mask(TOKENS), (1, 0)), -100)
    logits = generator.model(inputs).logits[:, :-1]
    loss = seqirl.iq_loss(logits, TOKENS, [True, False, True], generator.mask(TOKENS), centre=True)
    weight = generator.model.lm_head.weight
    expected = weight.detach() - 0.1 * torch.autograd.grad(loss, weight)[0]
    split = {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 3, "max_steps": 1}
    plain = {"optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "use_cpu": True, "save_strategy": "no"}
    transformers.Trainer(
        generator.model,
        transformers.TrainingArguments(str(tmp_path), **split, **plain),
        train_dataset=[{"input_ids": row, "labels": label} for row, label in zip(inputs, labels, strict=True)],
        compute_loss_func=trainer_loss(end_token=2),
    ).train()
    torch.testing.assert_close(weight.detach(), expected)


@pytest.mark.parametrize("method", ["iq", "MLE"])
def test_a_fine_tuned_run_stands_alone(tmp_path, gpt, method):
    source, schedule = shutil.copytree(gpt, tmp_path / "gpt"), {"steps": 40, "check_every": 20, "learning_rate": 0.02}
    changes = {"method": method, "model": {"pretrained": str(source)}, "iq": schedule, "mle": schedule}
    toy.train(tmp_path / "run", changes)
    shutil.rmtree(source)
    run = seqirl.load(tmp_path / "run")
    first, *_, last = (check["validation_nll"] for check in run.stages[method.lower()].history)
    assert seqirl.evaluate(run, 10)[0]["held_out_nll"] == pytest.approx(last, abs=0.2)
    assert last < first - 1
    assert run.sample(1, prefix="the cat")[0].startswith("the cat")


def test_the_wrong_kind_of_model_or_too_long_a_row_is_named(tmp_path, bert, gpt):
    with pytest.raises(InputError, match=r"--model\.encoder"):
        toy.train(tmp_path / "a", {"method": "iq", "model": {"pretrained": bert}})
    with pytest.raises(InputError, match=r"--data\.max-length"):
        toy.train(tmp_path / "a", {"method": "iq", "model": {"pretrained": gpt}}, [*toy.sentences(), "cat " * 63])
    assert not (tmp_path / "a").exists()
