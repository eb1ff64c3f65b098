"""One load generator for any server of MLflow's protocol. It is light, as the two share processors."""

import json
import re
import selectors
import socket
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Server:
    port: int
    key: str = ""

    def head(self, method: str, path: str, size: int) -> bytes:
        lines = [
            f"{method} {path} HTTP/1.1",
            f"Host: 127.0.0.1:{self.port}",
            f"Authorization: Bearer {self.key}",
        ]
        return "\r\n".join(
            [*lines, "Content-Type: application/json", f"Content-Length: {size}", "", ""]
        ).encode()

    def post(self, endpoint: str, body: Any) -> bytes:
        text = body if isinstance(body, bytes) else json.dumps(body).encode()
        return (
            self.head("POST", endpoint if endpoint[0] == "/" else f"/api/2.0/mlflow/{endpoint}", len(text))
            + text
        )

    def connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def replies(self, requests: Iterable[bytes], clients: int = 1, keeps: bool = True) -> Iterator[bytes]:
        """A client sends its next request after the last one's reply, on that connection or a new one."""
        pending = iter(requests)
        with selectors.DefaultSelector() as selector:

            def send(connection: socket.socket | None) -> None:
                request = next(pending, None)
                if connection and not (request and keeps):
                    selector.unregister(connection)
                    connection.close()
                if request and not (connection and keeps):
                    connection = self.connect()
                    selector.register(connection, selectors.EVENT_READ, (connection, bytearray()))
                if request and connection:
                    connection.sendall(request)

            for _ in range(clients):
                send(None)
            while selector.get_map():
                for ready, _ in selector.select():
                    connection, received = ready.data
                    if not (piece := connection.recv(1 << 20)):
                        raise ConnectionError("the server closed a connection")
                    received += piece
                    start, length = received.find(b"\r\n\r\n") + 4, _LENGTH.search(received)
                    if start < 4 or not length or len(received) < start + int(length[1]):
                        continue
                    if not received.startswith(b"HTTP/1.1 200"):
                        raise RuntimeError(received[:500].decode())
                    body = bytes(received[start:])
                    received.clear()
                    send(connection)
                    yield body

    def call(self, endpoint: str, **request: Any) -> Any:
        [reply] = self.replies([self.post(endpoint, request)])
        return json.loads(reply)

    def rate(self, requests: Iterator[bytes], seconds: float, clients: int, keeps: bool) -> float:
        """Replies a second."""
        start = time.perf_counter()
        in_time = iter(lambda: next(requests) if time.perf_counter() - start < seconds else None, None)
        return sum(1 for _ in self.replies(in_time, clients, keeps)) / (time.perf_counter() - start)

    def latency_ms(self, request: bytes, repeats: int = 5) -> float:
        """The median."""
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            list(self.replies([request]))
            times.append(1000 * (time.perf_counter() - start))
        return sorted(times)[repeats // 2]
