"""The fast path."""

import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from objectives.optimizers.table import OPTIMIZERS
from objectives.training import strategy, trainer
from objectives.training.augmentation import crop_and_flip
from objectives.training.packed.check import why_not_packed
from objectives.training.packed.dropout import key_dropout
from objectives.training.setup import Listener, Setup
from tests import user_code, zoo
from tests.objectives.packs import PLAIN, SETTINGS, admit, advance, digits, make_task, make_trainer, resumes_exactly


@pytest.mark.parametrize(
    ("optimizer", "model", "width"),
    [*((name, user_code.Everything, None) for name in OPTIMIZERS), ("sgd-sa", "vgg16", 2), ("sgd", "resnet34", 2)],
)
def test_a_trial_in_a_refilled_pack_draws_and_trains_as_it_does_alone(optimizer, model, width):
    task = make_task(model, width, precision="float64", augment=True, batch_size=350)
    alone, packed = make_trainer(task, optimizer, 1), make_trainer(task, optimizer, 3)
    earlier = [admit(packed, seed) for seed in (1, 2)]
    advance(packed)
    packed.release(earlier[1])
    runs = admit(alone, 9), admit(packed, 9)
    advance(alone)
    advance(packed)
    torch.testing.assert_close(runs[0].state.tensors, runs[1].state.tensors, rtol=1e-5, atol=1e-7)
    assert runs[0].tallies == runs[1].tallies
    assert not torch.allclose(runs[1].state.tensors["weights"], earlier[0].state.tensors["weights"], atol=1e-2)


def test_sgd_sa_that_accepts_everything_is_the_random_rate_ablation():
    task, rates = make_task(), SETTINGS["random-rate"]
    packs = make_trainer(task, "sgd-sa", 1), make_trainer(task, "random-rate", 1)
    runs = admit(packs[0], 1, rates | {"t0": 1e30, "alpha": 0.5}), admit(packs[1], 1)
    for pack in packs:
        advance(pack, 2)
    assert torch.equal(runs[0].state.tensors["weights"], runs[1].state.tensors["weights"])
    assert runs[0].curves["temperature"] == [1e30, 5e29] and runs[0].figures()["acceptance_by_rate"] == [1, 1]


@pytest.mark.parametrize("model", ["mlp", "cnn", user_code.Everything])
def test_a_diverged_trial_is_flagged_and_its_nans_reach_no_neighbour(model):
    task, results = make_task(model), []
    for neighbour in ({"lr": 0.1}, {"lr": 1e30}):
        pack = make_trainer(task, "sgd", 3)
        wild, run = admit(pack, 1, neighbour), admit(pack, 2)
        advance(pack)
        pack.release(wild)
        successor = admit(pack, 3)
        advance(pack)
        results.append(torch.cat([run.state.tensors["weights"], successor.state.tensors["weights"]]))
    assert torch.equal(*results)
    assert wild.finished and wild.diverged and wild.value == math.log(10) and not run.diverged


def test_a_trial_that_diverges_late_keeps_its_best_epoch():
    pack = make_trainer(make_task(), "sgd", 1)
    run = admit(pack, 1)
    advance(pack)
    kept = run.state.tensors["weights"].clone()
    pack.state["lr"].fill_(1e30)
    advance(pack)
    assert run.diverged and run.best_epoch == 1 and run.value == run.curves["val_loss"][0] < 2
    assert torch.equal(run.best.tensors["weights"], kept)


@pytest.mark.parametrize("optimizer", ["sgd-sa", "sgd-g2", "adam"])
@pytest.mark.parametrize("model", ["mlp", "cnn", user_code.Everything])
def test_a_checkpoint_resumes_bit_for_bit_in_any_place(model, optimizer):
    resumes_exactly(make_trainer(make_task(model, batch_size=100), optimizer, 5))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("width", [1, 2])
def test_an_epoch_never_waits_for_the_device(optimizer, width):
    # A meta tensor has no values, so reading one back raises.
    pack = make_trainer(make_task(user_code.Everything, augment=True, batch_size=500), optimizer, width, "meta")
    admit(pack, 1)
    pack.train_epoch()
    assert pack.readings.validation.is_meta and pack.readings.validation.shape == (width, 2)
    with pytest.raises(NotImplementedError, match="meta"):
        pack.record_epoch()


def test_data_left_on_the_host_streams_to_the_device():
    pack, given = make_trainer(make_task(), "sgd", 2, "meta"), []
    pack.switch_to(digits())
    pack._step = lambda *arguments: given.append(arguments)
    pack.network.model.register_forward_pre_hook(lambda _, inputs: given.append(inputs))
    pack.train_epoch()
    assert len(given) == 1077 // 128 + 1 and all(tensor.is_meta for arguments in given for tensor in arguments)
    assert not pack.data.train.x.is_meta


