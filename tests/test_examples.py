"""Each example, at a tiny size, through every command. Its weights give the recorded value in a fresh process."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.launches import ROOT, load
from tests.objectives.packs import digits

EXAMPLES = ROOT / "examples"
FEW = ("--seeds", 2, "--top", 1, "--selection-seeds", 1, "--no-untuned")
LOAD = """
import json, sys, torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from objectives.data import load_data
torch.set_grad_enabled(False)
with safe_open(sys.argv[1], "pt") as file:
    inputs = {key: json.loads(value) for key, value in file.metadata().items()}
def loaded(model):
    model.load_state_dict(load_file(sys.argv[1]))
    return model.eval()
"""


@pytest.fixture
def whole_job(command, sqlite_url):
    """Returns the best value that sgd-g2 recorded, and the one that the script finds."""

    def run(example, name, script, *flags, rival="sgd"):
        flags = ("--config", EXAMPLES / f"{example}.toml", "--epochs", 2, *flags)
        outcome = command("launch", *flags, "--optimizer", "sgd-g2", "--n-trials", 2)
        assert "failed" not in outcome.out and "Warning" not in outcome.err
        verdict = command("compare", *flags, "--optimizer", f"sgd-g2,{rival}", "--n-trials", 2, *FEW).out
        assert f"sgd-g2 against {rival}" in verdict and "failed" not in verdict
        command("report")
        command("export")
        weights = Path("export/sgd-g2/weights.safetensors").absolute()
        found = subprocess.check_output([sys.executable, "-c", LOAD + script, weights, Path.cwd()], cwd=ROOT)
        return load(sqlite_url, f"{name}-sgd-g2").best_value, float(found)

    return run


def needs_download(repository):
    # In a process of its own: the commands fork this one, and downloads leave threads behind.
    script = "import sys, huggingface_hub as h; h.snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:])"
    patterns = ("model.safetensors", "*.json", "vocab.txt")
    if (done := subprocess.run([sys.executable, "-c", script, repository, *patterns], capture_output=True)).returncode:
        pytest.skip(f"{repository} cannot be downloaded: {done.stderr.decode().splitlines()[-1][:200]}")


@pytest.mark.slow
def test_a_pretrained_resnet_is_fine_tuned_under_randaugment(whole_job):
    needs_download("timm/resnet18.a1_in1k")
    x, y = digits().train
    for number in np.flatnonzero(y < 2)[:60]:
        (folder := Path(f"photos/{y[number]}")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(15 * x[number, 0].numpy()).save(folder / f"{number}.png")
    script = """
import timm
x, y = load_data(sys.argv[2] + "/photos", image_size=32).valid
expected = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
mean, std = (255 * torch.tensor(values).view(3, 1, 1) for values in expected)
assert inputs["mean"] == mean.flatten().tolist()
print(cross_entropy(loaded(timm.create_model("resnet18", num_classes=2))((x - mean) / std), y).item())
"""
    flags = ("--dataset", "photos", "--image-size", 32, "--batch-size", 12)
    recorded, found = whole_job("fine_tune_images", "images", script, *flags, rival="adamw")
    assert found == pytest.approx(recorded, rel=1e-4)


@pytest.mark.slow
def test_a_pretrained_encoder_is_fine_tuned_with_attention_masks(whole_job):
    needs_download("sentence-transformers/all-MiniLM-L6-v2")
    script = """
from examples.fine_tune_text import Texts, classifier
x, y = (valid := load_data(Texts).valid).take(range(valid.size))
assert not x["attention_mask"].all()
print(cross_entropy(loaded(classifier(4))(**x).logits, y).item())
"""
    recorded, found = whole_job("fine_tune_text", "text", script, "--epochs", 1, rival="adamw")
    assert found == pytest.approx(recorded, rel=1e-4)


def test_a_language_model_has_its_dropout_and_its_batch_size_tuned(whole_job, command, sqlite_url):
    Path("short.py").write_text("from examples.characters import text\ndef short(): return text(9000)")
    script = """
from examples.characters import Characters, text
x, y = text(9000)[1].tensors
print(cross_entropy(loaded(Characters(**inputs["model_arguments"]))(x).transpose(1, 2), y).item())
"""
    flags = ("--dataset", "short.py:short", "--width", 16)
    recorded, found = whole_job(
        "characters", "characters", script.replace("Characters(**", "Characters(width=16, **"), *flags
    )
    best, code = load(sqlite_url, "characters-sgd-g2").best_params, runpy.run_path("export/sgd-g2/optimizer.py")
    assert found == pytest.approx(recorded, rel=1e-5)
    assert code["BEST_TASK"] == {name: best[name] for name in ("model.dropout", "batch_size")}
    code_flags = ("--dataset", "short.py:short", "--model", f"{EXAMPLES}/characters.py:Characters")
    command("compare", *code_flags, "--optimizer", "sgd-g2,adam", *FEW)
    assert load(sqlite_url, "characters-adam").best_params.keys() >= {"model.dropout", "batch_size"}
    out = command(
        "launch",
        "--config",
        EXAMPLES / "characters.toml",
        *flags,
        "--epochs",
        2,
        "--optimizer",
        "sgd-g2",
        "--n-trials",
        24,
    ).out
    assert "model.dropout=" in out.partition("Recommended")[2].splitlines()[0]


def test_a_table_is_regressed_and_judged_by_the_users_metric(whole_job, command):
    subprocess.run([sys.executable, EXAMPLES / "regression.py", "diabetes.csv"], check=True)
    assert "--task regression" in command("launch", "--dataset", "diabetes.csv", "--target", "target", status=2).err
    script = """
from sklearn.metrics import r2_score
from objectives.models.mlp import mlp
x, y = load_data(sys.argv[2] + "/diabetes.csv", task="regression", target="target", own_loss=True).valid
outputs = loaded(mlp((10,), 1))(((x - torch.tensor(inputs["mean"])) / torch.tensor(inputs["std"])).float())
print(r2_score(y, outputs * inputs["target_std"][0] + inputs["target_mean"][0]))
"""
    recorded, found = whole_job("regression", "diabetes", script, "--dataset", "diabetes.csv")
    assert found == pytest.approx(recorded, abs=1e-5)
    out = command("retrain", "--metric", f"{EXAMPLES}/regression.py:r2", "--seeds", 2).out
    assert "Test r2" in out and "accuracy" not in out
    assert json.loads(Path("retrained/sgd-g2/results.json").read_text())["test"].keys() == {"r2", "loss"}
