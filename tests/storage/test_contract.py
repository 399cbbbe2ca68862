"""Stock Optuna reads back just what its own calls would have written."""

import time
from datetime import datetime, timedelta

import optuna
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from objectives.spaces import NamedSets, Range, Space
from storage import blobs, leases, schema, studies, tables, trials
from storage.database import Database
from storage.errors import BadStorage, Damaged, StorageError
from storage.trial_queue import Results, TrialQueue
from storage.trials import Ending
from storage.urls import parse_url, shown
from study.records.trials import CLAIM, TrialRecord
from tests.launches import leftovers, load, states
from tests.searches import make_search

SPACE = Space({"t0": Range(1e-3, 1), "n": Range(1, 9, integer=True), "rates": NamedSets({"a": [1], "b'; --": [2]})})


@pytest.fixture
def database(url):
    schema.create(database := Database(parse_url(url)))
    yield database
    database.close()


@pytest.fixture
def study(database):
    with database.writing() as connection:
        return studies.create(connection, "ours", True, {"definition": {}})


def new_queue(database, study, seconds=60):
    return TrialQueue(database, study, leases.Worker.this_process("cpu", [study.uid]), seconds, CLAIM)


def search(n_trials=4):
    return make_search(SPACE, n_trials, survey=n_trials, seed=0, optimizer="random-rate")


def ended(**values):
    numbers = {int(key[1:]): value for key, value in values.items()}
    endings = {number: Ending("COMPLETE", value, TrialRecord()) for number, value in numbers.items()}
    return Results({}, endings, {number: str(value).encode() for number, value in numbers.items()})


def test_bulk_writes_equal_optunas_own(url, database, study):
    queue, source = new_queue(database, study), search()
    new = queue.exchange(Results(), (), 4, source).new
    queue.exchange(Results({0: {1: 0.9}, 3: {1: 0.7}}), {0, 1, 2, 3}, 0, source)
    curves = {0: {1: 0.9, 2: 0.5}, 1: {1: 2.0}, 2: {}, 3: {1: 0.7}}
    endings = {
        0: Ending("COMPLETE", 0.5, TrialRecord(é=[1, None])),
        1: Ending("PRUNED", 2.0, TrialRecord()),
        2: Ending("FAIL", None, TrialRecord()),
    }
    queue.exchange(Results(curves, endings), {3}, 0, source)

    ours, stock = load(url, "ours"), optuna.create_study(storage=database.for_optuna(), study_name="stock")
    for claimed, stored in zip(new, ours.trials, strict=True):
        stock.sampler = optuna.samplers.PartialFixedSampler(stored.params, optuna.samplers.RandomSampler())
        trial, ending = stock.ask(), endings.get(claimed.number)
        assert trial.suggest_float("t0", 1e-3, 1, log=True) == claimed.record.hyperparameters["t0"]
        assert trial.suggest_int("n", 1, 9, log=True) == claimed.record.hyperparameters["n"]
        rates = SPACE.tuned["rates"].sets[trial.suggest_categorical("rates", ["a", "b'; --"])]
        assert rates == claimed.record.learning_rates
        for key, value in (claimed.record.attributes() | (ending.record.attributes() if ending else {})).items():
            trial.set_user_attr(key, value)
        for epoch, value in curves[claimed.number].items():
            trial.report(value, epoch)
        if ending:
            stock.tell(trial, 0.5 if ending.state == "COMPLETE" else None, optuna.trial.TrialState[ending.state])

    for mine, theirs in zip(ours.trials, stock.trials, strict=True):
        assert abs(mine.datetime_start - datetime.now()) < timedelta(minutes=5)
        assert (mine.datetime_complete is None) == (theirs.datetime_complete is None)
        for field in ("number", "state", "values", "params", "distributions", "user_attrs", "intermediate_values"):
            assert getattr(mine, field) == getattr(theirs, field)
    assert ours.directions == stock.directions and ours.best_trial.number == 0


def test_the_migrations_build_the_tables_that_we_use(database):
    with database.reading() as connection:
        options = {"include_name": lambda name, kind, _: kind != "table" or name in tables.ours.tables}
        assert compare_metadata(MigrationContext.configure(connection, opts=options), tables.ours) == []


def test_a_database_from_a_newer_release_is_refused(database):
    with database.writing() as connection:
        connection.exec_driver_sql(f"UPDATE {schema.VERSION_TABLE} SET version_num = '{schema.VERSION + 1}'")
    for use in (schema.exists, schema.create):
        with pytest.raises(BadStorage, match="newer release"):
            use(database)


def test_an_exchange_may_be_repeated_after_its_reply_is_lost(url, database, study):
    queue, source = new_queue(database, study), search(3)
    first = queue.exchange(Results(), (), 2, source).new
    assert [t.params for t in queue.exchange(Results(), (), 2, source).adopted] == [t.params for t in first]
    replies = [queue.exchange(ended(n0=1.0), {1}, 1, source) for _ in range(2)]
    assert [trial.number for trial in replies[0].new + replies[1].adopted] == [2, 2]
    assert states(url, "ours") == ["COMPLETE", "RUNNING", "RUNNING"]


