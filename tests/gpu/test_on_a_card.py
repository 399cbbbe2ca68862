"""The code that only a GPU can run."""

import pytest
import torch

from objectives.optimizers.table import OPTIMIZERS
from objectives.training.setup import Listener
from tests import user_code
from tests.launches import USER_CODE, leftovers, states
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
    flags = ("--model", f"{USER_CODE}:Hungry", "--name", "a", "--n-trials", 8, "--epochs", 1, "--compile", "off")
    # The launcher's trial run is on the host, and with too few examples to ask for the memory.
    hunger = {"HUNGER": str(torch.cuda.get_device_properties(0).total_memory // 7)}
    output = start(sqlite_url, *flags, "--device", "cuda:0", "--pack", 8, environment=hunger).finish()
    assert "packs shrink to 4" in output and states(sqlite_url, "a-sgd-sa") == ["COMPLETE"] * 8
