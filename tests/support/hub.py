"""A hub on loopback that can misbehave."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c" * 40


class LoopbackHub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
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
            self._json([{"id": name, "downloads": 1200} for name in hub.repositories if words in name.lower()])
        elif (match := re.fullmatch(r"/api/models/([^/]+/[^/]+)(/tree/.*)?", path)) and match[1] in hub.repositories:
            if match[2]:
                self._json([_entry(name, data) for name, data in hub.repositories[match[1]].items()])
            else:
                self._json({"id": match[1], "sha": COMMIT, "tags": ["gguf", "license:mit"], "gated": False})
        elif match := re.fullmatch(r"/([^/]+/[^/]+)/resolve/\w+/(.+)", path):
            self._file(match[1], match[2])
        else:
            self._send(404, b"{}", {"X-Error-Code": "RepoNotFound"})

    def _file(self, repository, name):
        hub = self.server
        if hub.redirect_files_to:
            self._send(302, b"", {"Location": hub.redirect_files_to + self.path})
            return
        fault = hub.faults.pop(0) if hub.faults else None
        if callable(fault):
            fault()
        data = hub.repositories[repository][name]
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


def _entry(name, data):
    lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}
    return {"type": "file", "path": name, "size": len(data), "oid": "0" * 40, "lfs": lfs}
