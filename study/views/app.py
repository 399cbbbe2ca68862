"""optuna-dashboard's application, with the answer first, current figures in order, our indices, and the report."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from importlib.resources import files
from typing import Any
from wsgiref.types import WSGIApplication

import bottle
import optuna_dashboard
from optuna.storages import BaseStorage

from storage.errors import StorageError
from study.config.errors import InputError
from study.records.finding import is_shown
from study.records.studies import read_record
from study.views.cards import OURS
from study.views.live import LiveAnalyses
from study.views.sections import count_finished
from study.views.served import ServedStudies
from study.views.style import plain

PAGE_WAIT_SECONDS = 1.5  # for an analysis. The page asks again every ten seconds
MOST_CURVES = 300  # the stock chart of every trial's curve freezes the page for seconds beyond this
_ADDITIONS = '<link rel="stylesheet" href="/ours/dashboard.css"><script defer src="/ours/dashboard.js"{}></script>'
_OF_A_STUDY = re.compile(r"/(?:api/studies|csv|artifacts|api/artifacts)/([^/]+)")
_OF_A_TRIAL = re.compile(r"/api/trials/([^/]+)")


def build_app(backend: BaseStorage, report: Callable[[], str], name: str | None, writable: bool) -> WSGIApplication:
    live = LiveAnalyses()

    def forget() -> None:
        live.forget()
        app._inmemory_cache.clear()

    studies = ServedStudies(backend, name, forget)
    app: Any = optuna_dashboard.wsgi(studies.storage)
    threading.Thread(target=studies.read_ahead, daemon=True).start()

    def replacing(example: str) -> Callable[[Callable[..., Any]], None]:
        """Put a view in place of the stock one that serves `example`, which becomes its first argument."""
        route = app.match({"PATH_INFO": example, "REQUEST_METHOD": "GET"})[0]
        return lambda view: app.get(route.rule)(lambda **arguments: view(route.callback, **arguments))

    @app.hook("before_request")
    def admit() -> None:
        # The stock static routes fail without this header.
        bottle.request.environ.setdefault("HTTP_ACCEPT_ENCODING", "identity")
        with suppress(KeyError, ValueError):
            if found := _OF_A_STUDY.match(bottle.request.path):
                if studies.serves(study := studies.stored(int(found[1]))):
                    return studies.recognise_reuse(study)
            elif not (found := _OF_A_TRIAL.match(bottle.request.path)) or studies.holds_trial(int(found[1])):
                return None
        raise bottle.HTTPResponse('{"reason": "There is no such study."}', 404, content_type="application/json")

    @app.hook("after_request")
    def never_empty() -> None:
        """The stock page takes a reply with no JSON for a failure."""
        if bottle.response.status_code == 204:
            bottle.response.status = 200

    @replacing("/dashboard")
    def page_with_additions(stock: Callable[[], Any]) -> Any:
        # A browser's copy may be the plain dashboard's, from the same port.
        for header in ("HTTP_IF_NONE_MATCH", "HTTP_IF_MODIFIED_SINCE", "HTTP_RANGE"):
            bottle.request.environ.pop(header, None)
        page = stock()
        if bottle.request.method == "HEAD":
            return page
        with page.body as file:
            html = file.read().decode()
        bottle.response.set_header("Content-Security-Policy", page.headers["Content-Security-Policy"])
        return html.replace("</head>", f"{_ADDITIONS.format('' if writable else ' data-read-only')}</head>")

    @app.get("/ours/dashboard.<kind:re:js|css>")
    def addition(kind: str) -> bytes:
        bottle.response.content_type = f"text/{'javascript' if kind == 'js' else kind}; charset=utf-8"
        return files(__package__).joinpath(f"dashboard.{kind}").read_bytes()

    @replacing("/api/studies")
    def listed(stock: Callable[[], Any]) -> Any:
        reply = stock()
        if isinstance(reply, dict):
            each = ((one, studies.stored(one["study_id"])) for one in reply["study_summaries"])
            reply["study_summaries"] = [one for one, study in each if studies.serves(study) and is_shown(study)]
        return reply

    @replacing("/api/studies/0")
    def with_current_figures(stock: Callable[..., Any], study_id: int) -> Any:
        study = studies.load(study_id)
        current = live.of(study, PAGE_WAIT_SECONDS)
        if isinstance(detail := stock(study_id=study_id), dict):
            figures = detail["plotly_graph_objects"]
            if current and current.cards is not None:
                figures = [figure for figure in figures if not figure["id"].startswith(OURS)]
                figures += [{"id": key, "graph_object": card} for key, card in current.cards.items()]
            detail["plotly_graph_objects"] = sorted(
                figures, key=lambda one: (not one["id"].startswith(OURS), one["id"])
            )
            detail["has_intermediate_values"] &= count_finished(study) <= MOST_CURVES
            if record := read_record(study.user_attrs):
                detail["objective_names"] = [record.metric.label]
        return detail

    @replacing("/api/studies/0/param_importances")
    def total_indices(stock: Callable[..., Any], study_id: int) -> Any:
        current = live.of(studies.load(study_id), None)
        bars = [
            [
                {"name": plain(one.label), "importance": one.total[0], "distribution": ""}
                for one in answer.parameters
                if one.total
            ]
            for answer in (current.answers if current else [])
        ]
        return {"param_importances": bars}

    @app.get("/api/studies/<study_id:int>/answer")
    def answer(study_id: int) -> dict[str, Any]:
        study = studies.load(study_id)
        current = live.of(study, PAGE_WAIT_SECONDS)
        return {
            "identity": studies.identities[study_id],
            "sections": list(map(asdict, current.sections)) if current else [],
            "behind": not current or current.trials != count_finished(study),
        }

    @app.get("/report")
    def live_report() -> str:
        bottle.response.set_header("Cache-Control", "no-store")
        try:
            with live.one_at_a_time:
                return report()
        except (InputError, StorageError) as error:
            bottle.response.status, bottle.response.content_type = 409, "text/plain; charset=utf-8"
            return str(error)

    return app
