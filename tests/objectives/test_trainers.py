"""What holds of both trainers, and of the plain one alone."""

import math

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

from objectives.data import load_data
from objectives.errors import ModelError, TaskError
from objectives.metrics import ACCURACY
from objectives.optimizers.table import OPTIMIZERS
from objectives.training.outcome import best_weights, figures_on_test
from objectives.training.packed.check import why_not_packed
from objectives.training.probe import runs_in_bfloat16
from objectives.training.run import Run
from objectives.training.strategy import choose_precision
from tests import user_code, zoo
from tests.objectives.packs import (
    PLAIN,
    SETTINGS,
    admit,
    advance,
    digits,
    interrupted_and_whole,
    make_task,
    make_trainer,
    resumes_exactly,
    tensors,
)

either = pytest.mark.parametrize("width", [PLAIN, 2], ids=["plain", "packed"])
PACKABLE = {"dense", "batch norm", "layer norm", "convolution", "tied and reused", "forward hook", "replaced buffer"}


def convolutional():
    return nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Conv2d(3, 10, 6), nn.Flatten())


def against_a_hand_loop(model, optimizer, width, batch_size=128):
    settings = SETTINGS[optimizer] | {"weight_decay": 0.01}
    trainer = make_trainer(
        make_task(model, precision="float64", batch_size=batch_size), optimizer, width, settings=settings
    )
    run, loop = admit(trainer, 7), zoo.HandLoop(model, digits(), optimizer, settings, (7,), 3)
    advance(trainer, 3)
    found = [run.curves[curve] for curve in ("train_loss", "val_loss", "val_accuracy")]
    np.testing.assert_allclose(np.transpose(found), list(loop.train(batch_size)), rtol=1e-6)
    return run, loop


def test_every_optimizer_is_tested_here():
    assert OPTIMIZERS.keys() == SETTINGS.keys()


@either
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_rule_matches_a_hand_written_loop(optimizer, width):
    run, loop = against_a_hand_loop(convolutional, optimizer, width)
    torch.testing.assert_close(tensors(run.state), dict(loop.model.state_dict()), rtol=1e-6, atol=1e-8)
    if optimizer == "sgd-sa":
        assert sum(run.tallies["drawn"]) - sum(run.tallies["taken"]) == loop.rejected > 0
        assert run.tallies["worse_taken"][0] > 0


@pytest.mark.parametrize("piece", zoo.PIECES)
def test_each_piece_of_the_zoo_trains_as_by_hand_resumes_exactly_and_is_packed_only_if_that_agrees(piece):
    def model():
        return zoo.build([piece])

    against_a_hand_loop(model, "sgd-g2", PLAIN, 350)
    task = make_task(model, batch_size=350)
    for optimizer in ("sgd-sa", "adam"):
        resumes_exactly(make_trainer(task, optimizer, PLAIN))
    trainer = make_trainer(task, "sgd", PLAIN)
    run, exported = admit(trainer, 1), trainer.build((1,))
    advance(trainer)
    exported.load_state_dict(safetensors.torch.load(safetensors.torch.save(best_weights(run, digits()))))
    torch.testing.assert_close(exported.state_dict(), trainer._now.model.state_dict(), rtol=0, atol=0)
    obstacle = why_not_packed(task, digits(), "sgd-g2", SETTINGS["sgd-g2"] | {"weight_decay": 0.01}, True)
    assert obstacle is None or piece not in (*PACKABLE, "dropout")
    if obstacle is None and piece != "dropout":
        against_a_hand_loop(model, "sgd-g2", 2, 350)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("widths", [(PLAIN, 2), (2, PLAIN)], ids=["into a pack", "out of a pack"])
def test_a_checkpoint_goes_from_one_trainer_to_the_other(optimizer, widths):
    task = make_task(convolutional, precision="float64")
    resumed, whole = interrupted_and_whole(*(make_trainer(task, optimizer, width) for width in widths))
    torch.testing.assert_close(tensors(resumed[0].state), tensors(whole.state), rtol=1e-6, atol=1e-8)
    assert resumed[0].tallies == whole.tallies and resumed[0].curves.keys() == whole.curves.keys()


@either
def test_the_test_figures_and_the_weights_are_those_of_the_best_epoch(width):
    trainer = make_trainer(make_task(convolutional, precision="float64", epochs=6), "sgd", width)
    settings = {"lr": 0.5, "decay": 9}  # which grows, so that the last epoch is not the best
    run, loop = admit(trainer, 3, settings), zoo.HandLoop(convolutional, digits(), "sgd", settings, (3,), 6)
    advance(trainer, 6)
    by_hand = [(val_loss, loop.score(digits().test)) for _, val_loss, _ in loop.train(128)]
    loss, accuracy = min(by_hand)[1]
    assert run.best_epoch < 6
    assert figures_on_test(run, digits(), trainer.device) == pytest.approx(
        {"test_loss": loss, "test_accuracy": accuracy}
    )
    loop.model.load_state_dict(best_weights(run, digits()))
    assert loop.score(digits().valid)[0] == pytest.approx(run.value)


