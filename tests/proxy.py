"""A loopback proxy in front of a test's PostgreSQL, which can stall and can reset connections."""

import random
import select
import socket
import threading
import time
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self.target, self.listener = port, socket.create_server(("127.0.0.1", 0))
        self.stalled, self.resets, self.reset_share, self._open = False, 0, 0.0, True
        self._random = random.Random(0)

    def url(self, direct):
        return direct.replace(f":{self.target}/", f":{self.listener.getsockname()[1]}/")

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._open = False
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=(self.listener.accept()[0],), daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._open:
                for end in select.select([client, server], [], [], 0.2)[0]:
                    while self.stalled and self._open:
                        time.sleep(0.05)
                    if not (packet := end.recv(65536)):
                        return
                    if self._random.random() < self.reset_share:
                        self.resets += 1
                        return
                    (server if end is client else client).sendall(packet)
