"""A hub on loopback that can misbehave."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socket import create_connection
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c" * 40


class LoopbackHub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        # Each one's files by their paths. A number in place of a file's bytes only lists it with that size.
        self.repositories = {}
        # The same for other branches, by repository and branch.
        self.branches = {}
        # What the hub has read from a repository's GGUF files.
        self.headers = {}
        # What happens to each next file request: "drop", "stall", "ignore-range", "wrong-bytes", or a function.
        self.faults = []
        self.refusal = None
        self.redirect_files_to = None
        self.requests = []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def files_at(self, repository, commit):
        branches = {_commit_of(branch): files for (name, branch), files in self.branches.items() if name == repository}
        return self.repositories[repository] if commit == COMMIT else branches.get(commit)

    @property
    def ranges(self):
        return [headers.get("Range") for path, headers in self.requests if "/resolve/" in path]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        hub, address = self.server, urlsplit(self.path)
        path = unquote(address.path)
        hub.requests.append((path, dict(self.headers)))
        if hub.refusal:
            self._send(hub.refusal[0], b"{}", hub.refusal[1])
        elif path == "/api/models":
            words = parse_qs(address.query)["search"][0].lower()
            names = [name for name in hub.repositories if words in name.lower()]
            self._json([{"id": name, "downloads": 1200, "gguf": hub.headers.get(name)} for name in names])
        elif (match := re.fullmatch(r"/api/models/([^/]+/[^/]+)(?:/(\w+)/(.+))?", path)) and match[
            1
        ] in hub.repositories:
            commit = match[3] if match[2] == "tree" else _commit_of(match[3]) if match[2] else COMMIT
            if (files := hub.files_at(match[1], commit)) is None:
                self._send(404, b"{}", {"X-Error-Code": "RevisionNotFound"})
            elif match[2] == "tree":
                self._json([_entry(name, data) for name, data in files.items()])
            else:
                self._json(
                    {
                        "id": match[1],
                        "sha": commit,
                        "tags": ["gguf", "license:mit"],
                        "gated": False,
                        "gguf": hub.headers.get(match[1]),
                    }
                )
        elif match := re.fullmatch(r"/([^/]+/[^/]+)/resolve/(\w+)/(.+)", path):
            self._file(*match.groups())
        else:
            self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})

    def _file(self, repository, commit, name):
        hub = self.server
        if hub.redirect_files_to:
            self._send(302, b"", {"Location": hub.redirect_files_to + self.path})
            return
        fault = hub.faults.pop(0) if hub.faults else None
        if callable(fault):
            fault()
        data = hub.files_at(repository, commit)[name]
        data = bytes(byte ^ 1 for byte in data) if fault == "wrong-bytes" else data
        asked = fault != "ignore-range" and re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(asked[1]) if asked else 0
        headers = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if asked else {}
        end = max(start, len(data) * 4 // 10) if fault in ("drop", "stall") else len(data)
        self._send(206 if asked else 200, data[start:end], headers | {"Content-Length": len(data) - start})
        if fault == "stall":
            hub.released.wait(60)

    def _json(self, value):
        self._send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _commit_of(branch):
    return hashlib.sha256(branch.encode()).hexdigest()[:40]


def _entry(name, data):
    size, data = (data, b"") if isinstance(data, int) else (len(data), data)
    lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": size, "pointerSize": 130}
    return {"type": "file", "path": name, "size": size, "oid": "0" * 40, "lfs": lfs}


class SocksProxy(ThreadingTCPServer):
    """Speaks enough SOCKS 5 to pass every connection on to one hub."""

    daemon_threads = True

    def __init__(self, hub):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.hub, self.connections = hub, 0
        self.greeting = b"\5\0"
        self.address = f"127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Relay(StreamRequestHandler):
    def handle(self):
        self.server.connections += 1
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(self.server.greeting)
        # The request to connect to an IPv4 address, and its answer.
        self.rfile.read(10)
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        with create_connection(self.server.hub.server_address) as upstream:
            while (line := self.rfile.readline()).strip():
                upstream.sendall(line)
            upstream.sendall(line)
            while piece := upstream.recv(65536):
                self.wfile.write(piece)
