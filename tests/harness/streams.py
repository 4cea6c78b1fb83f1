"""Many streams at once. Their bytes are only stored and timed as they come, so the client never lags."""

import http.client
import io
import itertools
import json
import selectors
import socket
import threading
import time
from collections.abc import Sequence
from typing import Any

from tests.harness.client import PATIENCE_S, Client, Completion, Json, absorb, wait_for


class Recording:
    def __init__(self, address: str, body: Json) -> None:
        self.body = body | {"stream": True}
        self.received = bytearray()
        self.times: list[float] = []
        host, _, port = address.rpartition(":")
        payload = json.dumps(self.body)
        head = f"Host: {address}\r\nConnection: close\r\nContent-Type: application/json"
        self.socket = socket.create_connection((host, int(port)), PATIENCE_S)
        lines = ["POST /v1/completions HTTP/1.1", head, f"Content-Length: {len(payload)}", "", payload]
        self.socket.sendall("\r\n".join(lines).encode())

    def makefile(self, *_: Any) -> io.BytesIO:
        """What http.client asks of a socket."""
        return io.BytesIO(self.received)

    def completion(self) -> Completion:
        response = http.client.HTTPResponse(self)
        response.begin()
        completion = Completion(self.body["prompt"])
        if response.status != 200:
            absorb(completion, self.body, json.load(response))
        *events, last = response.read().strip().split(b"\n\n")
        for event in events:
            absorb(completion, self.body, json.loads(event.removeprefix(b"data: ")))
        assert last == b"data: [DONE]", "the stream ended without [DONE]"
        return completion


class Streams:
    """Sends every request as a stream, and returns once each has its first event."""

    def __init__(self, client: Client, bodies: Sequence[Json]) -> None:
        self._recordings = [Recording(client.url.removeprefix("http://"), body) for body in bodies]
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        wait_for(lambda: all(recording.times for recording in self._recordings), "every stream to begin")

    def results(self) -> list[Completion]:
        """Waits for the end. Raises the error of a stream that failed."""
        self._reader.join()
        return [recording.completion() for recording in self._recordings]

    def longest_pause_s(self) -> float:
        """Between two events of one stream. Call it after `results`."""
        pairs = (pair for recording in self._recordings for pair in itertools.pairwise(recording.times))
        return max(later - earlier for earlier, later in pairs)

    def _read(self) -> None:
        with selectors.DefaultSelector() as selector:
            for recording in self._recordings:
                selector.register(recording.socket, selectors.EVENT_READ, recording)
            while selector.get_map() and (ready := selector.select(PATIENCE_S)):
                for key, _ in ready:
                    if data := key.data.socket.recv(1 << 20):
                        key.data.received += data
                        key.data.times.append(time.monotonic())
                    else:
                        selector.unregister(key.fileobj)
                time.sleep(0.005)  # Events gather meanwhile, which leaves the processor to the servers.
        for recording in self._recordings:
            recording.socket.close()