@either
def test_a_finite_result_worse_than_guessing_is_reported_as_measured(width):
    def overconfident():
        nn.init.normal_((head := nn.Linear(64, 10)).weight, std=0.2)
        return nn.Sequential(nn.Flatten(), head)

    trainer = make_trainer(make_task(overconfident), "sgd", width)
    run = admit(trainer, 1, {"lr": 1e-9})
    advance(trainer)
    model, (x, y) = overconfident(), digits().test
    model.load_state_dict(best_weights(run, digits()))
    measured = cross_entropy(model((x - digits().mean) / digits().std), y).item()
    assert run.value == run.curves["val_loss"][0] > math.log(10) and not run.capped
    assert figures_on_test(run, digits(), trainer.device)["test_loss"] == pytest.approx(measured) and measured > 2.5


@pytest.mark.parametrize(
    ("training", "validation", "diverged"),
    [
        ([9, 2.31], [9, 2.31], True),
        ([0.5, 2.3], [0.5, 2.3], True),
        ([0.5, None], [0.5, None], True),
        ([9, 1], [9, 1], False),
        ([2.5, 2.4], [2.5, 2.4], False),
        ([0.5, 0.05], [0.9, 5.0], False),
    ],
    ids=["blew up", "collapsed", "not finite", "recovered", "slow", "overfitted"],
)
def test_divergence_is_told_from_slow_learning_and_from_overfitting(training, validation, diverged):
    assert Run(make_task(), None, (0,), {}, {"train_loss": training, "val_loss": validation}).diverged == diverged


@pytest.mark.parametrize(("accuracies", "value", "capped"), [([0.05, 0.04], 0.1, True), ([0.6, 0.1], 0.6, False)])
def test_a_diverged_trial_gets_the_value_of_guessing_only_if_it_never_did_better(accuracies, value, capped):
    curves = {"train_loss": [9, 9], "val_loss": [9, 9], "val_accuracy": accuracies}
    run = Run(make_task(metric=ACCURACY), None, (0,), {}, curves, best_epoch=1)
    assert (run.value, run.capped) == (value, capped)


def vectors(x, y):
    return load_data(lambda: {"train": TensorDataset(x, y), "val": TensorDataset(x[:33], y[:33])})


@either
def test_a_model_and_a_loss_that_write_into_their_arguments_leave_the_data_alone(width):
    def scribbling(scores, classes):
        loss = cross_entropy(scores, classes.clone())
        classes.zero_()
        return loss

    data = vectors(torch.randn(96, 5), torch.arange(96) % 3)
    before = [tensor.clone() for tensor in (*data.train, *data.valid)]
    loss = scribbling if width is PLAIN else None
    task = make_task(lambda: nn.Sequential(nn.ReLU(True), nn.Linear(5, 3)), data=data, loss=loss, batch_size=32)
    trainer = make_trainer(task, "sgd-sa", width, data=data)
    admit(trainer, 1)
    advance(trainer)
    assert all(map(torch.equal, before, (*data.train, *data.valid)))


@pytest.mark.parametrize(
    "function",
    [lambda self, x: self.layer(x.view(32, 5)), lambda self, x: self.layer((x - 1e9).float())],
    ids=["one batch size only", "double inputs"],
)
def test_a_model_gets_the_batches_that_it_was_written_for(function):
    y = torch.arange(96) % 3
    x = 3 * torch.eye(5, dtype=torch.float64)[y]
    data = vectors(x.float() if "view" in function.__code__.co_names else x + 1e9, y)
    task = make_task(lambda: zoo.Piece(function, layer=nn.Linear(5, 3)), data=data, batch_size=32)
    trainer = make_trainer(task, "sgd", PLAIN, data=data)
    run = admit(trainer, 1, {"lr": 1.0})
    advance(trainer, 3)
    assert run.curves["val_accuracy"][-1] == 1


@either
def test_bfloat16_stays_close_to_float32_and_records_the_loss_of_the_plain_model(width):
    runs = []
    for precision in ("float32", "bfloat16"):
        trainer = make_trainer(make_task("cnn", precision=precision), "sgd", width)
        runs.append(admit(trainer, 1))
        advance(trainer)
    single, half = (run.curves["train_loss"][0] for run in runs)
    assert single != half == pytest.approx(single, rel=0.01)
    model, (x, y) = trainer.task.model_spec.build().eval(), digits().valid
    model.load_state_dict(best_weights(runs[1], digits()))
    assert runs[1].value == pytest.approx(cross_entropy(model((x - digits().mean) / digits().std), y).item(), rel=2e-6)


