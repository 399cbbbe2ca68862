import re
import subprocess
import sys

import pytest

from objectives.spaces import NamedSets, Range
from storage.urls import masked
from study.__main__ import COMMANDS
from study.cli.flags import parse
from study.config.errors import InputError
from tests.launches import ROOT

CLEAN = """n_trials = 30
optimizer = ["sgd-sa", "sgd-g2"]
epochs = 3
[space.sgd-sa]
t0 = [0.01, 10]
alpha = 0.8
rates = { small = [0.1, 0.05], "grand é" = [1.0] }
[space.sgd-g2]
beta = { low = 0.5, high = 0.99 }
weight_decay = { low = 0, high = 0.01, log = false }
"""


@pytest.fixture
def read(tmp_path):
    def read(text, *flags):
        (tmp_path / "study.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return parse("launch", "", ("epochs", "timeout"), ["--config", str(tmp_path / "study.toml"), *flags])

    return read


def test_a_file_gives_ranges_fixed_values_and_named_sets_and_flags_override_it(read):
    settings = read(CLEAN, "--epochs", "5")
    annealing, adaptive = settings.space_of("sgd-sa"), settings.space_of("sgd-g2")
    assert (settings.n_trials, settings.epochs, annealing.fixed) == (30, 5, {"alpha": 0.8})
    assert annealing.tuned == {"t0": Range(0.01, 10), "rates": NamedSets({"small": [0.1, 0.05], "grand é": [1.0]})}
    assert adaptive.tuned["one_minus_beta"] == Range(0.01, 0.5) and adaptive.tuned["weight_decay"] == Range(
        0, 0.01, False
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("n_trials = 30", 'n-trials = "30"').replace("t0", "T0"),
        CLEAN.replace('["sgd-sa", "sgd-g2"]', '"SGD-SA, sgd-g2"'),
    ],
)
def test_a_file_as_people_save_it_means_the_same(read, text):
    def meaning(settings):
        return settings.n_trials, [settings.space_of(optimizer) for optimizer in settings.optimizer]

    assert meaning(read(text)) == meaning(read(CLEAN))


def test_paths_in_a_file_are_relative_to_it(read, tmp_path):
    settings = read('dataset = "my photos"\nmodel = "net.py:build"\nloss = "package.module:loss"')
    assert (settings.dataset, settings.model) == (f"{tmp_path}/my photos", f"{tmp_path}/net.py:build")
    assert settings.loss == "package.module:loss" and settings.study_name == "my photos-net.build"
    for listed in ('"sgd, own.py:Lion"', '["sgd", "own.py:Lion"]'):
        assert read(f"optimizer = {listed}").entry_of("lion").source == f"{tmp_path}/own.py:Lion"


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("1.5m", 90), ("2h", 7200), ("1:30:05", 5405)])
def test_a_time_limit_has_the_usual_forms(read, text, seconds):
    assert read("", "--timeout", text).timeout == seconds


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n_trails = 5", "n_trails is not a setting; did you mean n_trials"),
        ("epochs = true", "epochs cannot be true"),
        ("epochs = 2.5", "epochs should be a valid integer"),
        ("epochs = 10001", "epochs .* 10000"),
        ("workers = 513", "workers .* 512"),
        ("n_trials = 100001", "n_trials .* 100000"),
        ("timeout = nan", "timeout should be a finite"),
        ("model = 3", "model must be a name"),
        ("weight_decay = -1", "weight_decay must be at least 0"),
        ("optimizer = 'torch.optim:RMSprop'\nweight_decay = -1", "weight_decay must be at least 0"),
        ("optimizer = ['one:Lion', 'other:Lion']", "two optimizers would be named lion"),
        ("n_trials = 5\nn-trials = 6", "twice"),
        ("epochs = 1\n epochs: 3", "line 2"),
        ("epochs = 1".encode("utf-16"), "UTF-8"),
        ("#" * 1_000_001, "too large"),
        ("[space]\nt0 = 1", "space.t0 must be a table"),
        ("[space.sgd_sa]", "did you mean sgd-sa"),
        ("[space.sgd-sa]\nalpa = 0.5", "did you mean alpha"),
        ("[space.sgd-sa]\nalpha = [0.5, 1]", r"space.sgd-sa.alpha.high must be between 0 and 1"),
        ("[space.sgd-sa]\nt0 = [2, 1]", r"space.sgd-sa.t0: low \(2\) is above high"),
        ("[space.sgd-sa]\nt0 = [0, 1]", "space.sgd-sa.t0.low must be above 0"),
        ("[space.sgd-sa]\nt0 = nan", "space.sgd-sa.t0 must be a finite"),
        ("[space.sgd-sa]\nt0 = { low = 1, hihg = 2 }", "did you mean high"),
        ("[space.sgd-sa]\nrates = []", "space.sgd-sa.rates must be a list of 1 to 64"),
        ("[space.sgd-sa]\nrates = { a = [0.1], b = [] }", "space.sgd-sa.rates.b"),
        ("[space.sgd-sa]\nrates = [0.1]\nlr_max = 1", "lr_max cannot be given too"),
        ("[space.sgd-sa]\nrates = [0.1]\nlr-max = 1", "lr-max cannot be given too"),
        ("[space.sgd-sa]\nn_rates = [2, 65]", "n_rates.high must be a whole number from 1 to 64"),
        ("[space.sgd-g2]\nbeta = [0.9, 0.5]", r"beta: low \(0.9\) is above"),
        ("[space.adam]\nweight_decay = [0, 1]", "weight_decay: a log range cannot touch 0"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_names_its_key(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_help_and_the_commands_that_train_nothing_never_import_torch():
    program = f"""
import contextlib, importlib, sys
for name in {COMMANDS}:
    with contextlib.suppress(SystemExit):
        importlib.import_module("study." + name).main(["--help"])
import study.cli.overview
assert "optuna" not in sys.modules
import study.views.full_report, study.views.server, study.exporting.folder
assert "torch" not in sys.modules
"""
    shown = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout
    assert shown.count("--storage") == 2 * len(COMMANDS)


@pytest.mark.parametrize(
    "words",
    [
        ["--storage", "postgresql://me:s3cret@127.0.0.1:1/db", "status"],
        ["status", "--config", "postgresql://me:s3cret@127.0.0.1:1/db"],
        ["status", "--storage", "postgresql://me@127.0.0.1:1/db?Password=s3cret"],
        ["launch", "--epochs", "postgresql://me:s3cret@127.0.0.1:1/db"],
    ],
)
def test_a_password_in_the_wrong_place_is_not_printed(words):
    done = subprocess.run([sys.executable, "-m", "study", *words], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode and "error" in done.stderr and "s3cret" not in done.stdout + done.stderr


@pytest.mark.parametrize("url", ["postgresql://me:s3 cret@host/db", "mysql://me@host/db?a=1&passwd=s3cret"])
def test_a_password_is_masked_in_its_other_forms(url):
    assert re.sub("s3 ?cret", "***", url) == masked(url)
