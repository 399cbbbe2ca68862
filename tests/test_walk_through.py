"""The README and the manual, followed as a new user would: from a wheel, outside the checkout, at a smaller size."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image

from tests.launches import ROOT, Launch, load, states
from tests.objectives.packs import digits
from tests.postgres import free_port

SMALL = {
    "launch": ["--n-trials", "12", "--survey", "12", "--epochs", "2", "--compile", "off"],
    "compare": ["--optimizer", "sgd-sa,sgd", "--seeds", "2", "--top", "1", "--selection-seeds", "1"],
    "retrain": ["--optimizer", "sgd-sa", "--epochs", "3", "--seeds", "2"],
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def commands(page):
    """The page's own commands, as (name, flags)."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    matches = (re.match(r"(?:python -m study\.|sgd-study )(\w+)(.*)", line) for line in dict.fromkeys(lines))
    return [(match[1], shlex.split(match[2], comments=True)) for match in matches if match]


def write_files(folder, *pages):
    """A block whose first line is a comment with a file's name is that file."""
    for block in (block for page in pages for language in ("python", "toml") for block in blocks(page, language)):
        if name := re.match(r"# (\w+\.\w+)\n", block):
            (folder / name[1]).write_text(block)
    x, y = digits().train
    for number in np.flatnonzero(y < 3)[:90]:
        (path := folder / "photos" / f"chiffre n°{y[number]}").mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(15 * x[number, 0].numpy()).resize((12 + number % 3, 12))
        image.convert(("L", "RGB", "RGBA")[number % 3]).save(path / f"scan {number}.PNG")
    (folder / "photos/.DS_Store").touch()


@pytest.fixture
def installed(tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    for package in ("objectives", "storage", "study"):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    pip, offline = [sys.executable, "-m", "pip", "--quiet"], ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "-w", tmp_path, source], check=True)
    subprocess.run([*pip, "install", *offline, "--target", target, *tmp_path.glob("*.whl")], check=True)
    return target


@pytest.mark.slow
def test_own_model_and_images_from_launch_to_the_winner(installed, tmp_path):
    (home := tmp_path / "home").mkdir()
    write_files(home, "README.md")
    url, environment = f"sqlite:///{home}/study.db", {"PYTHONPATH": str(installed)}

    def run(*words):
        done = subprocess.run(words, cwd=home, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == 0 and "Traceback" not in done.stderr, done
        return done.stdout

    assert str(installed) in run(sys.executable, "-c", "import study; print(study.__file__)")
    steps = {name: [name, *flags, *SMALL.get(name, [])] for name, flags in commands("README.md") if "photos" in flags}
    steps["launch"] += ["--epochs", "12"]
    first = Launch(url, steps["launch"], home / "first.log", environment, module="study")
    first.until(lambda: "Study    photos-sgd-g2" in first.output and "COMPLETE" in states(url, "photos-sgd-sa"))
    os.killpg(first.process.pid, signal.SIGINT)
    first.finish(130)
    script = installed / "bin/sgd-study"
    assert "left to run" in run(script, *steps["launch"])
    for found in (states(url, "photos-sgd-sa"), states(url, "photos-sgd-g2")):
        assert len(found) == 12 and set(found) <= {"COMPLETE", "PRUNED"}
    assert "sgd-sa against sgd" in run(script, *steps["compare"])

    dashboard = Launch(
        url, ["dashboard", "--port", port := free_port()], home / "board.log", environment, module="study"
    )
    try:
        dashboard.until(lambda: f":{port}" in dashboard.output)
        with urlopen(f"http://127.0.0.1:{port}/report") as reply:
            assert "photos: verdict" in reply.read().decode()
    finally:
        dashboard.process.terminate()
        dashboard.process.wait()

    run(script, *steps["export"])
    validate = """
from objectives.data import load_data
x, y = load_data("photos").valid
print(torch.nn.functional.cross_entropy(model((x - mean) / std), y).item())
"""
    predicted, loss = run(sys.executable, "-c", blocks("docs/own-models.md", "python")[-1] + validate).splitlines()
    assert predicted.startswith("chiffre n°")
    assert float(loss) == pytest.approx(
        load(url, "photos-sgd-sa").best_trial.user_attrs["val_loss"], rel=1e-3, abs=1e-6
    )
    assert json.loads((home / "photo-winners/sgd-sa/settings.json").read_text())["recommended"]["hyperparameters"]


def test_the_manuals_commands_run(command, tmp_path):
    pages = [
        "README.md",
        *(f"docs/{page}.md" for page in ("configuration", "own-models", "comparing", "many-machines", "optuna")),
    ]
    write_files(tmp_path, *pages)
    # The walk-through above has the commands on the photos, and serves the dashboard.
    steps = [
        (name, flags)
        for page in pages
        for name, flags in commands(page)
        if name != "dashboard" and flags[:2] != ["--name", "photos"]
    ]
    assert len(steps) == 17
    for name, flags in steps:
        command(name, *flags, *([] if "--objective" in flags else SMALL.get(name, [])))

    for i in range(5):
        Image.new("L", (12, 12), i).save(tmp_path / f"photos/chiffre n°0/new {i}.png")
    changed = next(flags for _, flags in steps if "smooth" in flags)
    assert "the data is not the photos" in command("launch", *changed, *SMALL["launch"], status=2).err


def test_the_manuals_python_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in [
        *blocks("docs/optimizers.md", "python"),
        *blocks("docs/optuna.md", "python"),
        blocks("docs/own-models.md", "python")[1],
    ]:
        exec(block, {"__name__": "__main__"})
    assert len(states(f"sqlite:///{tmp_path}/study.db", "digits-linear-sgd-g2")) == 8
