import importlib
import os
import signal
from dataclasses import dataclass

import hypothesis
import pytest

from tests.launches import Launch
from tests.postgres import Postgres, find_binaries
from tests.requirements import missing

hypothesis.settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    import torch

    torch.set_num_threads(1)  # commands that run within the tests' process fork it
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STUDY_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("STUDY_STORAGE", raising=False)
        yield


@pytest.fixture(scope="session")
def postgres():
    if not find_binaries():
        missing("PostgreSQL's initdb was not found")
    with Postgres() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/study.db"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, sqlite_url):
    return sqlite_url if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    """Runs a command in an empty folder, within this process, which spares it the import of torch."""
    monkeypatch.chdir(tmp_path)

    def run(name, *words, status=0):
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as leaving:
            importlib.import_module(f"study.{name}").main(list(map(str, words)))
        signal.signal(signal.SIGTERM, handler)
        outcome = Outcome(leaving.value.code, *capfd.readouterr())
        assert outcome.status == status, outcome
        return outcome

    return run


@pytest.fixture
def start(tmp_path):
    """Starts `python -m study.launch` as a process, and ends whatever is left of it afterwards."""
    started = []

    def launch(url, *words, **options):
        started.append(Launch(url, words, tmp_path / f"launch{len(started)}.log", **options))
        return started[-1]

    yield launch
    for each in started:
        if each.family():
            os.killpg(each.process.pid, signal.SIGKILL)
        each.process.wait()
