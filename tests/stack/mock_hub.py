"""A Hugging Face Hub on loopback, where each repository is the tiny checkpoint of its name."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from processes import TINY_MODELS


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.tokens.add(self.headers["Authorization"])
        *_, name, _, revision, file = self.path.split("/")
        if revision == "mistyped":
            return self.refuse(404, {"X-Error-Code": "RevisionNotFound"})
        if self.command == "GET" and file == self.server.forbidden:
            return self.refuse(403, {})
        path = TINY_MODELS / name / file
        body = path.read_bytes() if path.is_file() else b""
        self.send_response(200 if body else 404)
        if not body:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if file == self.server.cut else body)

    do_HEAD = do_GET

    def refuse(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(b"<p>Ask your administrator.</p>")


@contextmanager
def running_hub():
    """It notes each path in `asked` and each token in `tokens`. It hangs up halfway through the
    file named in `cut`, and sends an error page for the one in `forbidden`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.url, hub.asked, hub.cut = f"http://127.0.0.1:{hub.server_port}", [], None
        hub.tokens, hub.forbidden = set(), None
        threading.Thread(target=hub.serve_forever).start()
        try:
            yield hub
        finally:
            hub.shutdown()
