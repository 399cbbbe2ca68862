"""Who may read the dashboard, and who may change it. optuna-dashboard itself has no login."""

import base64
import hmac
import ipaddress
import json
from collections.abc import Iterable
from urllib.parse import urlsplit
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

HEALTH_CHECK = "/api/meta"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _names_this_machine(host_header: str) -> bool:
    try:
        return "@" not in host_header and is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


def _gives(password: str, authorization: str) -> bool:
    scheme, _, encoded = authorization.partition(" ")
    try:
        given = base64.b64decode(encoded, validate=True).partition(b":")[2]
    except ValueError:
        return False
    return scheme.lower() == "basic" and hmac.compare_digest(given, password.encode())


def _refusal(environ: WSGIEnvironment, writable: bool, password: str | None) -> tuple[str, str] | None:
    host, reading = environ.get("HTTP_HOST", ""), environ["REQUEST_METHOD"] in ("GET", "HEAD")
    if password:
        # The health check says nothing of any study, and probes hold no password.
        probe = reading and environ["PATH_INFO"] == HEALTH_CHECK
        if not probe and not _gives(password, environ.get("HTTP_AUTHORIZATION", "")):
            return "401 Unauthorized", "Give the dashboard's password, under any user name."
    elif not _names_this_machine(host):
        # A web page can point its own name at 127.0.0.1, and would then be allowed to read the replies.
        return "403 Forbidden", "Without a password, the dashboard answers only to localhost."
    if not reading and not writable:
        return "403 Forbidden", "This dashboard is read-only. Start it with --writable to make changes."
    if not reading and "HTTP_ORIGIN" in environ and environ["HTTP_ORIGIN"].partition("://")[2] != host:
        return "403 Forbidden", "Changes must come from the dashboard's own pages."
    return None


def guarded(app: WSGIApplication, *, writable: bool, password: str | None) -> WSGIApplication:
    def answer(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        refusal = _refusal(environ, writable, password)
        if refusal is None:
            return app(environ, start_response)
        status, reason = refusal
        headers = [("Content-Type", "application/json")]
        if status.startswith("401"):
            headers.append(("WWW-Authenticate", 'Basic realm="study dashboard", charset="UTF-8"'))
        start_response(status, headers)
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [json.dumps({"reason": reason}).encode()]

    return answer
