"""docker-compose.yml, as far as it can be tried without a Docker engine."""

import base64
import json
import os
import shlex
import shutil
import subprocess
from urllib.request import Request, urlopen

import pytest
import yaml

from tests.launches import ROOT, states
from tests.postgres import Postgres, find_binaries, free_port
from tests.requirements import missing

SECRETS = {"POSTGRES_PASSWORD": "p@ss %{word}", "STUDY_DASHBOARD_PASSWORD": "other"}


def compose(*files, **environment):
    programs = [command for command in (["docker", "compose"], ["docker-compose"]) if shutil.which(command[0])]
    working = [c for c in programs if subprocess.run([*c, "version"], capture_output=True).returncode == 0]
    if not working:
        missing("Docker Compose was not found")
    words = [word for file in ("docker-compose.yml", *files) for word in ("-f", file)]
    environment = {"PATH": os.environ["PATH"], "HOME": os.environ.get("HOME", "/")} | environment
    return subprocess.run([*working[0], *words, "config"], cwd=ROOT, env=environment, capture_output=True, text=True)


def services(*files, **environment):
    result = compose(*files, **SECRETS, **environment)
    assert result.returncode == 0, result.stderr
    return yaml.safe_load(result.stdout)["services"]


def test_compose_has_no_password_of_its_own_and_publishes_only_the_dashboard_on_loopback():
    assert "choose a password" in compose().stderr
    found = services("deploy/compose.gpu.yml")
    assert [name for name, service in found.items() if "ports" in service] == ["dashboard"]
    assert "127.0.0.1" in str(found["dashboard"]["ports"]) and "nvidia" in str(found["worker"]["deploy"])


def test_the_services_commands_work_against_a_real_postgres(start):
    if not find_binaries():
        missing("PostgreSQL's initdb was not found")
    found, port = services(STUDY_ARGS="--n-trials 6 --epochs 1"), free_port()
    db = found["db"]["environment"]
    with Postgres(db["POSTGRES_USER"], db["POSTGRES_PASSWORD"]) as server:
        url = server.new_database(db["POSTGRES_DB"])
        program, *check = found["db"]["healthcheck"]["test"][1:]
        subprocess.run([find_binaries() / program, *check, "--port", str(server.port)], check=True)

        def up(name, *more):
            command, environment = found[name]["command"], dict(found[name]["environment"])
            _, _, module, *words = shlex.split(command) if isinstance(command, str) else command
            storage = environment.pop("STUDY_STORAGE").replace("db:5432", f"127.0.0.1:{server.port}")
            return start(storage, *words, *more, module=module, environment=environment)

        dashboard = up("dashboard", "--host", "127.0.0.1", "--port", port)
        for worker in [up("worker"), up("worker")]:
            worker.finish()
        assert states(url, "digits-mlp-sgd-sa") == states(url, "digits-mlp-sgd-g2") == ["COMPLETE"] * 6
        dashboard.until(lambda: f":{port}" in dashboard.output)
        address, login = f"http://127.0.0.1:{port}/api/studies", base64.b64encode(b"anyone:other").decode()
        with pytest.raises(OSError, match="401"):
            urlopen(address)
        with urlopen(Request(address, headers={"Authorization": f"Basic {login}"})) as reply:
            assert len(json.load(reply)["study_summaries"]) == 2
