"""The GPU path on the mock driver. Every loss is nonsense there, so these look at what runs, and at what is said."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.gpu import mock, models
from tests.gpu.models import HUNGRY, MODELS, unplanned
from tests.launches import ROOT, load, states
from tests.requirements import missing

slow = pytest.mark.slow
SHORT = ("--name", "a", "--optimizer", "sgd-sa", "--epochs", 2, "--batch-size", 128, "--pruner", "none")


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    if not (mock.RUNTIME_HEADERS.exists() and shutil.which("g++")):
        missing("the mock needs g++ and torch's build for CUDA 13")
    return {"MOCK_GPUS": "1"} | mock.environment(tmp_path_factory.mktemp("mock"))


@pytest.fixture
def launch(start, sqlite_url, driver):
    def run(*words, status=0, **machine):
        environment = driver | {name: str(value) for name, value in machine.items()}
        return start(sqlite_url, *words, environment=environment).finish(status, timeout=280)

    return run


def whole(model, cards, precision, *flags):
    quick = (model, cards, precision, flags) in (("readme", 4, "bfloat16", ()), ("lstm", 1, "float32", ()))
    name = "-".join(map(str, (model, cards, precision, *flags)))
    return pytest.param(model, cards, precision, flags, id=name, marks=() if quick else slow)


@pytest.mark.parametrize(
    ("model", "cards", "precision", "flags"),
    [
        *(
            whole(model, cards, precision)
            for model in MODELS
            for cards in (1, 4)
            for precision in ("float32", "bfloat16")
        ),
        *(whole(model, 1, "bfloat16", "--compile=on") for model in ("mlp", "cnn", "readme", "transformer", "lstm")),
        *(whole(model, 1, "bfloat16", "--pack=1", "--compile=off") for model in ("readme", "transformer", "lstm")),
        whole("cnn", 4, "float32", "--pack=1", "--compile=off"),
    ],
)
def test_a_launch_runs_as_planned_and_each_worker_opens_one_card(launch, sqlite_url, model, cards, precision, flags):
    words = (*SHORT, *MODELS[model], "--n-trials", 3 * cards, "--precision", precision, *flags)
    output = launch(*words, MOCK_GPUS=cards, MOCK_LOG=1)
    assert not unplanned(output) and states(sqlite_url, "a-sgd-sa") == ["COMPLETE"] * 3 * cards
    assert ("the plain trainer" in output) == ("--pack=1" in flags)
    opened = re.findall(r"process (\d+) opens card (\d)", output)
    assert len(dict(opened)) == len(opened) and sorted(card for _, card in opened) == list("0123"[:cards])


@slow
def test_a_streamed_dataset_and_an_average_run_on_a_card(launch, sqlite_url):
    words = (*SHORT, "--n-trials", 2, "--model", "cnn", "--batch-size", 32, "--average", "--optimizer", "adamw")
    assert not unplanned(launch(*words, "--name", "packed"))
    output = launch(*words, "--dataset", f"{models.__file__}:Jittered")
    assert "DataLoader" in output and not unplanned(output) and states(sqlite_url, "a-adamw") == ["COMPLETE"] * 2


def test_an_epoch_neither_waits_for_the_device_nor_copies_from_pageable_memory(driver):
    subprocess.run([sys.executable, "-m", "tests.gpu.waits"], env=os.environ | driver, cwd=ROOT, check=True)


@slow
def test_compiled_code_is_kept_in_the_cache(launch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    words = (*SHORT, "--n-trials", 2, "--compile", "on", "--pack", 1)
    places = {"STUDY_CACHE": tmp_path / "cache", "TMPDIR": scratch}
    first = launch(*words, **places)
    assert not list(scratch.rglob("*.cubin")) and list((tmp_path / "cache").rglob("*.cubin"))
    (step,) = (tmp_path / "cache/steps").glob("*.pt2")
    made = step.stat().st_mtime_ns
    shutil.rmtree(scratch)
    scratch.mkdir()
    assert not unplanned(first + launch(*words, "--name", "b", **places)) and step.stat().st_mtime_ns == made


@pytest.mark.slow
def test_the_timed_choice_is_stored_and_binds_another_machine(launch, sqlite_url, tmp_path):
    launch(*SHORT, "--n-trials", 5, "--timeout", 600, STUDY_CACHE=tmp_path / "first")
    study = load(sqlite_url, "a-sgd-sa")
    assert list(study.user_attrs["packings"]) == ["Mock GPU 90, up to 5"]
    study.set_user_attr("packings", {"Mock GPU 90, up to 7": {"width": 3, "stacked": False}})
    assert "packs of 3 on separate streams" in launch(*SHORT, "--n-trials", 7, STUDY_CACHE=tmp_path / "second")
    assert not list((tmp_path / "second").glob("timings/*"))


@pytest.mark.parametrize(
    "machine", [{"MOCK_MB": 5600}, pytest.param({"MOCK_TAKEN_MB": 81000 - 5600}, marks=slow)], ids=["small", "shared"]
)
def test_a_pack_that_does_not_fit_is_halved_no_further_than_it_must_be(launch, sqlite_url, machine):
    output = launch(*HUNGRY, "--optimizer", "sgd-sa", "--pack", 8, HUNGER=2**30, **machine)
    assert re.findall(r"packs shrink to (\d)", output) == ["4"] and states(sqlite_url, "a-sgd-sa") == ["COMPLETE"] * 8


@slow
def test_the_width_is_chosen_within_the_memory_that_others_leave(launch):
    output = launch(
        *SHORT, "--model", "vgg16", "--n-trials", 40, "--epochs", 1, "--batch-size", 512, MOCK_TAKEN_MB=74000
    )
    assert not unplanned(output) and re.search("on Mock GPU 90: (one trial at a time|packs of 2)", output)


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"MOCK_DRIVER": 12040}, ("driver", "CUDA 13", "--device cpu")),
        ({"MOCK_GPUS": 2, "MOCK_CC": "90,70"}, ("cuda:1 (Mock GPU 70)", "7.0", "CUDA 12.6", "CUDA_VISIBLE_DEVICES")),
    ],
    ids=["an old driver", "a V100 beside an H100"],
)
def test_a_card_that_cannot_be_used_is_refused_before_any_study_exists(launch, tmp_path, machine, words):
    (line,) = launch(status=2, **machine).splitlines()
    assert all(word in line for word in words) and not (tmp_path / "study.db").exists()


@slow
def test_a_t4_gets_float32_and_cannot_join_a_bfloat16_study(launch):
    words, mixed = (*SHORT, "--model", "cnn", "--n-trials", 2), {"MOCK_GPUS": 2, "MOCK_CC": "90,75"}
    assert "bfloat16" in launch(*words) and "float32" in launch(*words, "--name", "b", **mixed)
    assert "trains in bfloat16, which cuda:1 (Mock GPU 75) lacks" in launch(*words, status=2, **mixed)


@slow
def test_each_worker_gives_an_objective_its_own_card(launch, sqlite_url):
    launch(
        "--objective", f"{ROOT}/tests/own_objectives.py:names_its_card", "--name", "a", "--n-trials", 24, MOCK_GPUS=2
    )
    assert {trial.user_attrs["card"] for trial in load(sqlite_url, "a").trials} == {0, 1}
