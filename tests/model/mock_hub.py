"""Hugging Face's hub on loopback. Large files come by a redirect to a second port."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPOSITORY = "owner/name"


@dataclass
class Request:
    on_storage: bool
    method: str
    file: str
    authorization: str | None
    range: str | None


def etag_of(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, headers=(), size=0):
        self.send_response(status)
        for name, value in {
            "Content-Length": size,
            **dict(headers),
            **self.server.hub.header_overrides,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server.hub
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = map(unquote, rest.partition("/"))
        on_storage = self.server is hub.storage
        hub.requests.append(
            Request(on_storage, self.command, name, self.headers["Authorization"], self.headers["Range"])
        )
        commit = {"X-Repo-Commit": hub.commit}
        if fault := hub.faults.get(name):
            self.reply(fault[0], {"X-Error-Code": fault[1], "Retry-After": 0})
        elif hub.waits.get(name):
            self.reply(429, {"Retry-After": hub.waits[name].pop(0)})
        elif self.path == f"/api/models/{REPOSITORY}/revision/{hub.commit}" and hub.lists_files:
            self.send_file(json.dumps({"siblings": [{"rfilename": file} for file in hub.files]}).encode(), {})
        elif repository == "former/name":
            self.reply(307, {"Location": f"/{REPOSITORY}/resolve/{rest}"})
        elif repository != REPOSITORY:
            self.reply(401)
        elif revision not in ("main", "refs/pr/1", hub.commit):
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        elif name not in hub.files:
            self.reply(404, {"X-Error-Code": "EntryNotFound", **commit})
        elif name.endswith(".safetensors") and not on_storage:
            linked = {
                "X-Linked-Etag": f'"{etag_of(name, hub.files[name])}"',
                "X-Linked-Size": len(hub.files[name]),
            }
            self.reply(
                302,
                {"Location": f"http://127.0.0.1:{hub.storage.server_port}{self.path}", **linked, **commit},
            )
        else:
            self.send_file(hub.files[name], {"ETag": f'W/"{etag_of(name, hub.files[name])}"', **commit})

    def send_file(self, content, headers):
        hub = self.server.hub
        if self.command == "HEAD":
            return self.reply(200, headers, len(content))
        content = hub.alter(content)
        start = int(self.headers["Range"][6:-1]) if self.headers["Range"] and hub.knows_ranges else 0
        if start:
            headers = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}", **headers}
        self.reply(206 if start else 200, headers, len(content) - start)
        end = hub.breaks.pop(0) if self.server is hub.storage and hub.breaks else len(content)
        self.wfile.write(content[start:end])
        self.close_connection = end < len(content)


class MockHub:
    def __init__(self, files):
        self.files = dict(files)
        self.commit = "a" * 40
        self.requests = []
        self.faults = {}  # From a file's name to a status and an error code.
        self.waits = {}  # From a file's name to the seconds that its next requests are told to wait.
        self.breaks = []  # The bytes at which the next large downloads break off.
        self.alter = lambda content: content  # What a GET sends instead.
        self.knows_ranges = True
        self.lists_files = True
        self.header_overrides = {}
        self.front, self.storage = self.start_server(), self.start_server()
        self.endpoint = f"http://127.0.0.1:{self.front.server_port}"

    def start_server(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def downloads(self, file):
        large = file.endswith(".safetensors")
        return [
            each
            for each in self.requests
            if (each.method, each.file, each.on_storage) == ("GET", file, large)
        ]

    def close(self):
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()
