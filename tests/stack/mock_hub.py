"""A Hugging Face Hub on loopback, where each repository is the tiny checkpoint of its name.

As on the real one, weights are a redirect to a CDN, and other files a redirect within the Hub.
"""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from processes import TINY_MODELS

PAGE = b"<p>Ask your administrator.</p>"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        hub.asked.append(self.path)
        (hub.tokens if self.server is hub else hub.cdn_tokens).add(self.headers["Authorization"])
        *_, name, _, revision, file = self.path.split("/")
        path, commit = TINY_MODELS / name / file, {"X-Repo-Commit": "0" * 40}
        if hub.statuses:
            return self.reply(hub.statuses.pop(0), {}, PAGE)
        if revision == "mistyped":
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"}, PAGE)
        if name == "private":
            return self.reply(401, {"X-Error-Code": "RepoNotFound"}, PAGE)
        if not path.is_file():
            return self.reply(404, commit | {"X-Error-Code": "EntryNotFound"}, PAGE)
        body = path.read_bytes()
        if self.server is hub and file.endswith(".safetensors"):
            tag = f'"{hashlib.sha256(body).hexdigest()}"'
            linked = {"X-Linked-ETag": tag, "X-Linked-Size": len(body)}
            return self.reply(
                302, commit | linked | {"Location": hub.cdn.url + self.path}, b"Found"
            )
        if self.server is hub and not self.path.startswith("/api/"):
            return self.reply(307, {"Location": f"/api{self.path}"}, b"Moved")
        headers = commit | {"ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        if self.command == "HEAD":
            return self.reply(200, headers, body)
        self.send_file(hub, file, headers, body)

    do_HEAD = do_GET

    def send_file(self, hub, file, headers, body):
        if file == hub.forbidden:
            return self.reply(hub.forbidden_status, {}, PAGE)
        if file == hub.damaged:
            body = body[:-1] + bytes([body[-1] ^ 1])
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.takes_ranges else 0
        if start:
            headers |= {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}
        end = {hub.cut: len(body) // 2, hub.flaky: start + len(body) // 8}.get(file, len(body))
        hub.sent[file] = hub.sent.get(file, 0) + len(body[start:end])
        self.reply(206 if start else 200, headers, body[start:], max(end - start, 0))
        if file == hub.cut and hub.stalls:
            self.rfile.read()

    def reply(self, status, headers, body, sent=None):
        self.send_response(status)
        for header in (headers | {"Content-Length": len(body)}).items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def running_hub():
    with serving() as hub, serving() as cdn:
        hub.hub, cdn.hub, hub.cdn = hub, hub, cdn
        # What it has seen and done.
        hub.asked, hub.tokens, hub.cdn_tokens, hub.sent = [], set(), set(), {}
        # Each names a file: one of which only the first half comes, one that comes an eighth at a
        # time, one with a wrong bit, and one that is answered with a page of text.
        hub.cut = hub.flaky = hub.damaged = hub.forbidden = None
        hub.forbidden_status, hub.takes_ranges, hub.stalls = 403, True, False
        # The next requests fail with these.
        hub.statuses = []
        yield hub
