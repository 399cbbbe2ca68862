"""The code that only a GPU can run."""

import pytest
import torch

from objectives.optimizers.table import OPTIMIZERS
from objectives.training.packed.rehearsal import Rehearsal
from objectives.training.setup import Listener
from tests import user_code
from tests.gpu.models import HUNGRY, MODELS, unplanned
from tests.launches import leftovers, load, states
from tests.objectives.packs import admit, advance, make_task, make_trainer, resumes_exactly

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.device_count(), reason="no GPU")]


def trained(task, optimizer, width, compiled=None, stacked=True):
    pack = make_trainer(task, optimizer, width, "cuda", stacked=stacked)
    if compiled is not None:
        pack.speed_up(compiled, Listener(pytest.fail))
    *_, run = (admit(pack, seed) for seed in range(width, 0, -1))
    advance(pack, 2)
    return run.state.tensors


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_graph_and_a_pack_agree_with_one_eager_trial(optimizer):
    task = make_task(user_code.Everything, precision="float64", augment=True, batch_size=350)
    alone = trained(task, optimizer, 1)
    for width, stacked in ((1, False), (4, True), (4, False)):
        torch.testing.assert_close(trained(task, optimizer, width, False, stacked), alone, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(("optimizer", "stacked"), [("sgd-sa", False), ("sgd-g2", True)])
def test_a_compiled_graph_agrees_with_eager(optimizer, stacked):
    task = make_task(precision="float64", batch_size=350)
    torch.testing.assert_close(
        trained(task, optimizer, 4, True, stacked), trained(task, optimizer, 4), rtol=1e-5, atol=1e-7
    )


@pytest.mark.parametrize("stacked", [True, False])
@pytest.mark.parametrize("model", ["mlp", "cnn"])
@pytest.mark.parametrize(("precision", "compiled"), [("float32", False), ("bfloat16", False), ("bfloat16", True)])
def test_a_checkpoint_resumes_exactly(model, precision, compiled, stacked, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)  # as in a worker
    pack = make_trainer(make_task(model, precision=precision), "sgd-sa", 4, "cuda", stacked=stacked)
    pack.speed_up(compiled, Listener(pytest.fail))
    resumes_exactly(pack)


def test_a_step_that_cannot_be_captured_says_so_and_trains():
    pack, notices = make_trainer(make_task(user_code.Waits), "sgd", 2, "cuda"), []
    pack.speed_up(False, Listener(notices.append))
    run = admit(pack, 1)
    advance(pack, 3)
    torch.cuda.empty_cache()
    assert len(notices) == 1 and "capture failed" in notices[0] and run.value < 2


def test_several_workers_share_one_card(start, sqlite_url):
    output = start(sqlite_url, "--device", "cuda:0", "--workers", 3, "--n-trials", 30, "--compile", "off").finish()
    assert "failed" not in output and len(states(sqlite_url, "digits-mlp-sgd-g2")) == 30 and not leftovers(sqlite_url)


def test_out_of_memory_shrinks_the_pack(start, sqlite_url):
    # The launcher's trial run is on the host, and with too few examples to ask for the memory.
    hunger = {"HUNGER": str(torch.cuda.get_device_properties(0).total_memory // 7)}
    output = start(sqlite_url, *HUNGRY, "--device", "cuda:0", "--pack", 8, environment=hunger).finish()
    assert "packs shrink to 4" in output and states(sqlite_url, "a-sgd-sa") == ["COMPLETE"] * 8


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("model", MODELS)
def test_a_launch_runs_as_planned_and_learns(start, sqlite_url, model, precision):
    flags = ("--name", "a", "--n-trials", 6, "--epochs", 6, "--device", "cuda:0", "--precision", precision)
    assert not unplanned(start(sqlite_url, *MODELS[model], *flags).finish())
    for study in (load(sqlite_url, f"a-{name}") for name in ("sgd-sa", "sgd-g2")):
        assert study.best_value < 0.7 * study.user_attrs["definition"]["guess"]


@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_a_compiled_study_repeats_on_a_machine_that_compiles_it_afresh(start, sqlite_url, tmp_path, model):
    flags = (*MODELS[model], "--optimizer", "sgd-g2", "--n-trials", 3, "--epochs", 3, "--pack", 1, "--compile", "on")
    caches = {name: {"STUDY_CACHE": str(tmp_path / name)} for name in "ab"}
    for launch in [start(sqlite_url, *flags, "--name", name, environment=caches[name]) for name in caches]:
        assert not unplanned(launch.finish())
    first, second = ([trial.intermediate_values for trial in load(sqlite_url, f"{n}-sgd-g2").trials] for n in caches)
    assert first == second


def test_a_graph_that_computes_something_else_is_found_out():
    for model, found in ((user_code.Plain, None), (user_code.ChangesInAGraph, "weights")):
        pack = make_trainer(make_task(model, precision="bfloat16"), "sgd-g2", 2, "cuda", stacked=False)
        pack.speed_up(False, Listener(pytest.fail))
        assert Rehearsal(pack.setup).disagreement(pack) == (found and f"it gives other {found} than a plain loop")
