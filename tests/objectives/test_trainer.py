import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

from objectives.errors import ModelError, TaskError
from objectives.optimizers import OPTIMIZERS, SGDG2, SRK
from objectives.optimizers.entry import milestones
from objectives.randomness import draw_epoch, initial_seed, seeded
from objectives.training import strategy
from objectives.training.augmentation import crop_and_flip
from objectives.training.packed.dropout import KeyedDropout, Keys
from objectives.training.probe import runs_in_bfloat16
from objectives.training.run import Run
from tests import user_code
from tests.objectives.packs import SETTINGS, admit, advance, digits, make_pack, make_task, resumes_exactly

REFERENCES = {
    "sgd": lambda p: torch.optim.SGD(p, 0.1, weight_decay=0.01),
    "momentum": lambda p: torch.optim.SGD(p, 0.03, 0.8, weight_decay=0.01),
    "adam": lambda p: torch.optim.Adam(p, 0.003, (0.8, 0.999), weight_decay=0.01),
    "srk": lambda p: SRK(p, 0.1, weight_decay=0.01),
    "sgd-g2": lambda p: SGDG2(p, 1e-4, 0.8, weight_decay=0.01),
}


def normalised(x):
    return torch.addcmul((-digits().mean / digits().std).double(), x.double(), (1 / digits().std).double())


def test_every_optimizer_has_a_rule_and_a_space():
    assert OPTIMIZERS.keys() == SETTINGS.keys() and all(entry.rule for entry in OPTIMIZERS.values())


@pytest.mark.parametrize("optimizer", REFERENCES)
def test_the_trainer_matches_a_plain_loop(optimizer):
    def convolutional():
        return nn.Sequential(nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Tanh(), nn.Conv2d(3, 10, 6), nn.Flatten())

    task, settings = (
        make_task(convolutional, precision="float64", epochs=4),
        SETTINGS[optimizer] | {"weight_decay": 0.01},
    )
    pack = make_pack(task, optimizer, 2, settings=settings)
    run = admit(pack, 7, settings)
    advance(pack, 4)

    with seeded(initial_seed((7,))):
        model = convolutional().double()
    reference, (x, y) = REFERENCES[optimizer](model.parameters()), digits().train
    schedule = torch.optim.lr_scheduler.MultiStepLR(reference, milestones(4), settings.get("decay", 1))
    for epoch in range(1, 5):
        losses = []
        for rows in draw_epoch((7,), epoch, len(y), 128, False).rows:

            def closure(rows=rows):
                reference.zero_grad()
                loss = cross_entropy(model(normalised(x[rows])), y[rows])
                loss.backward()
                return loss

            losses.append(reference.step(closure).item())
        schedule.step()
    torch.testing.assert_close(pack.network.state_dict(run.state), dict(model.state_dict()), rtol=1e-6, atol=1e-8)
    scores = model.eval()(normalised(digits().valid.x))
    assert run.curves["train_loss"][-1] == pytest.approx(sum(losses) / len(losses), rel=1e-6)
    assert run.curves["val_loss"][-1] == pytest.approx(cross_entropy(scores, digits().valid.y).item(), rel=1e-6)
    assert run.curves["val_accuracy"][-1] == pytest.approx(
        (scores.argmax(1) == digits().valid.y).double().mean().item()
    )


@pytest.mark.parametrize(
    ("optimizer", "model", "width"),
    [*((name, user_code.Everything, None) for name in OPTIMIZERS), ("sgd-sa", "vgg16", 2), ("sgd", "resnet34", 2)],
)
def test_a_trial_in_a_refilled_pack_draws_and_trains_as_it_does_alone(optimizer, model, width):
    task = make_task(model, width, precision="float64", augment=True, batch_size=350)
    alone, packed = make_pack(task, optimizer, 1), make_pack(task, optimizer, 3)
    earlier = [admit(packed, seed) for seed in (1, 2)]
    advance(packed)
    packed.release(earlier[1])
    runs = admit(alone, 9), admit(packed, 9)
    advance(alone)
    advance(packed)
    torch.testing.assert_close(runs[0].state, runs[1].state, rtol=1e-5, atol=1e-7)
    assert runs[0].tallies == runs[1].tallies
    assert not torch.allclose(runs[1].state["weights"], earlier[0].state["weights"], atol=1e-2)


def test_sgd_sa_that_accepts_everything_is_the_random_rate_ablation():
    task, rates = make_task(), SETTINGS["random-rate"]
    packs = make_pack(task, "sgd-sa", 1), make_pack(task, "random-rate", 1)
    runs = admit(packs[0], 1, rates | {"t0": 1e30, "alpha": 0.5}), admit(packs[1], 1)
    for pack in packs:
        advance(pack, 2)
    assert torch.equal(runs[0].state["weights"], runs[1].state["weights"])
    assert runs[0].curves["temperature"] == [1e30, 5e29] and runs[0].figures()["acceptance_by_rate"] == [1, 1]


