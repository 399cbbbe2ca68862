"""A launch trains what a hand-written loop trains."""

import itertools

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from objectives.optimizers.table import OPTIMIZERS
from study import curves
from tests import zoo
from tests.launches import USER_CODE, load, states
from tests.objectives.packs import digits

SPACES = """
[space.sgd-sa]
t0 = [0.001, 0.1]
lr_max = [0.5, 1.5]
[space.sgd-g2]
h0 = [0.001, 0.1]
[space.srk]
lr = [0.01, 0.2]
[space.sgd]
lr = [0.01, 0.2]
[space.momentum]
lr = [0.01, 0.1]
[space.adam]
lr = [0.001, 0.02]
[space.adamw]
lr = [0.001, 0.02]
[space.random-rate]
lr_max = [0.05, 0.2]
"""
FLAGS = ("--n-trials", 2, "--survey", 2, "--epochs", 2, "--batch-size", 256, "--workers", 1, "--compile", "off")
_names = itertools.count()


def test_launches_of_models_from_the_zoo_equal_a_hand_written_loop(command, sqlite_url, tmp_path):
    (tmp_path / "study.toml").write_text(SPACES)
    packed = []

    @settings(max_examples=20, suppress_health_check=list(HealthCheck))
    @given(
        st.lists(st.sampled_from(list(zoo.PIECES)), min_size=1, max_size=3),
        st.sampled_from(list(OPTIMIZERS)),
        st.sampled_from([0, 0.01]),
    )
    def check(pieces, optimizer, decay):
        name = f"net{next(_names)}"
        (tmp_path / f"{name}.py").write_text(f"from tests import zoo\ndef build(): return zoo.build({pieces})")
        task = ("--model", f"{name}.py:build", "--precision", "float64", "--weight-decay", decay)
        pack = 1 if "dropout" in pieces else 2  # a pack draws its masks in another way
        out = command(
            "launch", "--config", "study.toml", "--name", name, "--optimizer", optimizer, *task, *FLAGS, "--pack", pack
        ).out
        packed.append("packs of 2" in out)
        assert "failed" not in out
        for trial in load(sqlite_url, f"{name}-{optimizer}").trials:
            attrs = trial.user_attrs
            loop = zoo.HandLoop(
                lambda: zoo.build(pieces), digits(), optimizer, attrs["hyperparameters"], attrs["seed"], 2
            )
            found = [curves(trial)[curve] for curve in ("train_loss", "val_loss", "val_accuracy")]
            # Adam magnifies a gradient that is rounding alone, such as that of a bias before BatchNorm.
            tolerance = 1e-4 if optimizer in ("adam", "adamw") else 2e-6
            np.testing.assert_allclose(np.transpose(found), list(loop.train(256)), rtol=tolerance)

    check()
    assert any(packed) and not all(packed)


def test_the_plan_says_in_one_line_why_the_fast_path_is_not_used(command, sqlite_url):
    out = command("launch", "--model", f"{USER_CODE}:Branches", "--name", "a", *FLAGS, "--pack", 2).out
    (line,) = [line for line in out.splitlines() if "fast path" in line]
    assert "the plain trainer (the fast path is not used, since it cannot run in a pack" in line
    assert states(sqlite_url, "a-sgd-sa") == ["COMPLETE"] * 2


def test_trials_go_on_in_the_plain_trainer_when_the_fast_path_fails_later(command, sqlite_url):
    same = ("--optimizer", "adam", "--model", f"{USER_CODE}:FailsLateInAPack", "--precision", "float64", *FLAGS)
    out = command("launch", *same, "--name", "late", "--pack", 2).out
    assert "packs of 2" in out and "The trials go on with the plain trainer" in out
    command("launch", *same, "--name", "plain", "--pack", 1)
    late, plain = (load(sqlite_url, f"{name}-adam").trials for name in ("late", "plain"))
    assert [trial.value for trial in late] == pytest.approx([trial.value for trial in plain], rel=1e-6)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("frozen=True", "other trainable parameters"),
        ("detached=True", "other trainable parameters"),
        ("width=20", "other trainable parameters"),
        ("activation=torch.tanh", "now gives other results"),
    ],
)
def test_a_relaunch_is_refused_when_a_zero_head_hides_a_change(command, tmp_path, change, cause):
    for folder, arguments in (("a", ""), ("b", change)):
        (tmp_path / folder).mkdir()
        code = f"import torch\nfrom tests.user_code import ZeroHead\ndef build(): return ZeroHead({arguments})"
        (tmp_path / folder / "net.py").write_text(code)
    command("launch", "--model", "a/net.py:build", "--optimizer", "sgd", *FLAGS)
    assert cause in command("launch", "--model", "b/net.py:build", "--optimizer", "sgd", *FLAGS, status=2).err


def test_ids_that_the_head_knows_keep_their_meaning_in_the_loss_and_the_export(command, sqlite_url, tmp_path):
    task = ("--model", f"{USER_CODE}:knows_its_ids", "--dataset", f"{USER_CODE}:some_ids", "--name", "a")
    command("launch", *task, "--optimizer", "sgd", *FLAGS, "--batch-size", 4, "--pack", 2)
    command("export")
    from tests.user_code import knows_its_ids, some_ids

    model, (x, y) = knows_its_ids(), some_ids()["val"].tensors
    model.load_state_dict(safetensors.torch.load_file(tmp_path / "export/sgd/weights.safetensors"))
    study = load(sqlite_url, "a-sgd")
    best = study.best_trial.user_attrs
    assert best["val_loss"] == pytest.approx(torch.nn.functional.cross_entropy(model(x), y).item(), rel=1e-5)
    assert best["val_accuracy"] == 1 and None not in curves(study.best_trial)["train_loss"]
    assert study.user_attrs["inputs"]["class_names"] == [str(id_) for id_ in range(50)]