def test_bfloat16_is_tried_before_it_is_chosen():
    for model, runs in ((user_code.Attends, True), (user_code.NeedsFloat32, False)):
        task = make_task(model)
        assert runs_in_bfloat16(task.model_spec, digits(), task.traits) == runs


def test_a_small_change_to_the_users_code_changes_its_signature():
    def signature(momentum=0.1, smoothing=0.1, activation=nn.ReLU):
        def build():
            return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64, momentum=momentum), activation(), nn.Linear(64, 10))

        return make_task(build, loss=nn.CrossEntropyLoss(label_smoothing=smoothing)).traits.signature

    assert signature() == signature()
    for change in ({"momentum": 0.12}, {"smoothing": 0.11}, {"activation": nn.GELU}):
        assert signature(**change) != pytest.approx(signature(), rel=1e-3)


@either
def test_a_lazy_model_that_needs_the_ordinary_layout_trains(width):
    trainer = make_trainer(task := make_task(user_code.Views), "sgd", width)
    run = admit(trainer, 1)
    advance(trainer, 3)
    assert not task.traits.handling.channels_last and run.value < 1.5


@either
def test_layers_reached_through_a_lambda_train_and_a_shared_backbone_is_left_untouched(width):
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(64, 20), nn.Dropout(0.1))
    before = backbone[1].weight.clone()
    for model in (user_code.Closes, lambda: nn.Sequential(backbone, nn.Linear(20, 10))):
        trainer = make_trainer(task := make_task(model), "sgd", width)
        run, start = admit(trainer, 1), make_trainer(task, "sgd", PLAIN).build((1,)).state_dict()
        advance(trainer)
        assert all((value != start[name]).float().mean() > 0.9 for name, value in tensors(run.state).items())
    assert torch.equal(backbone[1].weight, before) and "forward" not in vars(backbone[2])
    shared = user_code.Closes()
    with pytest.raises(TaskError, match="never train"):
        make_task(lambda: shared)


def test_a_shared_backbone_keeps_its_gradient_hooks_and_outside_weights_are_noticed():
    backbone, outside = nn.Sequential(nn.Flatten(), nn.Linear(64, 10)), nn.Linear(10, 10)
    backbone[1].weight.register_hook(torch.zeros_like)
    task = make_task(lambda: zoo.Piece(lambda self, x: outside(self.backbone(x)), backbone=backbone))
    trainer = make_trainer(task, "sgd", PLAIN)
    run = admit(trainer, 1)
    advance(trainer)
    found = tensors(run.state)
    assert torch.equal(found["backbone.1.weight"], backbone[1].weight) and task.traits.strays
    assert not torch.equal(found["backbone.1.bias"], backbone[1].bias)


@either
def test_the_users_loss_drives_the_steps_and_the_value(width):
    trainer = make_trainer(make_task(loss=user_code.smoothed), "sgd-sa", width)
    run, model, (x, y) = admit(trainer, 1), trainer.task.model_spec.build(), digits().valid
    advance(trainer, 3)
    model.load_state_dict(best_weights(run, digits()))
    assert run.value == pytest.approx(user_code.smoothed(model((x - digits().mean) / digits().std), y).item(), rel=1e-5)
    assert min(run.curves["train_loss"]) > 0.86  # the entropy of the smoothed labels


def test_a_double_model_is_not_narrowed():
    precisions = [
        choose_precision(make_task(model).traits, 8, ["cpu"]) for model in ("mlp", lambda: convolutional().double())
    ]
    assert precisions == ["float32", "float64"]


@pytest.mark.parametrize(
    ("changes", "kind", "cause"),
    [
        ({"model": user_code.too_few_outputs}, TaskError, r"returned \(4, 3\)"),
        ({"model": user_code.not_a_model}, TaskError, "must return a torch.nn.Module"),
        ({"model": user_code.needs_more}, TaskError, "depth"),
        ({"model": user_code.Plain, "width": 3}, TaskError, "takes no width"),
        ({"model": "resnet81"}, TaskError, "did you mean"),
        ({"model": "no_such_file.py:build"}, TaskError, "cannot import"),
        ({"model": "tests.user_code:Nothing"}, TaskError, "has no 'Nothing'"),
        ({"model": user_code.AlwaysRaises}, ModelError, "the cause of it all"),
        ({"loss": user_code.unreduced}, TaskError, "one differentiable number"),
    ],
)
def test_a_bad_model_or_loss_is_named(changes, kind, cause):
    with pytest.raises(kind, match=cause):
        make_task(**changes)
