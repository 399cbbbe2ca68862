"""Serves the dashboard."""

import socket
from typing import Any
from wsgiref.types import WSGIApplication

import waitress
from waitress import wasyncore

from study.config.errors import InputError
from study.views.guard import guarded, is_loopback


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise InputError(f"Cannot listen on {host} port {port}: {reason}. Choose another --host or --port.") from error


def serve(app: WSGIApplication, *, host: str, port: int, writable: bool, password: str | None) -> None:
    """Serve until interrupted. Port 0 takes any free port."""
    if not password and not is_loopback(host):
        raise InputError(
            f"Other machines could reach the dashboard on {host!r}. "
            "Set a password in STUDY_DASHBOARD_PASSWORD, or use --host 127.0.0.1."
        )
    app = guarded(app, writable=writable, password=password)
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
