"""The `torch.optim` classes, against naive transcriptions of the papers and against closed forms."""

import copy
import doctest
import io
import math
import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks.rules import accuracy_after_two_epochs
from objectives.data import load_data
from objectives.optimizers import SGDG2, SGDSA, SRK, sgd_sa
from objectives.optimizers.rule import Minibatch
from tests.requirements import missing

BUILDERS = {
    "sgd-sa": lambda p, **k: SGDSA(p, [2.0, 0.3, 0.1], t0=0.05, alpha=0.8, seed=3, **k),
    "sgd-g2": lambda p, **k: SGDG2(p, h0=0.05, beta=0.9, **k),
    "srk": lambda p, **k: SRK(p, lr=0.1, **k),
}
each = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 12), *middle, nn.Tanh(), nn.Linear(12, 3)).double()


def batches(count):
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(count, 16, 6, generator=generator, dtype=torch.float64)
    return [(x, x[:, :3].argmax(1)) for x in inputs]


def take_step(optimizer, loss_of, *extra):
    def closure():
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        return loss

    return optimizer.step(closure, *extra)


def train(model, optimizer, data):
    for x, y in data:
        take_step(optimizer, lambda x=x, y=y: cross_entropy(model(x), y))
    return flat(model)


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def loss_and_gradient(w, x, y, decay):
    w = w.clone().requires_grad_()
    a, b, c, d = w.split([72, 12, 36, 3])
    loss = cross_entropy(torch.tanh(x @ a.view(12, 6).T + b) @ c.view(3, 12).T + d, y) + decay / 2 * w @ w
    return loss.item(), torch.autograd.grad(loss, w)[0]