@pytest.mark.parametrize(("model", "optimizer"), [(user_code.Everything, "sgd-sa"), ("mlp", "sgd-g2")])
def test_a_compiled_pack_agrees_with_an_eager_one_and_resumes_exactly(model, optimizer):
    if not strategy.has_compiler():
        pytest.skip("no C++ compiler")
    task = make_task(model, batch_size=250)
    eager, compiled = make_trainer(task, optimizer, 3), make_trainer(task, optimizer, 3)
    compiled.speed_up(True, Listener(pytest.fail))
    runs = admit(eager, 4), admit(compiled, 4)
    advance(eager)
    advance(compiled)
    torch.testing.assert_close(runs[0].state.tensors, runs[1].state.tensors, rtol=1e-2, atol=1e-3)
    compiled.release(runs[1])
    resumes_exactly(compiled)


def test_a_model_that_cannot_be_compiled_says_so_and_trains():
    pack, notices = make_trainer(make_task(user_code.Branches), "sgd", 1), []
    pack.speed_up(True, Listener(notices.append))
    run = admit(pack, 1)
    advance(pack, 3)
    assert len(notices) == 1 and "Compilation failed" in notices[0] and run.value < 2


def checked(model, compiled):
    task, notices = make_task(model, precision="bfloat16"), []
    setup = Setup(task, digits(), OPTIMIZERS["sgd"].rule, SETTINGS["sgd"], torch.device("cpu"))
    wanted = strategy.Strategy(True, 3, compiled, stacked=True)
    return trainer.make_trainer(setup, wanted, Listener(notices.append))[1], notices


def test_a_stack_that_goes_wrong_in_its_own_precision_is_given_up_and_compilation_is_kept(monkeypatch):
    monkeypatch.setattr("objectives.training.packed.pack.compile_step", lambda step, *_: step)
    used, (notice,) = checked(user_code.ChangesInBfloat16Stacks, compiled=True)
    assert used == strategy.Strategy(True, 1, compiled=True) and "other weights than a plain loop" in notice


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.BatchNorm1d, partial(nn.GroupNorm, 2)])
def test_a_normalisation_after_a_linear_layer_stacks_in_bfloat16(norm):
    used, notices = checked(lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 16), norm(16), nn.Linear(16, 10)), False)
    assert used.width == 3 and not notices


@given(st.integers(0, 8), st.integers(0, 8), st.booleans())
def test_augmentation_is_a_padded_crop_and_a_flip(down, across, mirrored):
    images = torch.arange(2 * 3 * 5 * 7.0).view(2, 3, 5, 7)
    expected = nn.functional.pad(images, (4, 4, 4, 4))[..., down : down + 5, across : across + 7]
    crops = torch.full((2,), down + 9 * across + 81 * mirrored)
    assert torch.equal(crop_and_flip(images, crops), expected.flip(-1) if mirrored else expected)


@given(st.integers(0, 2**32 - 2), st.sampled_from([0.1, 0.5, 0.9]))
def test_dropout_masks_have_their_rate_and_are_independent(key, p):
    def mask(key):
        key_dropout(layer := nn.Dropout(p)).start(torch.tensor(key))
        return layer(torch.ones(200, 200)).flatten()

    first = mask(key)
    assert first.max() == pytest.approx(1 / (1 - p)) and (first == 0).float().mean() == pytest.approx(p, abs=0.012)
    assert torch.corrcoef(torch.stack([first, mask(key + 1), first.roll(1)])).fill_diagonal_(0).abs().max() < 0.025


def test_packs_and_compilation_are_chosen_for_the_model_and_the_work(monkeypatch):
    monkeypatch.setattr(strategy, "has_compiler", lambda: True)

    def choose(task, trials, devices=("cpu",)):
        work = strategy.Work(trials, 2 * trials, 1077, 4, 2)
        chosen = strategy.choose(
            replace(task, epochs=20, batch_size=32), work, list(devices), None, None, lambda _: None
        )
        return (chosen.width, chosen.compiled) if chosen.packed else PLAIN

    assert choose(make_task(), 200) == (8, True)
    assert choose(make_task(), 2) is PLAIN
    assert choose(make_task("cnn"), 200) is PLAIN
    assert choose(make_task(), 200, ["cuda:0", "cuda:1"]) == (40, False)


@pytest.mark.parametrize(
    ("function", "difference"),
    [
        (lambda self, x: self.head(self.body(x.flatten(1)) * self.scale), "values of"),
        (lambda self, x: self.head(self.body(x.flatten(1)) - (not self.training) * x.mean()), "losses"),
    ],
    ids=["a random constant behind a zero head", "evaluation that depends on the batch"],
)
def test_the_check_finds_what_only_a_comparison_can(function, difference):
    def model():
        head, scale = nn.Linear(8, 10), torch.rand(8) if difference != "losses" else 1
        nn.init.zeros_(head.weight)
        return zoo.Piece(function, body=nn.Linear(64, 8), head=head, scale=scale)

    task = make_task(model)
    assert task.traits.obstacle is None and difference in why_not_packed(task, digits(), "sgd", SETTINGS["sgd"], True)


def test_a_check_that_ran_out_of_memory_is_not_remembered(monkeypatch):
    def hungry(*_):
        raise torch.OutOfMemoryError

    arguments = (make_task(), digits(), "sgd", SETTINGS["sgd"] | {"lr": 0.0123}, True)
    with monkeypatch.context() as patch:
        patch.setattr("objectives.training.packed.check.Pack", hungry)
        assert "out of memory" in why_not_packed(*arguments)
    assert why_not_packed(*arguments) is None