@pytest.mark.parametrize("model", ["mlp", "cnn", user_code.Everything])
def test_a_diverged_trial_is_flagged_and_its_nans_reach_no_neighbour(model):
    task, results = make_task(model), []
    for neighbour in ({"lr": 0.1}, {"lr": 1e30}):
        pack = make_pack(task, "sgd", 3)
        wild, run = admit(pack, 1, neighbour), admit(pack, 2)
        advance(pack)
        pack.release(wild)
        successor = admit(pack, 3)
        advance(pack)
        results.append(torch.cat([run.state["weights"], successor.state["weights"]]))
    assert torch.equal(*results)
    assert wild.finished and wild.diverged and wild.value == math.log(10) and not run.diverged


def test_a_trial_that_diverges_late_keeps_its_best_epoch():
    pack = make_pack(make_task(), "sgd", 1)
    run = admit(pack, 1)
    advance(pack)
    kept = run.state["weights"].clone()
    pack.state["lr"].fill_(1e30)
    advance(pack)
    assert run.diverged and run.best_epoch == 1 and run.value == run.curves["val_loss"][0] < 2
    assert torch.equal(run.best["weights"], kept)


@pytest.mark.parametrize(
    ("losses", "diverged"), [([9, 2.31], True), ([0.5, 2.3], True), ([9, 1], False), ([2.5, 2.4], False)]
)
def test_a_collapse_is_divergence_but_slow_learning_is_not(losses, diverged):
    assert Run(make_task(), None, (0,), {}, {"train_loss": losses, "val_loss": losses}).diverged == diverged


def test_a_small_change_to_the_users_code_changes_its_signature():
    def signature(momentum=0.1, smoothing=0.1, activation=nn.ReLU):
        def build():
            return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64, momentum=momentum), activation(), nn.Linear(64, 10))

        return make_task(build, loss=nn.CrossEntropyLoss(label_smoothing=smoothing)).traits.signature

    assert signature() == signature()
    for change in ({"momentum": 0.12}, {"smoothing": 0.11}, {"activation": nn.GELU}):
        assert signature(**change) != pytest.approx(signature(), rel=1e-3)


@pytest.mark.parametrize("optimizer", ["sgd-sa", "sgd-g2", "adam"])
@pytest.mark.parametrize("model", ["mlp", "cnn", user_code.Everything])
def test_a_checkpoint_resumes_bit_for_bit_in_any_place(model, optimizer):
    resumes_exactly(make_pack(make_task(model, batch_size=100), optimizer, 5))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("width", [1, 2])
def test_an_epoch_never_waits_for_the_device(optimizer, width):
    # A meta tensor has no values, so reading one back raises.
    pack = make_pack(make_task(user_code.Everything, augment=True, batch_size=500), optimizer, width, "meta")
    admit(pack, 1)
    readings = pack.train_epoch()
    assert readings.validation.is_meta and readings.validation.shape == (width, 2)
    with pytest.raises(NotImplementedError, match="meta"):
        pack.record(readings)


def test_data_left_on_the_host_streams_to_the_device():
    pack = make_pack(make_task(), "sgd", 2, "meta")
    pack.data = digits()
    assert pack.train_epoch().validation.is_meta


@pytest.mark.parametrize(("model", "optimizer"), [(user_code.Everything, "sgd-sa"), ("mlp", "sgd-g2")])
def test_a_compiled_pack_agrees_with_an_eager_one_and_resumes_exactly(model, optimizer):
    if not strategy.has_compiler():
        pytest.skip("no C++ compiler")
    task = make_task(model, batch_size=250)
    eager, compiled = make_pack(task, optimizer, 3), make_pack(task, optimizer, 3)
    compiled.speed_up(True, pytest.fail)
    runs = admit(eager, 4), admit(compiled, 4)
    advance(eager)
    advance(compiled)
    torch.testing.assert_close(runs[0].state, runs[1].state, rtol=1e-2, atol=1e-3)
    compiled.release(runs[1])
    resumes_exactly(compiled)


def test_a_model_that_cannot_be_compiled_says_so_and_trains():
    pack, notices = make_pack(make_task(user_code.Branches), "sgd", 1), []
    pack.speed_up(True, notices.append)
    run = admit(pack, 1)
    advance(pack, 3)
    assert len(notices) == 1 and "Compilation failed" in notices[0] and run.value < 2


@pytest.mark.parametrize("width", [1, 2])
def test_bfloat16_stays_close_to_float32(width):
    values = []
    for precision in ("float32", "bfloat16"):
        pack = make_pack(make_task(user_code.Everything, precision=precision), "sgd", width)
        run = admit(pack, 1)
        advance(pack)
        values.append(run.curves["train_loss"][0])
    assert values[0] != values[1] == pytest.approx(values[0], rel=0.01)
    assert run.state["weights"].dtype == torch.float32