@pytest.mark.parametrize("decay", [0, 0.05])
def test_sgd_sa_follows_the_slides(decay):
    model, rates, temperature, outcomes = network(), [6.0, 2.0, 0.1], 1.0, set()
    w, optimizer = flat(model), SGDSA(model.parameters(), rates, t0=1.0, alpha=0.7, seed=5, weight_decay=decay)
    for number, (x, y) in enumerate(batches(60)):
        generator = random.Random(f"5/{number}")
        eta, uniform = generator.choice(rates), generator.random()
        loss, v = loss_and_gradient(w, x, y, decay)
        candidate = w - eta * v
        worsening = loss_and_gradient(candidate, x, y, decay)[0] - loss
        if accepted := uniform < math.exp(min(0, -worsening / temperature)):
            w = candidate
        outcomes.add((worsening > 0, accepted))
        train(model, optimizer, [(x, y)])
        if number % 10 == 9:
            temperature *= 0.7
            optimizer.cool()
    assert outcomes == {(False, True), (True, True), (True, False)}
    torch.testing.assert_close(flat(model), w, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize(("h", "safeguard", "decay"), [(1e-4, False, 0), (0.05, True, 0), (9.0, False, 0.05)])
def test_sgd_g2_follows_the_slides(h, safeguard, decay):
    model = network()
    w, optimizer = flat(model), SGDG2(model.parameters(), h0=h, beta=0.8, safeguard=safeguard, weight_decay=decay)
    for x, y in batches(25):
        g = loss_and_gradient(w, x, y, decay)[1]
        probed = loss_and_gradient(w - h * g, x, y, decay)[1]
        p = ((g - probed) @ g).item()
        h_opt = 1.5 * h * p / ((g - probed) @ (g - probed)).item() if p > 0 else h
        h = 0.8 * h + 0.2 * h_opt if h_opt > h else h_opt
        w = w - h * g
    torch.testing.assert_close(train(model, optimizer, batches(25)), w, rtol=1e-7, atol=1e-9)
    assert optimizer.param_groups[0]["lr"] == pytest.approx(h, rel=1e-7)


def test_srk_follows_the_slides():
    model = network()
    w = flat(model)
    for x, y in batches(25):
        g = loss_and_gradient(w, x, y, 0)[1]
        w = w - 0.15 * (g + loss_and_gradient(w - 0.3 * g, x, y, 0)[1])
    torch.testing.assert_close(train(model, SRK(model.parameters(), lr=0.3), batches(25)), w, rtol=1e-10, atol=1e-12)


@given(curvature=st.floats(0.01, 100), h0=st.floats(1e-6, 10), safeguard=st.booleans())
def test_h_opt_on_a_quadratic_is_one_and_a_half_over_its_curvature(curvature, h0, safeguard):
    w = torch.tensor([1.0, -2.0], dtype=torch.float64, requires_grad=True)
    optimizer = SGDG2([w], h0=h0, beta=0, safeguard=safeguard)
    take_step(optimizer, lambda: curvature / 2 * w @ w)
    assert optimizer.param_groups[0]["lr"] == pytest.approx(1.5 / curvature, rel=1e-6)


@pytest.mark.parametrize("loss_of", [lambda w: -w @ w, lambda w: 0 * w.sum()], ids=["concave", "flat"])
def test_h_stays_where_there_is_no_positive_curvature(loss_of):
    w = torch.ones(2, requires_grad=True)
    optimizer = SGDG2([w], h0=0.25)
    take_step(optimizer, lambda: loss_of(w))
    assert optimizer.param_groups[0]["lr"] == 0.25 and w.isfinite().all()


def test_the_safeguard_frees_an_h_that_rounds_to_nothing():
    ends = {}
    for safeguard in (True, False):
        w = torch.full((4,), 100.0, requires_grad=True)
        optimizer = SGDG2([w], h0=1e-12, safeguard=safeguard)
        for _ in range(60):
            take_step(optimizer, lambda w=w: w @ w / 2)
        ends[safeguard] = w.norm().item()
    assert ends[False] == 200 and ends[True] < 1e-3


@pytest.mark.parametrize("temperature", [1.0, 3.0, 20.0])
def test_a_worsening_is_accepted_with_the_boltzmann_frequency(temperature):
    w, moved, count = torch.ones(1, dtype=torch.float64, requires_grad=True), 0, 1500
    optimizer = SGDSA([w], [1.5], t0=temperature, alpha=0.5, seed=0)  # from 1 to −2, which worsens w² by 3
    for _ in range(count):
        w.data.fill_(1)
        take_step(optimizer, lambda: w @ w)
        moved += w.item() != 1
    expected = math.exp(-3 / temperature)
    assert moved / count == pytest.approx(expected, abs=3.5 * math.sqrt(expected * (1 - expected) / count))


@pytest.mark.parametrize(
    ("after", "temperature", "accepted"),
    [
        (math.nan, 1e30, False),
        (math.inf, 1e30, False),
        (-math.inf, 1, False),
        (2, 0, False),
        (1, 0, True),
        (0, 0, True),
    ],
)
@pytest.mark.parametrize("uniform", [0.0, 0.5])
def test_non_finite_candidates_are_rejected_and_zero_temperature_is_greedy(after, temperature, accepted, uniform):
    w = torch.tensor([0.1, -0.0])
    batch = Minibatch(torch.tensor(1.0), torch.ones(2), lambda _: torch.tensor(float(after)), None)
    move = sgd_sa.step(w, sgd_sa.start(w, [0.3], temperature, 0.5), batch, torch.tensor([0.0, uniform]))
    assert (move.weights.numpy().tobytes() != w.numpy().tobytes()) == accepted


def test_srk_has_order_two_against_the_gradient_flow():
    def error(steps):
        w = torch.ones(1, dtype=torch.float64, requires_grad=True)
        optimizer = SRK([w], lr=1 / steps)
        for _ in range(steps):
            take_step(optimizer, lambda: w.pow(4).sum() / 4)
        return abs(w.item() - 3**-0.5)  # X′ = −X³ from 1 gives 1/√(1 + 2t)

    assert math.log2(error(40) / error(80)) == pytest.approx(2, abs=0.05)


@each
def test_both_evaluations_share_a_dropout_mask_and_batchnorm_advances_once(build):
    model, masks, [(x, y)] = network(nn.BatchNorm1d(12), nn.Dropout(0.5)), [], batches(1)
    once = copy.deepcopy(model)
    once(x)
    model[2].register_forward_hook(lambda _, __, output: masks.append(output == 0))
    optimizer = build(model.parameters())
    train(model, optimizer, [(x, y)])
    assert all(torch.equal(a, b) for a, b in zip(model.buffers(), once.buffers(), strict=True))
    train(model, optimizer, [(x, y)])
    assert len(masks) == 4 and torch.equal(masks[0], masks[1]) and not torch.equal(masks[1], masks[2])


SCRIPTED = pytest.param("scripted", marks=pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="no script"))


@each
@pytest.mark.parametrize("how", ["eager", "compiled model", "compiled function", SCRIPTED, "apart"])
def test_every_buffer_advances_once_and_both_evaluations_start_from_the_same(build, how):
    def layers():
        torch.manual_seed(0)
        spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(12, 12))
        return nn.BatchNorm1d(6, affine=False).double(), network(nn.BatchNorm1d(12), *[spectral][: how != "scripted"])

    (first, model), (once_first, once), [(x, y)] = layers(), layers(), batches(1)
    once(once_first(x))
    whole = None if how == "apart" else nn.Sequential(first, model)
    forward = {
        "eager": lambda: whole,
        "compiled model": lambda: torch.compile(whole, backend="aot_eager"),
        "compiled function": lambda: torch.compile(lambda x: whole(x), backend="aot_eager"),
        "scripted": lambda: torch.jit.script(whole),
        "apart": lambda: lambda x: model(first(x)),
    }[how]()
    torch.compiler.reset()
    take_step(build(model.parameters()), lambda: cross_entropy(forward(x), y))
    torch.testing.assert_close([*first.buffers(), *model.buffers()], [*once_first.buffers(), *once.buffers()])


