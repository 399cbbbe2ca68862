"""Dashboards started as their users start them."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from tests.postgres import free_port


@contextmanager
def listening(*arguments):
    """Run Python with these arguments and a --port, and give its URL."""
    port = free_port()
    process = subprocess.Popen([sys.executable, *arguments, "--port", str(port)], stderr=subprocess.DEVNULL)
    try:
        while True:
            assert process.poll() is None, "the server ended before it listened"
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()
