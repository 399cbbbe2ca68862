import base64
import io
import json
import socket
from wsgiref.util import setup_testing_defaults

import optuna
import plotly.graph_objects as go
import pytest
from optuna_dashboard import save_plotly_graph_object

from study.analysis import sensitivity
from study.config.errors import InputError
from study.views.app import build_app
from study.views.guard import guarded
from study.views.server import serve
from tests.analysis.studies import random_study


@pytest.fixture
def storage(tmp_path):
    return optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/study.db")


def client(storage, writable=False, password=None, name=None):
    app = guarded(build_app(storage, lambda: "the report", name, writable), writable=writable, password=password)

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


def test_it_shows_our_indices_our_order_and_the_report(storage, monkeypatch):
    monkeypatch.setattr("study.views.live.REST", 0)

    def objective(trial):
        return trial.suggest_float("x", 0, 2) + trial.suggest_int("n", 0, 1)

    study = random_study(objective, 3, storage=storage)
    get = client(storage)
    assert json.loads(get("/api/studies/1/param_importances")[1]) == {"param_importances": [[]]}

    study.optimize(objective, 17)
    save_plotly_graph_object(study, go.Figure(), graph_object_id="comparison")
    (chart,) = json.loads(get("/api/studies/1/param_importances")[1])["param_importances"]
    assert {bar["name"]: bar["importance"] for bar in chart} == {
        name: index.value for name, index in sensitivity(study).total.items()
    }
    *ours, last = [card["id"] for card in json.loads(get("/api/studies/1")[1])["plotly_graph_objects"]]
    assert (ours[0], ours, last) == ("sensitivity-0-findings", sorted(ours), "comparison")
    assert get("/report") == (200, "the report")
    assert get("/api/studies/9/param_importances")[0] == get("/api/studies/9")[0] == 404


def test_only_a_writable_dashboard_deletes_and_only_for_its_own_pages(storage):
    optuna.create_study(storage=storage)
    assert client(storage)("/api/studies/1", "DELETE")[0] == 403
    request = client(storage, writable=True)
    assert request("/api/studies/1", "DELETE", origin="http://elsewhere.test")[0] == 403
    assert len(storage.get_all_studies()) == 1
    assert request("/api/studies/1", "DELETE", origin="http://localhost:8080") == (200, "{}")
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
        serve(None, host="0.0.0.0", port=0, writable=False, password=password)


def test_a_port_in_use_is_named(storage):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match=r"in use.*--port"):
        serve(None, host="127.0.0.1", port=taken.getsockname()[1], writable=False, password=None)


def test_under_a_name_no_other_study_is_listed_served_or_changed(storage):
    for name in ("mine", "other"):
        optuna.create_study(storage=storage, study_name=name).ask()
    request = client(storage, writable=True, name="mine")
    assert [one["study_name"] for one in json.loads(request("/api/studies")[1])["study_summaries"]] == ["mine"]
    assert request("/api/studies/1")[0] == 200
    for path, method in (
        ("/api/studies/2", "GET"),
        ("/csv/2", "GET"),
        ("/api/studies/2", "DELETE"),
        ("/api/trials/2/tell", "POST"),
    ):
        assert request(path, method)[0] == 404