@each
def test_pythons_and_numpys_draws_repeat_in_the_second_evaluation(build):
    model, draws = network(), []
    model.register_forward_pre_hook(lambda *_: draws.append((random.random(), np.random.rand(), np.random.randn())))
    train(model, build(model.parameters()), batches(2))
    assert draws[0] == draws[1] != draws[2] == draws[3]


def train_a_replica(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/meet", rank=rank, world_size=2)
    halves = [(x.chunk(2)[rank], y.chunk(2)[rank]) for x, y in batches(30)]
    ends = {}
    for name, build in (BUILDERS | {"sgd-sa": lambda p: SGDSA(p, [9.0, 0.3], 0.01, seed=3 + rank)}).items():
        shared = nn.parallel.DistributedDataParallel(network())
        ends[name] = train(shared, build(shared.parameters()), halves)
    torch.save(ends, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


def test_replicas_stay_equal_and_train_as_one_process_would_on_the_whole_batch(tmp_path):
    torch.multiprocessing.spawn(train_a_replica, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for name, build in (BUILDERS | {"sgd-sa": lambda p: SGDSA(p, [9.0, 0.3], 0.01, seed=3)}).items():
        model = network()
        torch.testing.assert_close(first[name], train(model, build(model.parameters()), batches(30)))


def test_sgd_sa_shows_its_last_rate_and_refuses_a_scheduler():
    model, seen = network(), set()
    optimizer = BUILDERS["sgd-sa"](model.parameters())
    released = optimizer.state_dict()
    del released["param_groups"][0]["lr"]
    optimizer.load_state_dict(released)
    for batch in batches(20):
        train(model, optimizer, [batch])
        seen.add(optimizer.param_groups[0]["lr"])
    assert seen == {2.0, 0.3, 0.1}
    torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9).step()
    with pytest.raises(ValueError, match="scheduler"):
        train(model, optimizer, batches(1))


@each
@pytest.mark.parametrize("set_to_none", [True, False])
def test_accumulation_is_right_within_the_closure_and_refused_outside_it(build, set_to_none):
    model, whole = network(), network()
    optimizer = build(model.parameters())

    def backward(x, y):
        (loss := cross_entropy(model(x), y) / 2).backward()
        return loss

    for x, y in batches(3):
        halves = list(zip(x.chunk(2), y.chunk(2), strict=True))
        optimizer.step(lambda halves=halves: optimizer.zero_grad(set_to_none) or sum(backward(*h) for h in halves))
    torch.testing.assert_close(before := flat(model), train(whole, build(whole.parameters()), batches(3)))
    optimizer.zero_grad(set_to_none)
    backward(*halves[0])
    with pytest.raises(ValueError, match="accumulated"):
        optimizer.step(lambda: backward(*halves[1]))
    assert torch.equal(flat(model), before)


@each
def test_a_saved_optimizer_goes_on_as_if_uninterrupted(build):
    model, data, file = network(), batches(20), io.BytesIO()
    optimizer = build(model.parameters())
    train(model, optimizer, data[:10])
    getattr(optimizer, "cool", lambda: None)()
    torch.save(optimizer.state_dict(), file)
    other = copy.deepcopy(model)
    resumed = build(other.parameters())
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    assert torch.equal(train(other, resumed, data[10:]), train(model, optimizer, data[10:]))


@each
def test_frozen_and_unused_parameters_stay_put(build):
    model, unused = network(), nn.Parameter(torch.ones(2, dtype=torch.float64))
    model[0].weight.requires_grad_(False)
    before = copy.deepcopy(model)
    train(model, build([*model.parameters(), unused], weight_decay=0.1), batches(5))
    assert torch.equal(model[0].weight, before[0].weight) and unused.tolist() == [1, 1]
    assert not torch.equal(model[2].weight, before[2].weight)


@each
def test_a_closure_that_raises_leaves_the_weights_as_they_were(build):
    model, [(x, y)], factors = network(), batches(1), [1]
    before = flat(model)
    with pytest.raises(IndexError):
        take_step(build(model.parameters()), lambda: factors.pop() * cross_entropy(model(x), y))
    assert torch.equal(flat(model), before)


@each
def test_gradients_that_share_a_reused_buffer_give_the_same_steps(build, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", rank=0, world_size=1, store=torch.distributed.HashStore())
    try:
        shared = nn.parallel.DistributedDataParallel(network(), gradient_as_bucket_view=True)
        reached = train(shared, build(shared.parameters()), batches(5))
    finally:
        torch.distributed.destroy_process_group()
    model = network()
    assert torch.equal(reached, train(model, build(model.parameters()), batches(5)))


@each
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_weights_follow_the_exact_step_to_their_own_precision(build, dtype):
    model, [(x, y)] = network().to(dtype), batches(1)
    exact = copy.deepcopy(model).double()
    reached = train(model, build(model.parameters(), weight_decay=0.1), [(x.to(dtype), y)])
    expected = train(exact, build(exact.parameters(), weight_decay=0.1), [(x, y)])
    assert reached.dtype == dtype and (reached - expected).norm() < 0.2 * (expected - flat(network())).norm()


@each
def test_sparse_gradients_give_the_same_steps_as_dense_ones(build):
    ends, words = [], torch.tensor([0, 2, 2, 4])
    for sparse in (True, False):
        torch.manual_seed(0)
        model = nn.Embedding(6, 3, sparse=sparse).double()
        ends.append(train(model, build(model.parameters()), [(words, words % 3)] * 3))
    torch.testing.assert_close(*ends)


def test_loss_fn_saves_a_backward_pass_and_changes_nothing():
    model, backward = network(), []
    model[0].weight.register_hook(backward.append)
    optimizer = BUILDERS["sgd-sa"](model.parameters())
    for x, y in batches(10):
        take_step(optimizer, loss_of := lambda x=x, y=y: cross_entropy(model(x), y), loss_of)
    other = network()
    assert len(backward) == 10
    assert torch.equal(flat(model), train(other, BUILDERS["sgd-sa"](other.parameters()), batches(10)))


def test_a_bad_move_is_rejected_under_an_enclosing_autocast():
    model, [(x, y)] = network().float(), batches(1)
    before = flat(model)
    with torch.autocast("cpu", torch.bfloat16):
        after = train(model, SGDSA(model.parameters(), [1e4], t0=1e-9, alpha=0.5), [(x.float(), y.roll(1))])
    assert torch.equal(after, before)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda p: SGDSA(p, []), "at least one rate"),
        (lambda p: SGDSA(p, [0.1, -1]), "learning_rates"),
        (lambda p: SGDSA(p, [0.1], t0=0), "t0"),
        (lambda p: SGDSA(p, [0.1], alpha=1), "alpha"),
        (lambda p: SGDG2(p, h0=math.nan), "h0"),
        (lambda p: SGDG2(p, beta=1), "beta"),
        (lambda p: SRK(p, lr=math.inf), "lr"),
        (lambda p: SRK(p, weight_decay=-1), "weight_decay"),
        (lambda p: SRK([{"params": p, "lr": 0.5}], lr=0.1), "cannot differ"),
        (lambda p: SRK(p).step(), "closure"),
    ],
)
def test_bad_arguments_are_named(build, cause):
    with pytest.raises(ValueError, match=cause):
        build([torch.ones(1, requires_grad=True)])