@pytest.mark.parametrize("width", [1, 2])
def test_a_trial_trained_in_bfloat16_records_the_loss_of_its_plain_model(width):
    pack = make_pack(make_task("cnn", precision="bfloat16"), "sgd-g2", width)
    run, model, (x, y) = admit(pack, 1), pack.task.model_spec.build().eval(), digits().valid
    advance(pack, 3)
    model.load_state_dict(pack.network.state_dict(run.best))
    loss = nn.functional.cross_entropy(model((x - digits().mean) / digits().std), y)
    assert run.value == pytest.approx(loss.item(), rel=2e-6)


def test_bfloat16_is_tried_before_it_is_chosen():
    for model, runs in ((user_code.Attends, True), (user_code.NeedsFloat32, False)):
        task = make_task(model)
        assert runs_in_bfloat16(task.model_spec, digits(), task.traits) == runs


def test_a_model_with_its_own_random_numbers_runs_alone_and_repeats_them():
    task = make_task(user_code.Noisy)
    chosen = strategy.choose(task, strategy.Work(200, 400, 1077, 4, 2), ["cpu"], 8, True)
    assert (chosen.width, chosen.compiled) == (1, False)
    pack = make_pack(task, "sgd-sa", 1)
    run = admit(pack, 1, {"learning_rates": [1e-3], "t0": 1e-9, "alpha": 0.5})
    advance(pack)
    assert run.tallies["worse"] == [0]  # with other masks in the second evaluation, half the moves would look worse
    pack.release(run)
    resumes_exactly(pack)


def test_a_lazy_model_that_needs_the_ordinary_layout_trains():
    pack = make_pack(task := make_task(user_code.Views), "sgd", 1)
    run = admit(pack, 1)
    advance(pack, 3)
    assert not task.traits.channels_last and run.value < 1.5


def test_layers_reached_through_a_lambda_train_and_a_shared_backbone_is_left_untouched():
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(64, 20), nn.Dropout(0.1))
    before = backbone[1].weight.clone()
    for model in (user_code.Closes, lambda: nn.Sequential(backbone, nn.Linear(20, 10))):
        pack = make_pack(make_task(model), "sgd", 1)
        run = admit(pack, 1)
        advance(pack)
        assert (run.state["weights"] != pack.network.initial_state(initial_seed((1,)))["weights"]).float().mean() > 0.9
    assert torch.equal(backbone[1].weight, before) and type(backbone[2]) is nn.Dropout
    shared = user_code.Closes()
    with pytest.raises(TaskError, match="never train"):
        make_task(lambda: shared)


def test_the_users_loss_drives_the_steps_and_the_value():
    pack = make_pack(make_task(loss=user_code.smoothed, precision="float64"), "sgd-sa", 2)
    run = admit(pack, 1)
    advance(pack, 3)
    model = pack.task.model_spec.build().double()
    model.load_state_dict(pack.network.state_dict(run.best))
    assert run.value == pytest.approx(user_code.smoothed(model(normalised(digits().valid.x)), digits().valid.y).item())
    assert min(run.curves["train_loss"]) > 0.86  # the entropy of the smoothed labels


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


@given(st.integers(0, 8), st.integers(0, 8), st.booleans())
def test_augmentation_is_a_padded_crop_and_a_flip(down, across, mirrored):
    images = torch.arange(2 * 3 * 5 * 7.0).view(2, 3, 5, 7)
    expected = nn.functional.pad(images, (4, 4, 4, 4))[..., down : down + 5, across : across + 7]
    crops = torch.full((2,), down + 9 * across + 81 * mirrored)
    assert torch.equal(crop_and_flip(images, crops), expected.flip(-1) if mirrored else expected)


@given(st.integers(0, 2**32 - 2), st.sampled_from([0.1, 0.5, 0.9]))
def test_dropout_masks_have_their_rate_and_are_independent(key, p):
    def mask(key):
        return KeyedDropout(p, Keys(torch.tensor(key)), False)(torch.ones(200, 200)).flatten()

    first = mask(key)
    assert first.max() == pytest.approx(1 / (1 - p)) and (first == 0).float().mean() == pytest.approx(p, abs=0.012)
    assert torch.corrcoef(torch.stack([first, mask(key + 1), first.roll(1)])).fill_diagonal_(0).abs().max() < 0.025


def test_packs_and_compilation_are_chosen_for_the_model_and_the_work(monkeypatch):
    monkeypatch.setattr(strategy, "has_compiler", lambda: True)
    monkeypatch.setattr(strategy, "total_memory", lambda _: 80 * 2**30)

    def choose(task, trials, devices=("cpu",)):
        work = strategy.Work(trials, 2 * trials, 1077, 4, 2)
        chosen = strategy.choose(replace(task, epochs=20, batch_size=32), work, list(devices), None, None)
        return chosen.width, chosen.compiled

    assert choose(make_task(), 200) == (8, True)
    assert choose(make_task(), 2) == (1, False)
    assert choose(make_task("cnn"), 200) == (1, False)
    assert choose(make_task(), 200, ["cuda:0", "cuda:1"]) == (40, False)
