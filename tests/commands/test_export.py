import csv
import json
import runpy
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from torch.nn.functional import cross_entropy

from objectives.optimizers.table import OPTIMIZERS
from study import curves as curves_of
from study.exporting.snippet import optimizer_code
from tests import user_code, zoo
from tests.launches import ROOT, USER_CODE, load
from tests.objectives.packs import SETTINGS, digits
from tests.searches import make_record


def test_an_export_holds_the_trials_the_weights_and_optimizers_that_run(command, url, tmp_path):
    (tmp_path / "study.toml").write_text('[space.sgd-sa.rates]\n"=1+1" = [0.1]\n"@é, b" = [0.2, 0.3]')
    task = ("--model", f"{USER_CODE}:Everything", "--epochs", 3, "--batch-size", 256, "--weight-decay", 1e-4)
    command(
        "launch",
        "--storage",
        url,
        "--config",
        "study.toml",
        "--name",
        "a",
        "--optimizer",
        ",".join(OPTIMIZERS),
        "--n-trials",
        2,
        *task,
    )
    command("export", "--storage", url, "--out", "out")
    for optimizer in OPTIMIZERS:
        folder, study = tmp_path / "out" / optimizer, load(url, f"a-{optimizer}")
        trials, curves = (
            list(csv.DictReader((folder / f"{n}.csv").read_text().splitlines())) for n in ("trials", "curves")
        )
        assert [float(row["value"]) for row in trials] == [trial.value for trial in study.trials]
        assert [float(row["val_loss"]) for row in curves[:3]] == curves_of(study.trials[0])["val_loss"]
        if optimizer == "sgd-sa":
            assert {row["rates"] for row in trials} == {"'=1+1", "'@é, b"}
        about, model = json.loads((folder / "settings.json").read_text()), user_code.Everything(10, 1).eval()
        model.load_state_dict(safetensors.torch.load_file(folder / "weights.safetensors"))
        x = (digits().valid.x - about["inputs"]["mean"][0]) / about["inputs"]["std"][0]
        assert cross_entropy(model(x), digits().valid.y).item() == pytest.approx(
            study.best_trial.user_attrs["val_loss"], rel=1e-5
        )

        code = runpy.run_path(folder / "optimizer.py")
        assert code["BEST"] == about["best"]["hyperparameters"] == study.best_trial.user_attrs["hyperparameters"]

    command("export", "--storage", url, "--out", "out")
    (tmp_path / "mine/adam").mkdir(parents=True)
    (tmp_path / "mine/adam/optimizer.py").write_text("precious")
    assert "not from a-adam" in command("export", "--storage", url, "--out", "mine", status=2).err


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_exported_optimizer_trains_as_the_rule_does(optimizer):
    def build():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 8), torch.nn.Tanh(), torch.nn.Linear(8, 10))

    # One rate and a cold start, so that the optimizer's own draws decide nothing.
    settings = SETTINGS[optimizer] | {"weight_decay": 0.01} | dict.fromkeys(OPTIMIZERS[optimizer].switches, True)
    settings |= {"learning_rates": [0.2]} if "learning_rates" in settings else {}
    settings |= {"t0": 1e-20} if "t0" in settings else {}
    record = make_record(optimizer=optimizer, epochs=4, batch_size=256).model_copy(update={"training_examples": 1077})
    exec(optimizer_code(record, {"best": settings}), code := {})
    by_hand, exported = (zoo.HandLoop(build, digits(), optimizer, settings, (1,), 4) for _ in range(2))
    built, end_epoch = code["build"](exported.model.parameters(), **code["BEST"])

    def step(x, y, *_):
        def closure():
            built.zero_grad()
            (loss := cross_entropy(exported.model(exported.inputs(x)), y)).backward()
            return loss

        return built.step(closure).item()

    exported.step = step
    for found, wanted in zip(exported.train(256), by_hand.train(256), strict=True):
        end_epoch()
        assert found == pytest.approx(wanted, rel=1e-7)
    assert built.param_groups[0].get("temperature", 0) == pytest.approx(by_hand.settings.get("t0", 0), rel=1e-9, abs=0)


def test_the_api_works_from_a_script_with_no_guard_and_no_file(tmp_path):
    # Code given with -c, like a notebook's, cannot be imported again by a worker.
    script = """
import torch, study

class Net(torch.nn.Linear):
    def __init__(self, num_classes):
        super().__init__(5, num_classes)

def data():
    y = torch.arange(200) % 3
    return torch.utils.data.TensorDataset(torch.randn(200, 5) + 6 * torch.eye(5)[y], y)

studies = study.tune(model=Net, dataset=data, loss=torch.nn.MultiMarginLoss(), n_trials=4, epochs=3)
assert {name: len(s.trials) for name, s in studies.items()} == {"sgd-sa": 4, "sgd-g2": 4}
assert studies["sgd-sa"].best_trial.user_attrs["val_accuracy"] > 0.9
try:
    study.tune(dataset="nowhere")
except ValueError as error:
    print("refused:", error)
"""
    program = f"import sys; sys.path.append({str(ROOT)!r})\n{script}"
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "data-Net-sgd-sa: 4 trials" in result.stdout and "refused: --dataset nowhere" in result.stdout, result