def test_the_docstring_example_runs():
    assert doctest.testmod(sgd_sa)[:2] == (0, 6)


@each
def test_the_optimizers_train_under_lightning_as_in_a_plain_loop(build, tmp_path):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = network()

        def training_step(self, batch):
            return cross_entropy(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return build(self.parameters())

        def on_train_epoch_end(self):
            getattr(self.optimizers(use_pl_optimizer=False), "cool", lambda: None)()

    module, model = Module(), network()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", default_root_dir=tmp_path, **quiet)
    trainer.fit(module, torch.utils.data.DataLoader(batches(8), batch_size=None))
    optimizer = build(model.parameters())
    for _ in range(3):
        train(model, optimizer, batches(8))
        getattr(optimizer, "cool", lambda: None)()
    assert torch.equal(flat(module), flat(model))
    accumulating = lightning.Trainer(
        max_epochs=1, accelerator="cpu", accumulate_grad_batches=2, enable_checkpointing=False, **quiet
    )
    with pytest.raises(ValueError, match="accumulated"):
        accumulating.fit(Module(), torch.utils.data.DataLoader(batches(8), batch_size=None))


def test_sgd_g2_learns_fashion_mnist_from_pytorchs_own_initialisation():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        missing("Debian's dataset-fashion-mnist is not installed")
    assert accuracy_after_two_epochs(load_data("fashion-mnist", folder), seed=0) >= 0.8
