import base64
import io
import json
import socket
from wsgiref.util import setup_testing_defaults

import optuna
import pytest

from study.analysis import analyse, sensitivity
from study.config.errors import InputError
from study.views.cards import publish, save_figures
from study.views.guard import guarded
from study.views.server import build_app, serve
from study.views.style import figure
from tests.analysis.studies import random_study


@pytest.fixture
def storage(tmp_path):
    return optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/study.db")


def client(storage, writable=False, password=None):
    app = guarded(build_app(storage, lambda: "the report"), writable=writable, password=password)

    def request(path, method="GET", host="localhost:8080", **headers):
        environ = {"PATH_INFO": path, "REQUEST_METHOD": method, "HTTP_HOST": host, "wsgi.input": io.BytesIO()}
        environ |= {f"HTTP_{name.upper()}": value for name, value in headers.items()}
        setup_testing_defaults(environ)
        statuses = []
        body = b"".join(app(environ, lambda status, *rest: statuses.append(int(status[:3]))))
        return statuses[0], body.decode()

    return request


def basic(password):
    return "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()


def test_it_shows_our_indices_our_order_and_the_report(storage):
    def objective(trial):
        return trial.suggest_float("x", 0, 2) + trial.suggest_int("n", 0, 1)

    study = random_study(objective, 3, storage=storage)
    get = client(storage)
    assert json.loads(get("/api/studies/1/param_importances")[1]) == {"param_importances": [[]]}

    study.optimize(objective, 17)
    save_figures(study, {"comparison": figure("", "", [])})
    publish(study, analyse(study))
    (chart,) = json.loads(get("/api/studies/1/param_importances")[1])["param_importances"]
    assert {bar["name"]: bar["importance"] for bar in chart} == {
        name: index.value for name, index in sensitivity(study).total.items()
    }
    *ours, last = [card["id"] for card in json.loads(get("/api/studies/1")[1])["plotly_graph_objects"]]
    assert (ours[0], ours, last) == ("sensitivity-0-findings", sorted(ours), "comparison")
    assert 'href="/report"' in get("/dashboard/studies/1")[1]
    assert get("/report") == (200, "the report")
    assert get("/api/studies/9/param_importances")[0] == get("/api/studies/9")[0] == 404


def test_only_a_writable_dashboard_deletes_and_only_for_its_own_pages(storage):
    optuna.create_study(storage=storage)
    assert client(storage)("/api/studies/1", "DELETE")[0] == 403
    request = client(storage, writable=True)
    assert request("/api/studies/1", "DELETE", origin="http://elsewhere.test")[0] == 403
    assert len(storage.get_all_studies()) == 1
    assert request("/api/studies/1", "DELETE", origin="http://localhost:8080")[0] == 204
    assert storage.get_all_studies() == []


def test_without_a_password_only_local_names_are_answered(storage):
    get = client(storage)
    for host in ("localhost", "127.0.0.1:80", "[::1]:8080"):
        assert get("/api/studies", host=host)[0] == 200
    for host in ("elsewhere.test", "localhost.elsewhere.test", "127.0.0.1.elsewhere.test", "", "[", "a@localhost"):
        assert get("/api/studies", host=host)[0] == 403


def test_a_password_guards_everything_but_the_health_check(storage):
    get = client(storage, password="pä:ss")
    for authorization in ("", basic("wrong"), basic(""), "Basic é!"):
        assert get("/report", authorization=authorization)[0] == 401
    assert get("/report", host="lab.test", authorization=basic("pä:ss"))[0] == 200
    assert get("/api/meta")[0] == 200


@pytest.mark.parametrize("password", [None, ""])
def test_another_address_needs_a_password(storage, password, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *args, **kwargs: pytest.fail("it tried to listen"))
    with pytest.raises(InputError, match="STUDY_DASHBOARD_PASSWORD"):
        serve(storage, str, host="0.0.0.0", port=0, writable=False, password=password)


def test_a_port_in_use_is_named(storage):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match=r"in use.*--port"):
        serve(storage, str, host="127.0.0.1", port=taken.getsockname()[1], writable=False, password=None)