def test_a_worker_that_lost_its_lease_writes_nothing(url, database, study):
    sleeper, other, source = new_queue(database, study, seconds=-1), new_queue(database, study), search(2)
    sleeper.exchange(Results(), (), 2, source)
    sleeper.save_checkpoint(0, b"early")
    assert len(other.exchange(Results(), (), 2, source).adopted) == 2
    sleeper.save_checkpoint(0, b"late")
    assert other.load_checkpoint(0) == b"early"
    assert sleeper.exchange(ended(n0=0.1), {1}, 1, source).lost == {1}
    other.exchange(ended(n0=0.7, n1=0.8), (), 0, source)
    assert [trial.value for trial in load(url, "ours").trials] == [0.7, 0.8] and not leftovers(url)


def test_after_an_outage_nobody_is_declared_lost_for_one_lease(database, study):
    new_queue(database, study, seconds=-1).exchange(Results(), (), 1, search(1))
    database.last_outage = time.monotonic()
    assert not new_queue(database, study).has_work(search(1))
    database.last_outage -= 61
    assert new_queue(database, study).has_work(search(1))


def test_only_the_best_trials_weights_are_kept(database, study):
    queue, source = new_queue(database, study), search()
    queue.exchange(Results(), (), 4, source)
    for results in (ended(n3=0.5), ended(n0=0.4, n1=0.3), ended(n2=0.6)):
        queue.exchange(results, (), 0, source)
    with database.reading() as connection:
        assert connection.execute(sa.select(tables.blobs.c.number, tables.blobs.c.content)).all() == [(1, b"0.3")]


def test_a_blob_of_many_parts_comes_back_whole_or_not_at_all(database, study):
    content = bytes(range(251)) * 40_000
    with database.writing() as connection:
        blobs.write(connection, study, blobs.CHECKPOINT, 0, content)
        assert blobs.read(connection, study, blobs.CHECKPOINT, 0) == content
        connection.execute(sa.delete(tables.blobs).where(tables.blobs.c.part == 1))
        with pytest.raises(Damaged):
            blobs.read(connection, study, blobs.CHECKPOINT, 0)


def test_a_study_deleted_and_created_again_inherits_nothing(url, database, study):
    old, source = new_queue(database, study), search()
    old.exchange(Results(), (), 1, source)
    old.save_checkpoint(0, b"stale")
    optuna.delete_study(study_name="ours", storage=database.for_optuna())
    with database.writing() as connection:
        if database.is_sqlite:  # as if written during the deletion, which PostgreSQL's foreign keys would not allow
            trials.create(connection, study, late := source.propose([], 1))
            trials.describe(connection, late)
        studies.tidy(connection, [])
        again = studies.create(connection, "ours", True, {"definition": {}})
    with pytest.raises(StorageError, match="was deleted"):
        old.exchange(ended(n0=0.1), (), 1, source)
    assert not leftovers(url) and new_queue(database, again).load_checkpoint(0) is None and not states(url, "ours")


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://me:hunter@2@host/db",
        "postgresql://me:hunter2@host:port/db",
        "postgresql:/me:hunter2@host/db",
        "mysql://me:hunter2@host/db",
        "postgresql://me@127.0.0.1:5432/db?password=top@hunter2",
        "postgresql://127.0.0.1:5432/db?password=top@hunter2",
        "study.db",
        "sqlite://study.db",
        "sqlite:///:memory:",
    ],
)
def test_a_bad_url_is_refused_without_being_echoed(text):
    with pytest.raises(BadStorage) as refusal:
        parse_url(text)
    assert "hunter" not in str(refusal.value)


def test_a_password_is_decoded_and_never_shown():
    url = parse_url("postgres://me:a%40b%25%7Bc@host/db?sslmode=require&password=hunter2")
    assert url.password == "a@b%{c" and shown(url) == "postgresql://me:***@host/db?sslmode=require"


def test_a_trial_that_stock_ask_has_taken_is_not_adopted(url, database, study):
    queue, source = new_queue(database, study), search(2)
    queue.exchange(Results(), (), 1, source)
    queue.hand_back()
    assert load(url, "ours").ask().number == 0
    claims = queue.exchange(Results(), (), 1, source)
    assert not claims.adopted and [trial.number for trial in claims.new] == [1]


def test_stock_ask_cannot_take_a_trial_that_is_adopted_while_it_looks(url, database, study):
    queue, source, stock = new_queue(database, study), search(1), load(url, "ours")
    queue.exchange(Results(), (), 1, source)
    queue.hand_back()
    adopted = []

    @sa.event.listens_for(stock._storage._backend.engine, "before_cursor_execute")
    def adopt_first(connection, cursor, statement, *_):
        locking = "UPDATE trials SET state" if database.is_sqlite else "FOR UPDATE"
        if locking in statement and not adopted:
            adopted.extend(queue.exchange(Results(), (), 1, source).adopted)

    assert stock.ask().number == 1 and [trial.number for trial in adopted] == [0]


def test_a_suspect_runs_alone_and_outlives_one_more_death(url, database, study):
    source = search(3)
    claims = [new_queue(database, study, seconds=-1).exchange(Results(), (), 2, source) for _ in range(5)]
    assert [[trial.number for trial in claim.adopted] for claim in claims] == [[], [0, 1], [0], [0], [1]]
    assert not any(claim.new for claim in claims[1:]) and states(url, "ours") == ["FAIL", "RUNNING"]
