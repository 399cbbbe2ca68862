"""optuna-dashboard, with our figures in order, our indices in its importance chart, and the live report."""

import socket
import threading
from collections.abc import Callable
from typing import Any
from wsgiref.types import WSGIApplication

import bottle
import optuna
import optuna_dashboard
import waitress
from optuna.storages import RDBStorage
from optuna.trial import TrialState
from waitress import wasyncore

from study.analysis import TooFewTrialsError, sensitivity
from study.config.errors import InputError
from study.views.cards import OURS
from study.views.guard import guarded, is_loopback
from study.views.style import plain

REPORT_LINK = (
    '<a href="/report" target="_blank" style="position:fixed;right:24px;bottom:20px;z-index:2000;padding:10px 18px;'
    "border-radius:20px;background:#1565c0;color:#fff;font:500 15px Roboto,Helvetica,Arial,sans-serif;"
    'text-decoration:none;box-shadow:0 2px 6px #0006">Full report</a>'
)


def _importances(study: optuna.Study) -> list[dict[str, Any]]:
    try:
        total = sensitivity(study).total
    except TooFewTrialsError:
        return []
    kinds = {name: kind for trial in study.get_trials(deepcopy=False) for name, kind in trial.distributions.items()}
    return [
        {"name": plain(name), "importance": index.value, "distribution": type(kinds[name]).__name__}
        for name, index in total.items()
    ]


def build_app(storage: RDBStorage, report: Callable[[], str]) -> WSGIApplication:
    app: Any = optuna_dashboard.wsgi(storage)
    # One analysis at a time, so that reloading a page cannot take the cores from training.
    analysing = threading.Lock()
    known: dict[int, tuple[object, list[dict[str, Any]]]] = {}

    def replacing(example: str) -> Callable[[Callable[..., Any]], None]:
        """Put a view in place of the stock one that serves `example`, which becomes its first argument."""
        route = app.match({"PATH_INFO": example, "REQUEST_METHOD": "GET"})[0]
        return lambda view: app.get(route.rule)(lambda **arguments: view(route.callback, **arguments))

    @app.hook("before_request")
    def assume_no_compression() -> None:
        # The stock static routes fail without this header.
        bottle.request.environ.setdefault("HTTP_ACCEPT_ENCODING", "identity")

    @replacing("/dashboard")
    def page_with_link(stock: Callable[[], Any]) -> Any:
        # A browser's copy may be the plain dashboard's, from the same port.
        for header in ("HTTP_IF_NONE_MATCH", "HTTP_IF_MODIFIED_SINCE", "HTTP_RANGE"):
            bottle.request.environ.pop(header, None)
        page = stock()
        if bottle.request.method == "HEAD":
            return page
        with page.body as file:
            html = file.read().decode()
        bottle.response.set_header("Content-Security-Policy", page.headers["Content-Security-Policy"])
        return html.replace("</body>", f"{REPORT_LINK}</body>")

    @replacing("/api/studies/0")
    def figures_in_order(stock: Callable[..., Any], study_id: int) -> Any:
        detail = stock(study_id=study_id)
        if isinstance(detail, dict) and "plotly_graph_objects" in detail:
            detail["plotly_graph_objects"].sort(key=lambda figure: (not figure["id"].startswith(OURS), figure["id"]))
        return detail

    @replacing("/api/studies/0/param_importances")
    def total_indices(stock: Callable[..., Any], study_id: int) -> Any:
        try:
            study = optuna.load_study(study_name=storage.get_study_name_from_id(study_id), storage=storage)
        except KeyError:
            return stock(study_id=study_id)
        if len(study.directions) > 1:
            return stock(study_id=study_id)
        finished = study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.PRUNED))
        # Not a count, because SQLite gives a deleted study's id to the next one.
        version = [trial.datetime_complete for trial in finished]
        with analysing:
            if study_id not in known or known[study_id][0] != version:
                known[study_id] = version, _importances(study)
            return {"param_importances": [known[study_id][1]]}

    @app.get("/report")
    def live_report() -> str:
        bottle.response.set_header("Cache-Control", "no-store")
        try:
            with analysing:
                return report()
        except InputError as error:
            bottle.response.status, bottle.response.content_type = 409, "text/plain; charset=utf-8"
            return str(error)

    return app


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(f"Cannot listen on {host} port {port}: {reason}. Choose another --host or --port.") from error


def serve(
    storage: RDBStorage, report: Callable[[], str], *, host: str, port: int, writable: bool, password: str | None
) -> None:
    """Serve until interrupted. Port 0 takes any free port."""
    if not password and not is_loopback(host):
        raise InputError(
            f"Other machines could reach the dashboard on {host!r}. "
            "Set a password in STUDY_DASHBOARD_PASSWORD, or use --host 127.0.0.1."
        )
    app = guarded(build_app(storage, report), writable=writable, password=password)
    channels: dict[int, Any] = {}
    with _listen(host, port) as listener:
        server = waitress.create_server(app, map=channels, sockets=[listener], threads=8)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Dashboard: {url}/ ({'writable' if writable else 'read-only'})\nFull report: {url}/report", flush=True)
        try:
            # waitress's own run() swallows the interrupt, and with it the exit status.
            wasyncore.loop(timeout=1, map=channels, use_poll=True)
        finally:
            server.task_dispatcher.shutdown(timeout=1)
            wasyncore.close_all(channels)
