"""Outside optimizers, schedules and averaging, each against a loop written with torch alone."""

import prodigyopt
import pytest
import schedulefree
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from examples.muon import muon
from objectives.optimizers.outside import rule_of
from objectives.randomness import draw_epoch
from objectives.training.outcome import best_weights
from objectives.training.run import Run
from study.exporting.snippet import optimizer_code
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
)
from tests.searches import make_record


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 10))


class Masked(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(64, 16, bias=False), nn.BatchNorm1d(16), nn.Linear(16, 11))
        self.register_buffer("mask", torch.tensor([0.0] * 10 + [-torch.inf]))

    def forward(self, x):
        return super().forward(x) + self.mask


RIVALS = {
    "rmsprop": (torch.optim.RMSprop, {"lr": 0.01, "momentum": 0.5}),
    "adafactor": (torch.optim.Adafactor, {"lr": 0.01}),
    "lbfgs": (torch.optim.LBFGS, {"lr": 0.1, "max_iter": 3, "history_size": 4}),
    "schedule-free": (schedulefree.AdamWScheduleFree, {"lr": 0.01, "betas": (0.8, 0.999)}),
    "prodigy": (prodigyopt.Prodigy, {"d_coef": 2.0, "d0": 1e-3}),
    "muon": (muon, {"lr": 0.02}),
}


def outside_trainer(name, model, **more):
    source, settings = RIVALS[name]
    settings = {key: value for key, value in settings.items() if key != "betas"} | (
        {"beta1": 0.8} if "betas" in settings else {}
    )
    trainer = make_trainer(task := make_task(model, batch_size=256), "sgd", PLAIN)
    trainer.new_run = lambda seed, _=None: Run(task, rule_of(source), (seed,), settings | more)
    return trainer


@pytest.mark.parametrize("name", RIVALS)
def test_an_outside_optimizer_trains_as_in_a_hand_written_loop(name):
    (source, settings), trainer, data = RIVALS[name], outside_trainer(name, dense), digits()
    run, model = admit(trainer, 1), trainer.build((1,))
    advance(trainer, 3)
    optimizers = source(model, **settings) if name == "muon" else [source(model.parameters(), **settings)]
    inputs, losses = trainer.runner.inputs, []
    for epoch in (1, 2, 3):
        getattr(optimizers[0], "train", lambda: None)()
        for rows in draw_epoch((1,), epoch, 1077, 256, False).rows:

            def closure(rows=rows):
                model.zero_grad()
                (loss := cross_entropy(model(inputs(data.train.x[rows])), data.train.y[rows])).backward()
                return loss

            optimizers[0].step(closure)
            for other in optimizers[1:]:
                other.step()
        getattr(optimizers[0], "eval", lambda: None)()
        losses.append(cross_entropy(model(inputs(data.valid.x)), data.valid.y).item())
    assert run.curves["val_loss"] == pytest.approx(losses, rel=1e-5) and losses[-1] < losses[0]


@pytest.mark.parametrize("name", RIVALS)
def test_an_outside_optimizer_resumes_exactly_on_its_schedule(name):
    resumes_exactly(outside_trainer(name, user_code.Plain, schedule="cosine", warmup=0.4))


@pytest.mark.parametrize("width", [PLAIN, 2], ids=["plain", "packed"])
@pytest.mark.parametrize("optimizer", ["sgd-g2", "adamw"])
def test_the_average_is_that_of_the_exported_averaged_model(optimizer, width):
    trainer = make_trainer(make_task(Masked, precision="float64", average=True), optimizer, width)
    run, loop = admit(trainer, 7), zoo.HandLoop(Masked, digits(), optimizer, SETTINGS[optimizer], (7,), 3)
    advance(trainer, 3)
    exec(optimizer_code(make_record(average=True), {}), code := {})
    average, step, done = code["averaged"](loop.model), loop.step, []

    def step_and_average(*batch):
        done.append(step(*batch))
        if len(done) % 4 == 0:
            average.update_parameters(loop.model)
        return done[-1]

    loop.step, (x, y) = step_and_average, digits().valid
    losses = [(cross_entropy(average.eval()(loop.inputs(x)), y).item(), own) for _, own, _ in loop.train(128)]
    averaged, unaveraged = zip(*losses, strict=True)
    assert run.curves["val_loss"] == pytest.approx(averaged, rel=1e-6) and averaged != pytest.approx(
        unaveraged, rel=1e-3
    )
    (kept := Masked().double().eval()).load_state_dict(best_weights(run, digits()))
    assert cross_entropy(kept(loop.inputs(x)), y).item() == pytest.approx(run.value, rel=1e-6)


@pytest.mark.parametrize("widths", [(PLAIN, PLAIN), (2, 2), (PLAIN, 2), (2, PLAIN)])
def test_an_average_survives_a_checkpoint(widths):
    task = make_task(Masked, precision="float64", average=True)
    resumed, whole = interrupted_and_whole(*(make_trainer(task, "adamw", width) for width in widths))
    for run in resumed:
        assert run.curves["val_loss"] == pytest.approx(whole.curves["val_loss"], rel=1e-6)
