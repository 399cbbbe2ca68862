"""PostgreSQL that stalls, resets connections, or sits behind PgBouncer."""

import signal
import time

import pytest

from tests.launches import USER_CODE, leftovers, load, states
from tests.postgres import free_port, pgbouncer
from tests.proxy import Proxy

FLAGS = ("--name", "a", "--epochs", 2, "--batch-size", 256, "--compile", "off")
SLOW = (*FLAGS, "--optimizer", "sgd", "--model", f"{USER_CODE}:Slow", "--workers", 1, "--pack", 1, "--pruner", "none")
FEW = ("--optimizer", "sgd-sa,sgd", "--seeds", 2, "--top", 1, "--selection-seeds", 1, "--no-untuned")
PAUSED = {"PAUSE": "0.05"}


@pytest.fixture
def proxy(postgres):
    with Proxy(postgres.port) as proxy:
        yield proxy


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["timeout", "signal"])
def test_a_stalled_server_holds_up_neither_the_deadline_nor_a_signal(start, postgres, proxy, ending):
    direct = postgres.new_database()
    launch = start(proxy.url(direct), *SLOW, "--timeout", 20 if ending == "timeout" else 600, environment=PAUSED)
    launch.until(lambda: "Study" in launch.output and "COMPLETE" in states(direct, "a-sgd"))
    proxy.stalled = True
    if ending == "signal":
        time.sleep(2)
        launch.process.send_signal(signal.SIGINT)
    assert "run the same command" in launch.finish(0 if ending == "timeout" else 130, timeout=60)
    assert not launch.family()


@pytest.mark.slow
def test_a_stall_is_named_and_outlived(start, postgres, proxy):
    direct = postgres.new_database()
    launch = start(proxy.url(direct), *SLOW, "--n-trials", 8, environment=PAUSED)
    launch.until(lambda: "Study" in launch.output and "COMPLETE" in states(direct, "a-sgd"))
    proxy.stalled = True
    launch.until(lambda: "is unavailable" in launch.output)
    proxy.stalled = False
    launch.finish()
    assert states(direct, "a-sgd") == ["COMPLETE"] * 8 and not leftovers(direct)


@pytest.mark.slow
def test_a_server_that_is_down_at_the_start_holds_up_neither(start):
    url = f"postgresql://me@127.0.0.1:{free_port()}/none"
    timed, interrupted = start(url, *SLOW, "--timeout", 12), start(url, *SLOW)
    interrupted.until(lambda: "Trying again" in interrupted.output)
    interrupted.process.send_signal(signal.SIGINT)
    assert "error" not in interrupted.finish(130, timeout=30) and "Out of time" in timed.finish(timeout=60)


@pytest.mark.slow
def test_a_comparison_and_its_figures_survive_resets(start, postgres, proxy):
    direct, proxy.reset_share = postgres.new_database(), 0.01
    flags = (*FLAGS, *FEW, "--dataset", "digits", "--n-trials", 12, "--workers", 2)
    output = start(proxy.url(direct), *flags, module="study.compare").finish()
    assert "sgd-sa against sgd" in output and "could not be saved" not in output and proxy.resets > 10
    study = load(direct, "a-sgd")
    keys = " ".join(study._storage.get_study_system_attrs(study._study_id))
    assert "sensitivity-1-indices" in keys and "comparison-1" in keys


def test_pgbouncer_in_transaction_mode(command, postgres):
    direct = postgres.new_database()
    with pgbouncer(postgres) as port:
        url = direct.replace(f":{postgres.port}/", f":{port}/")
        launch = command("launch", "--storage", url, *FLAGS, "--optimizer", "sgd-sa", "--n-trials", 24, "--workers", 4)
        assert "Recommended" in launch.out and not launch.err
        assert "sgd-sa against sgd" in command("compare", "--storage", url, *FEW).out
    assert len(states(direct, "a-sgd-sa")) == len(states(direct, "a-sgd")) == 24 and not leftovers(direct)
