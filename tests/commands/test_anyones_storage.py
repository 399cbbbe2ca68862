"""The commands that only read take any Optuna study, and write nothing to it."""

import csv
import json
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from storage import schema
from tests.views.servers import listening


def two_objectives(trial):
    x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("value", 0, 1)
    return x + 0.05 * y, y + 0.05 * x


@pytest.mark.parametrize("kind", ["journal", "sqlite"])
def test_each_objective_is_analysed_by_itself(command, tmp_path, kind):
    path = tmp_path / "theirs"
    given = str(path) if kind == "journal" else f"sqlite:///{path}"
    storage = JournalStorage(JournalFileBackend(given)) if kind == "journal" else given
    options = {"directions": ["minimize", "maximize"], "sampler": optuna.samplers.RandomSampler(0)}
    theirs = optuna.create_study(study_name="../both", storage=storage, **options)
    theirs.set_metric_names(["cost", "gain"])
    theirs.optimize(two_objectives, 30)
    before = path.read_bytes()

    cost, gain = json.loads(command("status", "--storage", given, "--json").out)["studies"]
    assert cost["best"]["value"] == min(trial.values[0] for trial in theirs.trials)
    assert gain["best"]["value"] == max(trial.values[1] for trial in theirs.trials)
    command("report", "--storage", given)
    assert all(f"{name} has the largest effect" in Path("report.html").read_text() for name in ("x", "value"))
    command("export", "--storage", given)
    tables = [
        list(csv.DictReader(file.read_text().splitlines())) for file in sorted(Path("export").glob("*/sensitivity.csv"))
    ]
    assert [table[0]["parameter"] for table in tables] == ["x", "value"]
    assert "params_value" in next(Path("export").glob("*/trials.csv")).read_text()
    chart = f"api/studies/{theirs._study_id}/param_importances"
    with listening("-m", "study.dashboard", "--storage", given) as address, urlopen(f"{address}/{chart}") as reply:
        assert [bars[0]["name"] for bars in json.load(reply)["param_importances"]] == ["x", "value"]
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["status", "report", "export", "dashboard", "launch"])
def test_an_old_schema_points_to_optunas_upgrade(command, sqlite_url, name):
    assert optuna.storages.RDBStorage(sqlite_url).get_head_version() == schema.OPTUNAS_VERSION
    with closing(sqlite3.connect("study.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'v2.4.0.a'")
    assert "optuna storage upgrade" in command(name, status=2).err


@pytest.mark.parametrize("content", [b"a,b\n1,2\n3,4\n", b'{"a": 1}\n', b"\xff\xfe\n\n", b"SQLite format 3\x00", b""])
def test_a_file_that_is_no_journal_is_named(command, content):
    Path("trials.log").write_bytes(content)
    assert "trials.log" in command("status", "--storage", "trials.log", status=2).err
